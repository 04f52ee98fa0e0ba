//! The `cost` pass: the time and memory that a challenge set spends on a contest session.
//!
//! Time is counted in instructions, the kernel's included, so it is the same in every replay. It
//! ends with the set's last transfer of data, since many services spin at the end of their input.

use reprise_decree::Role;
use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::{
    DecreeTask, Event, Fault, Finding, Findings, Guest, Life, Pass, PassInfo, Severity,
    Subscriptions, finding_kinds,
};
use schemars::JsonSchema;
use serde::Serialize;

pub const PASS: PassInfo = PassInfo {
    name: "cost",
    about: "Measures the time and memory that a challenge set uses in a CGC run",
    vets: false,
    options: |none| none,
    new: |linux, _| {
        Box::new(Cost {
            hosts_abi: linux.is_some_and(|linux| linux.hosts_abi),
            ..Cost::default()
        })
    },
};

finding_kinds!("cost":
    "cost" => Totals,
);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SessionCost")]
struct Totals {
    /// Those that the set ran, in the kernel too, until its last transfer of data.
    instructions: u64,
    /// The sum of its processes' peak sizes, in kB.
    resident: u64,
    /// The sum of their minor page faults.
    faults: u64,
}

#[derive(Default)]
struct Cost {
    hosts_abi: bool,
    /// Since when a challenge has had the CPU, if one has it.
    running: Option<u64>,
    /// The set's instructions up to then, and up to its last transfer of data.
    total: u64,
    until_last_transfer: u64,
    resident: u64,
    faults: u64,
    fault: Option<Fault>,
}

fn is_challenge(task: TaskStruct) -> Result<bool, Fault> {
    Ok(matches!(task.role()?, Some(Role::Challenge(_))))
}

impl Pass for Cost {
    fn depends_on(&self) -> Option<&'static str> {
        None
    }

    fn subscriptions(&self) -> Subscriptions {
        let all = self.hosts_abi;
        Subscriptions {
            system_calls: all,
            switches: all,
            lives: all,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        self.fault = self.fault.or(self.note(event, guest).err());
    }

    fn finish(&mut self, guest: &Guest, findings: &mut Findings) {
        let Self {
            until_last_transfer,
            resident,
            faults,
            fault,
            ..
        } = std::mem::replace(
            self,
            Self {
                hosts_abi: self.hosts_abi,
                ..Self::default()
            },
        );
        if let Some(fault) = fault {
            findings.report(Finding::unreadable(
                guest.at,
                "the cost of the CGC run is not known",
                fault,
            ));
        } else if self.hosts_abi {
            let message = format!(
                "the challenge set ran {until_last_transfer} instructions, used {resident} kB and \
                 had {faults} page faults"
            );
            let finding = Finding::new("cost", Severity::Info, guest.at, message);
            findings.report(finding.with_details(Totals {
                instructions: until_last_transfer,
                resident,
                faults,
            }));
        }
    }
}

impl Cost {
    fn note(&mut self, event: &Event, guest: &Guest) -> Result<(), Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(());
        };
        let is_running = is_challenge(match *event {
            Event::Switch(next) => TaskStruct::at(&memory, next?.address),
            _ => memory.current()?,
        })?;
        let since = std::mem::replace(&mut self.running, is_running.then_some(guest.at));
        self.total += since.map_or(0, |since| guest.at - since);
        match *event {
            Event::SystemCall(call) if is_running && call.moved > Some(0) => {
                self.until_last_transfer = self.total
            }
            Event::Life(Ok(Life::Exit { last: true, .. })) if is_running => {
                let task = memory.current()?;
                self.resident = self.resident.saturating_add(task.most_resident()? >> 10);
                self.faults = self.faults.saturating_add(task.minor_faults()?);
            }
            Event::Life(Err(fault)) => return Err(fault),
            _ => {}
        }
        Ok(())
    }
}
