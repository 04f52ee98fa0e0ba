//! A pass that hands each event to Python.
//!
//! It calls `dispatch(name, view, arguments)`, which returns what the pass now [`Wants`] if that
//! has changed.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use pyo3::prelude::*;
use reprise_pass::syscalls;
use reprise_pass::{
    Abi, Action, Analyzer, Event, Findings, Guest, Kernels, Life, Pass, PassInfo, PhysAddr, Rings,
    Severity, Subscriptions, SystemCall, VirtAddr, Watches,
};
use reprise_replayer::Backend;

use crate::trace::{Trace, verdict};
use crate::view::{View, task};
use crate::worker::Raised;
use crate::{Error, failure};

thread_local! {
    /// The way from [`run`] to [`PASS`], whose constructor can capture nothing.
    static NEXT: Cell<Option<Box<dyn Pass>>> = Cell::default();
}

const PASS: PassInfo = PassInfo {
    name: "python",
    about: "Calls back into Python",
    vets: false,
    options: |none| none,
    new: |_, _| NEXT.take().expect("`run` has left one"),
};

#[derive(FromPyObject)]
struct Wants {
    system_calls: bool,
    lives: bool,
    switches: bool,
    faults: bool,
    /// In user mode, and in the kernel.
    instructions: (bool, bool),
    addresses: BTreeSet<u64>,
    /// Physical ranges.
    reads: Vec<(u64, u64)>,
    writes: Vec<(u64, u64)>,
}

impl From<Wants> for Subscriptions {
    fn from(wants: Wants) -> Self {
        let Wants {
            system_calls,
            lives,
            switches,
            instructions: (user, kernel),
            ..
        } = wants;
        let [reads, writes] = [wants.reads, wants.writes].map(|ranges| {
            let list = ranges
                .iter()
                .map(|&(start, end)| PhysAddr(start)..PhysAddr(end))
                .collect();
            Vec::from_iter((!ranges.is_empty()).then(|| Arc::new(list)))
        });
        Self {
            system_calls,
            lives,
            switches,
            exceptions: if wants.faults {
                Rings::USER
            } else {
                Rings::default()
            },
            instructions: Rings { user, kernel },
            addresses: wants.addresses.into_iter().map(VirtAddr).collect(),
            accesses: Watches {
                transfers: false,
                reads,
                writes,
            },
            ..Self::default()
        }
    }
}

struct Callbacks {
    dispatch: Py<PyAny>,
    view: Py<View>,
    wants: Subscriptions,
    raised: Rc<Raised>,
}

pub fn run(trace: &Trace, dispatch: Py<PyAny>, raised: &Rc<Raised>) -> PyResult<String> {
    let view = Python::attach(|py| Py::new(py, View::for_callbacks()))?;
    NEXT.set(Some(Box::new(Callbacks {
        dispatch,
        view,
        wants: Subscriptions::default(),
        raised: Rc::clone(raised),
    })));
    let kernels = Kernels::default();
    let gives_up = |_| raised.any();
    let mut alert = None;
    let mut analyzer = Analyzer::new(&trace.store, &kernels, Backend::Jit).giving_up(&gives_up);
    let report = analyzer.analyze(
        &trace.file,
        &[PASS],
        &mut |_, finding| match finding.severity {
            Severity::Alert => _ = alert.get_or_insert(finding.message),
            _ => raised.call(|py| {
                py.import("warnings")?
                    .call_method1("warn", (finding.message,))
                    .map(drop)
            }),
        },
    );
    let verdict = verdict(&report.map_err(failure)?)?;
    alert.map_or(Ok(verdict), |alert| Err(Error::new_err(alert)))
}

impl Callbacks {
    fn tell(
        &mut self,
        name: &str,
        arguments: impl for<'py> IntoPyObject<'py>,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        let mut answer = None;
        self.raised.call(|py| {
            let call = || self.dispatch.bind(py).call1((name, &self.view, arguments));
            answer = Some(
                self.view
                    .get()
                    .lend(guest, call)?
                    .extract::<Option<Wants>>()?,
            );
            Ok(())
        });
        self.wants = match answer {
            Some(None) => return,
            Some(Some(wants)) => wants.into(),
            // After an exception, the quickest way to the next look at `Raised`.
            None => Subscriptions::default(),
        };
        findings.resubscribe();
    }

    fn system_call(
        &mut self,
        stage: &str,
        call: &SystemCall,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        let abi = match call.abi {
            Abi::X86_64 => "x86-64",
            Abi::I386 => "i386",
            Abi::Decree => "decree",
        };
        let name =
            syscalls::name(call).map_or_else(|| format!("syscall_{}", call.number), String::from);
        let arguments = (
            call.task.as_ref().map(task),
            call.at,
            call.pc.0,
            abi,
            name,
            call.number,
            call.args,
            call.result,
        );
        self.tell(stage, arguments, guest, findings);
    }
}

impl Pass for Callbacks {
    fn subscriptions(&self) -> Subscriptions {
        self.wants.clone()
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.tell("start", (), guest, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        match *event {
            Event::SystemCallEntry(call) => {
                self.system_call("syscall_entry", call, guest, findings)
            }
            Event::SystemCall(call) => self.system_call("syscall", call, guest, findings),
            Event::Life(Ok(Life::Exec)) => self.tell("exec", (), guest, findings),
            Event::Life(Ok(Life::Signal(info))) => self.tell("signal", (info[0],), guest, findings),
            Event::Life(Ok(&Life::Exit { status, .. })) => {
                let status = status
                    .signal()
                    .map_or(status.code().unwrap_or(0).into(), |signal| -signal.0);
                self.tell("exit", (status,), guest, findings);
            }
            Event::Switch(Ok(next)) => self.tell("switch", task(next), guest, findings),
            Event::Life(Err(fault)) | Event::Switch(Err(fault)) => {
                self.tell("unreadable", (fault.to_string(),), guest, findings);
            }
            Event::Address(address) => self.tell("address", (address.0,), guest, findings),
            Event::Exception(step) => {
                let Action::Exception { vector, .. } = step.action else {
                    return;
                };
                self.tell("fault", (step.pc().0, vector), guest, findings);
            }
            Event::Instruction(step) => {
                let Some(code) = step.code() else { return };
                self.tell("instruction", (step.pc().0, code.to_vec()), guest, findings);
            }
            Event::Access(step, access) => {
                let pc = step.map(|step| step.pc().0);
                let arguments = (
                    pc,
                    access.physical.0,
                    access.data.clone(),
                    access.replaced.clone(),
                );
                self.tell("access", arguments, guest, findings);
            }
            _ => {}
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.tell("finish", (), guest, findings);
    }
}
