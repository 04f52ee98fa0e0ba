//! Getting the attention of a CPU that cannot count, from another thread.
//!
//! First the pacer lowers the alarm, so that the guest stops itself at its next system call or clock
//! read: that is cheap to log. Only a guest that makes neither is kicked, and kicked again until the
//! recorder has a stop that it can describe.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use reprise_pc::clock::{ALARM_OFF, Alarm};

const KICK_INTERVAL: Duration = Duration::from_millis(1);
const IDLE: Duration = Duration::from_secs(3600);

struct Schedule {
    alarm: Option<Instant>,
    kick: Option<Instant>,
    /// When the thread will look next. It needs waking only for an earlier time.
    next_look: Instant,
    over: bool,
}

struct Shared {
    schedule: Mutex<Schedule>,
    changed: Condvar,
    alarm: Alarm,
}

pub(crate) struct Pacer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().expect("nothing panics while it holds the schedule")
    }

    fn keep_time(&self, kick: &dyn Fn()) {
        let mut schedule = self.lock();
        while !schedule.over {
            let now = Instant::now();
            if schedule.alarm.take_if(|at| *at <= now).is_some() {
                self.alarm.set(0);
            }
            if schedule.kick.is_some_and(|at| at <= now) {
                kick();
                schedule.kick = Some(Instant::now() + KICK_INTERVAL);
            }
            schedule.next_look = schedule.alarm.or(schedule.kick).unwrap_or(now + IDLE);
            let sleep = schedule.next_look.saturating_duration_since(Instant::now());
            schedule = self.changed.wait_timeout(schedule, sleep).expect("the schedule is not poisoned").0;
        }
    }
}

impl Pacer {
    pub fn new(alarm: Alarm, kick: Arc<dyn Fn() + Send + Sync>) -> Self {
        let schedule =
            Mutex::new(Schedule { alarm: None, kick: None, next_look: Instant::now(), over: false });
        let shared = Arc::new(Shared { schedule, changed: Condvar::new(), alarm });
        let theirs = Arc::clone(&shared);
        Self { shared, thread: Some(thread::spawn(move || theirs.keep_time(&*kick))) }
    }

    /// `kick` must not be before `alarm`.
    pub fn arm(&self, alarm: Instant, kick: Instant) {
        let mut schedule = self.shared.lock();
        (schedule.alarm, schedule.kick) = (Some(alarm), Some(kick.max(Instant::now() + KICK_INTERVAL)));
        if alarm <= Instant::now() {
            schedule.alarm = None;
            self.shared.alarm.set(0);
        }
        if schedule.alarm.or(schedule.kick) < Some(schedule.next_look) {
            self.shared.changed.notify_one();
        }
    }

    pub fn disarm(&self) {
        let mut schedule = self.shared.lock();
        (schedule.alarm, schedule.kick) = (None, None);
        self.shared.alarm.set(ALARM_OFF);
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        self.shared.lock().over = true;
        self.shared.changed.notify_one();
        if let Some(thread) = self.thread.take() {
            // If it panicked, that has been reported already.
            let _ = thread.join();
        }
    }
}
