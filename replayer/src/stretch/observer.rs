//! Showing a replay to an [`Observer`].
//!
//! The machine's run loop knows nothing of observers. Between two of its plans, [`run_cpu`] runs
//! the emulator with the observer's hooks as often as it takes, and hands over what each run
//! reports.

use std::sync::Arc;

use reprise_pc::cpu::{Cpu, CpuError, CpuState, Stop, Until};
use reprise_pc::{Absent, DiskTransfer, Inputs, Packet, Ram, Volume};

use crate::hooks::{Access, Executed, Hook, Hooks, Ledger, RunExit, Trail};
use crate::{Machine, Stretch};

/// The machine as an observer sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// Instructions retired.
    pub at: u64,
    pub cpu: &'a CpuState,
    pub ram: &'a Ram,
    /// The calls that are open, if the observer has asked for stray returns.
    pub ledger: &'a Ledger,
    pub disk: &'a Volume,
    /// What the guest's clock read as the run began.
    pub epoch: u64,
}

/// Watches a run, and cannot change it.
pub trait Observer {
    /// Asked before each run of the CPU, so the answer may change. Return the same `Arc` while
    /// it does not: that is how the emulator knows.
    fn hooks(&self) -> Option<Arc<Hooks>> {
        None
    }

    /// An unbroken stretch of the run begins: at the start of a trace, or after a gap in its
    /// replay.
    fn start(&mut self, _view: &View) {}

    /// One of the hooks has been reached.
    fn observe(&mut self, _hook: Hook, _view: &View) {}

    /// A step that the hooks ask for has just completed.
    fn executed(&mut self, _executed: &Executed, _view: &View) {}

    /// The steps since the last call, if [`Hooks::trail`] asks for them.
    fn walked(&mut self, _trail: &Trail, _view: &View) {}

    /// A device has stored into watched bytes.
    fn transferred(&mut self, _store: &Access, _view: &View) {}

    /// Whether to call [`packet`](Self::packet). By default not, since each call costs a copy of
    /// the CPU's state.
    fn wants_packets(&self) -> bool {
        false
    }

    fn packet(&mut self, _packet: &Packet, _view: &View) {}

    /// Whether to call [`disk_transfer`](Self::disk_transfer).
    fn wants_disk_transfers(&self) -> bool {
        false
    }

    /// It comes after the stores that a read has made.
    fn disk_transfer(&mut self, _transfer: &DiskTransfer, _view: &View) {}

    /// The observer has just asked for a page that the pack lacks, and was refused.
    fn absent(&mut self, _page: Absent, _at: u64) {}

    /// The stretch is over, however it ended.
    fn finish(&mut self, _view: &View) {}

    /// Follows `finish` in a [review](crate::Replayer::review). The observer may look back on the
    /// stretch, and leave it at any position. `last` says that no other stretch follows.
    fn conclude(&mut self, _stretch: &mut Stretch, _last: bool) {}
}

/// Nobody watches.
impl Observer for () {}

/// Lets an observer look at the machine. It may ask for pages that a pack lacks, and is then told.
pub(crate) fn show<T>(
    machine: &mut Machine,
    observer: &mut dyn Observer,
    look: impl FnOnce(&mut dyn Observer, &View) -> T,
) -> Result<T, CpuError> {
    let at = machine.retired().unwrap_or(0);
    let cpu = &machine.cpu.state()?;
    let view = View {
        at,
        cpu,
        ram: &machine.ram,
        ledger: machine.cpu.ledger(&machine.ram),
        disk: machine.disk(),
        epoch: machine.epoch(),
    };
    let seen = look(observer, &view);
    while let Err(page) = machine.missed() {
        observer.absent(page, at);
    }
    Ok(seen)
}

/// Has RAM note the stores by devices that these hooks watch.
pub(crate) fn watch_devices(machine: &mut Machine, hooks: Option<Arc<Hooks>>) {
    machine.ram.device_store_filter = hooks.map(|hooks| hooks as _);
}

/// Runs the CPU until it stops for a reason other than the observer's.
pub(crate) fn run_cpu<I: Inputs>(
    machine: &mut Machine,
    inputs: &mut I,
    observer: &mut dyn Observer,
    planned: Until,
) -> Result<Stop, I::Error> {
    let mut adopted = None;
    loop {
        let hooks = observer.hooks();
        if let Some(wake) = hooks.as_deref().and_then(|hooks| due_wake(machine, hooks)) {
            show(machine, observer, |observer, view| {
                observer.observe(wake, view)
            })?;
            continue;
        }
        let wake_at = hooks.as_ref().and_then(|hooks| hooks.wake_at);
        let until = Until {
            retired: planned.retired.into_iter().chain(wake_at).min(),
            ..planned.clone()
        };
        let identity = Some(hooks.as_ref().map(Arc::as_ptr));
        if std::mem::replace(&mut adopted, identity) != identity {
            watch_devices(machine, hooks.clone());
        }
        let exit = machine.run_cpu(inputs, until, |cpu, ram, bus, until| {
            cpu.run_hooked(ram, bus, until, hooks.as_ref())
        })?;
        show_trail(machine, observer)?;
        show_device_stores(machine, observer)?;
        match exit {
            RunExit::Stop(stop) => return Ok(stop),
            RunExit::Hook(hook) => show(machine, observer, |observer, view| {
                observer.observe(hook, view)
            })?,
            RunExit::Executed(step) => show(machine, observer, |observer, view| {
                observer.executed(&step, view)
            })?,
            RunExit::Trail => {}
        }
    }
}

/// Shows the packets, the stores by devices and the disk's transfers that have come since the CPU last ran.
pub(crate) fn show_devices(
    machine: &mut Machine,
    observer: &mut dyn Observer,
) -> Result<(), CpuError> {
    // A page that the machine itself missed is not the observer's doing.
    machine.check_coverage()?;
    if observer.wants_packets() {
        for packet in machine.take_packets() {
            show(machine, observer, |observer, view| {
                observer.packet(&packet, view)
            })?;
        }
    }
    show_device_stores(machine, observer)?;
    if observer.wants_disk_transfers() {
        for transfer in machine.take_disk_transfers() {
            show(machine, observer, |observer, view| {
                observer.disk_transfer(&transfer, view)
            })?;
        }
    }
    Ok(())
}

fn due_wake(machine: &Machine, hooks: &Hooks) -> Option<Hook> {
    let time = machine.time()?;
    let due = hooks
        .wake_at
        .is_some_and(|at| machine.retired() >= Some(at))
        || hooks.wake_time.is_some_and(|wanted| time > wanted);
    due.then_some(Hook::Wake { time })
}

fn show_trail(machine: &mut Machine, observer: &mut dyn Observer) -> Result<(), CpuError> {
    if machine.cpu.trail().steps().is_empty() {
        return Ok(());
    }
    let mut trail = std::mem::take(machine.cpu.trail());
    trail.origin = machine.retired().unwrap_or(0) - machine.cpu.retired().unwrap_or(0);
    let shown = show(machine, observer, |observer, view| {
        observer.walked(&trail, view)
    });
    trail.clear();
    *machine.cpu.trail() = trail;
    shown
}

fn show_device_stores(machine: &mut Machine, observer: &mut dyn Observer) -> Result<(), CpuError> {
    for (physical, replaced) in machine.ram.take_device_stores() {
        let Ok(data) = machine.ram.slice(physical, replaced.len()) else {
            continue;
        };
        let store = Access {
            address: None,
            physical,
            data: data.into(),
            replaced: Some(replaced),
        };
        show(machine, observer, |observer, view| {
            observer.transferred(&store, view)
        })?;
    }
    Ok(())
}
