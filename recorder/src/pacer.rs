//! Stopping a CPU that cannot count, at a given time, from another thread.
//!
//! Before each run the recorder arms the pacer with [`StopTimes`], and after it disarms it. When
//! the time comes, the pacer's thread first lowers the alarm, a threshold in guest RAM. The guest
//! then stops itself at its next system call or clock read, which is a point that is cheap to log.
//! A guest that makes neither within [`KICK_DELAY`] is kicked out with a signal, and kicked again
//! until the recorder has a stop that it can describe as a landmark.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use reprise_pc::clock::{ALARM_OFF, Alarm};

use crate::waker::Waker;

/// How long a guest has to ring the alarm before it is kicked, and between kicks.
const KICK_DELAY: Duration = Duration::from_millis(1);
const IDLE: Duration = Duration::from_secs(3600);

/// When the recorder wants the CPU back.
#[derive(Clone, Copy)]
pub(crate) struct StopTimes {
    pub at: Instant,
    /// Or as early as this, if input arrives.
    pub for_input: Instant,
    /// A kick before this would be of no use.
    pub first_kick: Instant,
    /// From then on, a guest that asks the time is to stop, so that its clock can be raised.
    pub stale: Option<Instant>,
}

/// What the pacer's thread is to do next, and when.
struct Schedule {
    stop_times: Option<StopTimes>,
    /// Whether the waker has been called since the CPU last stopped.
    woken: bool,
    stale: Option<Instant>,
    alarm: Option<Instant>,
    kick: Option<Instant>,
    /// When the thread will look next. It needs waking only for an earlier time.
    next_check: Instant,
    over: bool,
}

impl Schedule {
    fn next_task(&self) -> Option<Instant> {
        let stop = self.alarm.or(self.kick);
        self.stale.into_iter().chain(stop).min()
    }
}

struct Shared {
    schedule: Mutex<Schedule>,
    changed: Condvar,
    alarm: Alarm,
}

/// The recorder's handle on the thread, which ends when this is dropped.
pub(crate) struct Pacer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Schedule> {
        self.schedule
            .lock()
            .expect("nothing panics while it holds the schedule")
    }

    fn run_timer(&self, kick: &dyn Fn()) {
        let mut schedule = self.lock();
        while !schedule.over {
            let now = Instant::now();
            if schedule.stale.take_if(|at| *at <= now).is_some() {
                self.alarm.set_stale();
            }
            if schedule.alarm.take_if(|at| *at <= now).is_some() {
                self.alarm.set(0);
            }
            if schedule.kick.is_some_and(|at| at <= now) {
                kick();
                schedule.kick = Some(Instant::now() + KICK_DELAY);
            }
            schedule.next_check = schedule.next_task().unwrap_or(now + IDLE);
            let sleep = schedule
                .next_check
                .saturating_duration_since(Instant::now());
            schedule = self
                .changed
                .wait_timeout(schedule, sleep)
                .expect("the schedule is not poisoned")
                .0;
        }
    }

    /// Sets the alarm and the kick from the stop times.
    fn plan(&self, schedule: &mut Schedule) {
        let Some(stop_times) = schedule.stop_times else {
            return;
        };
        let now = Instant::now();
        let at = if schedule.woken {
            stop_times.at.min(stop_times.for_input)
        } else {
            stop_times.at
        };
        let kick = (at.max(now) + KICK_DELAY).max(stop_times.first_kick);
        schedule.kick = Some(schedule.kick.map_or(kick, |planned| planned.min(kick)));
        schedule.alarm = Some(at).filter(|&at| at > now);
        if schedule.alarm.is_none() {
            self.alarm.set(0);
        }
        schedule.stale = stop_times.stale;
        if schedule.stale.take_if(|at| *at <= now).is_some() {
            self.alarm.set_stale();
        }
        if schedule.next_task() < Some(schedule.next_check) {
            self.changed.notify_one();
        }
    }

    fn stop_early(&self) {
        let mut schedule = self.lock();
        if !std::mem::replace(&mut schedule.woken, true) {
            self.plan(&mut schedule);
        }
    }
}

impl Pacer {
    pub fn new(alarm: Alarm, kick: Arc<dyn Fn() + Send + Sync>, waker: &Waker) -> Self {
        let schedule = Schedule {
            stop_times: None,
            woken: false,
            stale: None,
            alarm: None,
            kick: None,
            next_check: Instant::now(),
            over: false,
        };
        let shared = Arc::new(Shared {
            schedule: Mutex::new(schedule),
            changed: Condvar::new(),
            alarm,
        });
        let theirs = Arc::clone(&shared);
        let weak = Arc::downgrade(&shared);
        waker.connect(move || weak.upgrade().iter().for_each(|shared| shared.stop_early()));
        Self {
            shared,
            thread: Some(thread::spawn(move || theirs.run_timer(&*kick))),
        }
    }

    pub fn arm(&self, stop_times: StopTimes) {
        let mut schedule = self.shared.lock();
        schedule.stop_times = Some(stop_times);
        self.shared.plan(&mut schedule);
    }

    /// The caller must then look for input, since earlier wake-ups are forgotten.
    pub fn disarm(&self) {
        let mut schedule = self.shared.lock();
        schedule.stop_times = None;
        schedule.woken = false;
        schedule.stale = None;
        schedule.alarm = None;
        schedule.kick = None;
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
