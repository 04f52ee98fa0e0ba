//! A short window of the run, kept step by step so that it can be read backwards.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use reprise_pc::cpu::{Fpu, Registers};
use reprise_pc::{PhysAddr, VirtAddr};
use reprise_replayer::hooks::{Access, Action, Executed, Hooks, Rings, Watches, Watchlist};
use reprise_replayer::{Observer, SeekError, Stretch, View};

use super::{Byte, Step, Transition, disassemble};

/// The instructions in a window.
pub(super) const LENGTH: u64 = 1 << 13;

/// One thing that happened in a window.
pub(super) enum Record {
    Step(Box<RecordedStep>),
    /// A device's store. It comes before the step that has this count, or during it.
    Transfer(Step, Range<PhysAddr>),
}

/// A step, with the registers before and after it.
pub(super) struct RecordedStep {
    pub at: u64,
    pub executed: Executed,
    cr3: u64,
    after: Registers,
    fpu: [Rc<Fpu>; 2],
}

impl RecordedStep {
    pub fn transition(&self) -> Transition<'_> {
        Transition {
            step: &self.executed,
            after: self.after,
            fpu: self.fpu.each_ref().map(|fpu| &**fpu),
        }
    }

    pub fn describe(&self) -> Step {
        let instruction = match self.executed.action {
            Action::Exception { vector, .. } => format!("exception {vector}"),
            Action::Interrupt { vector } => format!("interrupt {vector}"),
            Action::Instruction { .. } => disassemble(&self.transition().instruction()),
        };
        Step {
            at: self.at,
            pc: self.executed.pc(),
            user: self.executed.user,
            cr3: self.cr3,
            instruction,
        }
    }

    /// The count of the iteration that stored this byte, where a REP did many at once.
    pub fn iteration(&self, stored: &Byte) -> u64 {
        let store = self
            .executed
            .accesses
            .last()
            .filter(|_| self.executed.count > 1);
        let offset = |store: &Access| Some(stored.address?.0 - store.address?.0);
        let done =
            |store: &Access| Some(offset(store)? * self.executed.count / store.data.len() as u64);
        self.at + store.and_then(done).unwrap_or(0)
    }
}

/// Where the CPU stands, with no instruction.
pub(super) fn step_at(view: &View) -> Step {
    Step {
        at: view.at,
        pc: VirtAddr(view.cpu.rip),
        user: view.cpu.cpl() == 3,
        cr3: view.cpu.cr3,
        ..Step::default()
    }
}

struct WindowRecorder {
    hooks: Arc<Hooks>,
    /// As the last step left them.
    here: Step,
    fpu: Rc<Fpu>,
    records: Vec<Record>,
}

impl Observer for WindowRecorder {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        Some(Arc::clone(&self.hooks))
    }

    fn start(&mut self, view: &View) {
        self.here = step_at(view);
        self.fpu = view.cpu.fpu.into();
    }

    fn executed(&mut self, executed: &Executed, view: &View) {
        let Step { at, cr3, .. } = std::mem::replace(&mut self.here, step_at(view));
        let before = Rc::clone(&self.fpu);
        if *before != view.cpu.fpu {
            self.fpu = view.cpu.fpu.into();
        }
        let executed = executed.clone();
        let after = view.cpu.registers();
        let fpu = [before, Rc::clone(&self.fpu)];
        self.records.push(Record::Step(
            RecordedStep {
                at,
                executed,
                cr3,
                after,
                fpu,
            }
            .into(),
        ));
    }

    fn transferred(&mut self, store: &Access, _: &View) {
        self.records
            .push(Record::Transfer(self.here.clone(), store.span()));
    }
}

pub(super) fn record(stretch: &mut Stretch, window: Range<u64>) -> Result<Vec<Record>, SeekError> {
    let everything = Watchlist::from_iter([PhysAddr(0)..PhysAddr(u64::MAX)]);
    let watches = Watches {
        writes: vec![everything.into()],
        ..Watches::default()
    };
    let hooks = Hooks {
        instructions: Rings::BOTH,
        watches,
        ..Hooks::default()
    }
    .into();
    let mut recorder = WindowRecorder {
        hooks,
        here: Step::default(),
        fpu: Rc::default(),
        records: Vec::new(),
    };
    stretch.replay(window, &mut recorder)?;
    Ok(recorder.records)
}
