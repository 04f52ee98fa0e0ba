//! Getting the attention of a CPU that cannot count, from another thread.
//!
//! First the pacer lowers the alarm, so that the guest stops itself at its next system call or
//! clock read: that is cheap to log. Only a guest that makes neither is kicked, and kicked again
//! until the recorder has a stop that it can describe.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use reprise_pc::clock::{ALARM_OFF, Alarm};

use crate::bell::Bell;

/// How long a guest has to ring the alarm before it is kicked, and between kicks.
const GRACE: Duration = Duration::from_millis(1);
const IDLE: Duration = Duration::from_secs(3600);

/// When the recorder wants the CPU back.
#[derive(Clone, Copy)]
pub(crate) struct Recall {
    pub at: Instant,
    /// Or as early as this, if the bell rings.
    pub for_input: Instant,
    /// A kick before this would be of no use.
    pub first_kick: Instant,
}

struct Schedule {
    recall: Option<Recall>,
    /// Whether the bell has rung since the CPU last stopped.
    rung: bool,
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
        self.schedule
            .lock()
            .expect("nothing panics while it holds the schedule")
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
                schedule.kick = Some(Instant::now() + GRACE);
            }
            schedule.next_look = schedule.alarm.or(schedule.kick).unwrap_or(now + IDLE);
            let sleep = schedule.next_look.saturating_duration_since(Instant::now());
            schedule = self
                .changed
                .wait_timeout(schedule, sleep)
                .expect("the schedule is not poisoned")
                .0;
        }
    }

    /// Sets the alarm and the kick from the recall.
    fn plan(&self, schedule: &mut Schedule) {
        let (Some(recall), now) = (schedule.recall, Instant::now()) else {
            return;
        };
        let at = if schedule.rung {
            recall.at.min(recall.for_input)
        } else {
            recall.at
        };
        let kick = (at.max(now) + GRACE).max(recall.first_kick);
        schedule.kick = Some(schedule.kick.map_or(kick, |planned| planned.min(kick)));
        schedule.alarm = Some(at).filter(|&at| at > now);
        if schedule.alarm.is_none() {
            self.alarm.set(0);
        }
        if schedule.alarm.or(schedule.kick) < Some(schedule.next_look) {
            self.changed.notify_one();
        }
    }

    fn hurry(&self) {
        let mut schedule = self.lock();
        if !std::mem::replace(&mut schedule.rung, true) {
            self.plan(&mut schedule);
        }
    }
}

impl Pacer {
    pub fn new(alarm: Alarm, kick: Arc<dyn Fn() + Send + Sync>, bell: &Bell) -> Self {
        let schedule = Schedule {
            recall: None,
            rung: false,
            alarm: None,
            kick: None,
            next_look: Instant::now(),
            over: false,
        };
        let shared = Arc::new(Shared {
            schedule: Mutex::new(schedule),
            changed: Condvar::new(),
            alarm,
        });
        let theirs = Arc::clone(&shared);
        let bells = Arc::downgrade(&shared);
        bell.connect(move || bells.upgrade().iter().for_each(|shared| shared.hurry()));
        Self {
            shared,
            thread: Some(thread::spawn(move || theirs.keep_time(&*kick))),
        }
    }

    pub fn arm(&self, recall: Recall) {
        let mut schedule = self.shared.lock();
        schedule.recall = Some(recall);
        self.shared.plan(&mut schedule);
    }

    /// The caller must then look for input, since the bell is forgotten.
    pub fn disarm(&self) {
        let mut schedule = self.shared.lock();
        schedule.recall = None;
        schedule.rung = false;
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
