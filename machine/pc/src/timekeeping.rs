//! Moving the guest's [clock](crate::clock).

use crate::cpu::Cpu;
use crate::{Machine, clock};

impl<C: Cpu + ?Sized> Machine<'_, C> {
    fn counts_time(&self) -> bool {
        self.is_counted && self.model.fine_clock
    }

    /// Puts the alarm as it is until a planner sets it.
    pub(crate) fn reset_alarm(&self) {
        clock::Alarm::of(&self.ram).set(match self.counts_time() {
            true => clock::STALE,
            false => clock::ALARM_OFF,
        });
    }

    /// Gives a clock that counts the time of the instructions since it last moved.
    pub(crate) fn count_time(&mut self) {
        let Some(now) = self.retired().filter(|_| self.counts_time()) else {
            return;
        };
        let last = self.progress.clock_counted.replace(now).unwrap_or(now);
        clock::count(&mut self.ram, [last, now], self.progress.clock_leads);
    }

    pub(crate) fn raise_clock(&mut self, time: u64) {
        let reading = self.progress.epoch.saturating_add(time);
        self.count_time();
        self.progress.clock_leads = self.counts_time() && clock::now(&self.ram) > reading;
        self.time = Some(time);
        clock::raise(&mut self.ram, reading);
    }

    /// Answers an alarm that has just rung on KVM at this time. Says whether the clock has moved.
    pub fn answer_alarm(&mut self, time: u64) -> bool {
        let moves = self.model.fine_clock && self.effects.asked_time;
        if moves {
            self.raise_clock(time);
        }
        moves
    }
}
