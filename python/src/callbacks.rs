//! A pass that hands each event to Python.
//!
//! It calls `dispatch(name, view, arguments)`, which returns what the pass now [`Wanted`] if that
//! has changed.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use pyo3::prelude::*;
use reprise::AnalyzeOptions;
use reprise::pass::{
    Abi, Action, Event, Findings, Guest, Life, Pass, PassInfo, PhysAddr, Rings, Severity,
    Subscriptions, SystemCall, VirtAddr, Watches, syscalls,
};

use crate::errors::{Error, exception};
use crate::trace::{Trace, verified};
use crate::view::{View, task};
use crate::worker::PendingError;

thread_local! {
    /// Carries the pass from [`run`] to [`PASS`], whose constructor can capture nothing.
    static NEXT: Cell<Option<Box<dyn Pass>>> = Cell::default();
}

const PASS: PassInfo = PassInfo {
    name: "python",
    about: "Calls back into Python",
    vets: false,
    options: |none| none,
    new: |_, _| NEXT.take().expect("`run` has left one"),
};

/// The subscriptions of a Python pass.
#[derive(FromPyObject)]
struct Wanted {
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

impl From<Wanted> for Subscriptions {
    fn from(wanted: Wanted) -> Self {
        let Wanted {
            system_calls,
            lives,
            switches,
            instructions: (user, kernel),
            ..
        } = wanted;
        let [reads, writes] = [wanted.reads, wanted.writes].map(|ranges| {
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
            exceptions: if wanted.faults {
                Rings::USER
            } else {
                Rings::default()
            },
            instructions: Rings { user, kernel },
            addresses: wanted.addresses.into_iter().map(VirtAddr).collect(),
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
    wanted: Subscriptions,
    pending: Rc<PendingError>,
}

/// Replays a trace under a pass that is written in Python, and returns what `replay --json` prints.
#[pyfunction]
pub fn run_pass(py: Python, trace: &Trace, dispatch: Py<PyAny>) -> PyResult<String> {
    PendingError::during(py, |pending| run(trace, dispatch, pending))
}

fn run(trace: &Trace, dispatch: Py<PyAny>, pending: &Rc<PendingError>) -> PyResult<String> {
    let view = Python::attach(|py| Py::new(py, View::for_callbacks()))?;
    NEXT.set(Some(Box::new(Callbacks {
        dispatch,
        view,
        wanted: Subscriptions::default(),
        pending: Rc::clone(pending),
    })));
    let cancel = |_| pending.is_set();
    let reprise = trace.reprise().cancel_when(&cancel);
    let mut alert = None;
    let analysis =
        reprise.analyze(
            &trace.file,
            &AnalyzeOptions::of([PASS]),
            |_, finding| match finding.severity {
                Severity::Alert => _ = alert.get_or_insert(finding.message),
                _ => pending.call(|py| {
                    py.import("warnings")?
                        .call_method1("warn", (finding.message,))
                        .map(drop)
                }),
            },
        );
    let verdict = verified(&analysis.map_err(exception)?.report)?;
    alert.map_or(Ok(verdict), |alert| Err(Error::new_err(alert)))
}

impl Callbacks {
    fn call_back(
        &mut self,
        name: &str,
        arguments: impl for<'py> IntoPyObject<'py>,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        let mut answer = None;
        self.pending.call(|py| {
            let call = || self.dispatch.bind(py).call1((name, &self.view, arguments));
            answer = Some(
                self.view
                    .get()
                    .lend(guest, call)?
                    .extract::<Option<Wanted>>()?,
            );
            Ok(())
        });
        self.wanted = match answer {
            Some(None) => return,
            Some(Some(wanted)) => wanted.into(),
            // After an exception, run at full speed until the replay is cancelled.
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
        self.call_back(stage, arguments, guest, findings);
    }
}

impl Pass for Callbacks {
    fn subscriptions(&self) -> Subscriptions {
        self.wanted.clone()
    }

    fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.call_back("start", (), guest, findings);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        match *event {
            Event::SystemCallEntry(call) => {
                self.system_call("syscall_entry", call, guest, findings)
            }
            Event::SystemCall(call) => self.system_call("syscall", call, guest, findings),
            Event::Life(Ok(Life::Exec)) => self.call_back("exec", (), guest, findings),
            Event::Life(Ok(Life::Signal(info))) => {
                self.call_back("signal", (info[0],), guest, findings)
            }
            Event::Life(Ok(&Life::Exit { status, .. })) => {
                let status = status
                    .signal()
                    .map_or(status.code().unwrap_or(0).into(), |signal| -signal.0);
                self.call_back("exit", (status,), guest, findings);
            }
            Event::Switch(Ok(next)) => self.call_back("switch", task(next), guest, findings),
            Event::Life(Err(fault)) | Event::Switch(Err(fault)) => {
                self.call_back("unreadable", (fault.to_string(),), guest, findings);
            }
            Event::Address(address) => self.call_back("address", (address.0,), guest, findings),
            Event::Exception(step) => {
                let Action::Exception { vector, .. } = step.action else {
                    return;
                };
                self.call_back("fault", (step.pc().0, vector), guest, findings);
            }
            Event::Instruction(step) => {
                let Some(code) = step.code() else { return };
                self.call_back("instruction", (step.pc().0, code.to_vec()), guest, findings);
            }
            Event::Access(step, access) => {
                let pc = step.map(|step| step.pc().0);
                let arguments = (
                    pc,
                    access.physical.0,
                    access.data.clone(),
                    access.replaced.clone(),
                );
                self.call_back("access", arguments, guest, findings);
            }
            _ => {}
        }
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        self.call_back("finish", (), guest, findings);
    }
}
