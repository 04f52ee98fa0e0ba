//! Explaining a crash, backwards from the instruction that faulted.
//!
//! The findings are a `fault`, which says what failed; a `track`, which says where the bad address
//! came from; and a `root-cause`, which names the instruction to blame. An earlier store that took
//! control of the thread is blamed in preference to the fault itself.

use iced_x86::{FlowControl, OpKind};
use reprise_decree::REGISTERS;
use reprise_pass::bits::gpr::RSP;
use reprise_pass::{Finding, Place, SeekError, Severity, disassemble};

use super::Explainer;
use super::cause::Cause;
use super::details::{FaultDetails, Flaw};
use super::journal::Entry;
use super::operation::Operation;
use super::provenance::{DEEP, Provenance, Subject, places_of};
use crate::crashes::Crash;

/// Where the faulting address came from, or the target if the fault is a jump's.
pub(super) struct TracedFault {
    is_jump: bool,
    pub provenance: Provenance,
}

impl Explainer<'_, '_, '_> {
    /// The findings that explain `crash`, or none if its thread is not in the journal. A Type 1 PoV
    /// claims to control one `register` at the crash, and that is traced back too.
    pub fn crash(
        &mut self,
        crash: &Crash,
        register: Option<u8>,
    ) -> Result<Vec<Finding>, SeekError> {
        let journal = self.journal.clone();
        let Some(thread) = crash
            .site
            .task
            .as_ref()
            .and_then(|task| journal.threads.get(&task.tid))
        else {
            return Ok(Vec::new());
        };
        let mut findings = Vec::new();
        let mut cause = self.hijack(&thread.frame)?;
        // A program that aborts has no faulting instruction.
        if let Some(fault) = &thread.fault {
            let TracedFault {
                is_jump,
                provenance,
            } = self.trace_fault(crash, fault, &mut findings)?;
            let site = fault.site();
            if let Some(register) = register.map(usize::from) {
                let name = REGISTERS[register];
                let provenance = self.follow(fault.at, &Place::general(register, 4), DEEP)?;
                findings.push(provenance.finding(&site, Subject::Register(name), self.decree));
            }
            if cause.is_none() {
                cause = Some(self.cause_of_fault(
                    fault,
                    is_jump,
                    thread.last_jump.as_ref(),
                    provenance,
                )?);
            }
        }
        findings.extend(cause.map(|cause| self.root_cause(cause, "crash")));
        Ok(findings)
    }

    /// Adds the `fault` finding, and the `track` of the faulting address.
    pub(super) fn trace_fault(
        &mut self,
        crash: &Crash,
        fault: &Entry,
        findings: &mut Vec<Finding>,
    ) -> Result<TracedFault, SeekError> {
        let target = self.jump_target(fault)?;
        let is_jump = target.is_some();
        let provenance = match target {
            Some(places) => self.follow(fault.at, &places, DEEP)?,
            None => self.trace_address(fault)?,
        };
        findings.push(describe(crash, fault, is_jump));
        findings.push(provenance.finding(&fault.site(), Subject::FaultingAddress, self.decree));
        Ok(TracedFault {
            is_jump,
            provenance,
        })
    }

    /// If a jump, call or return caused the fault, the register or memory that holds its target.
    fn jump_target(&mut self, fault: &Entry) -> Result<Option<Vec<Place>>, SeekError> {
        let instruction = &fault.op.instruction;
        let width = fault.op.width;
        // The jump was taken, and there is no valid code at its target.
        if fault.span.start == instruction.ip() || instruction.is_invalid() {
            return Ok(Some(Place::pc(width)));
        }
        // A jump to an address that is not canonical faults before it is taken. That is no page
        // fault, so the span is empty.
        let slot = match (
            fault.span.is_empty(),
            instruction.flow_control(),
            instruction.op0_kind(),
        ) {
            (true, FlowControl::Return, _) => {
                self.past.at(fault.at, |guest| Some(guest.cpu.gpr[RSP]))?
            }
            (true, FlowControl::IndirectCall | FlowControl::IndirectBranch, OpKind::Register) => {
                return Ok(Some(places_of(instruction.op0_register())));
            }
            (true, FlowControl::IndirectCall | FlowControl::IndirectBranch, _) => {
                self.past.at(fault.at, |guest| {
                    instruction.virtual_address(0, 0, |register, _, _| {
                        Some(if register.is_gpr() {
                            guest.cpu.gpr[register.full_register().number()]
                        } else {
                            0
                        })
                    })
                })?
            }
            _ => None,
        };
        let places = slot
            .map(|slot| self.memory(fault.at, slot..slot.saturating_add(width.into())))
            .transpose()?;
        Ok(places.filter(|places| !places.is_empty()))
    }

    /// What to blame for a fault, when no store hijacked the thread. `provenance` is that of the
    /// faulting address, or of the target if `is_jump`.
    fn cause_of_fault(
        &mut self,
        fault: &Entry,
        is_jump: bool,
        last_jump: Option<&Entry>,
        provenance: Provenance,
    ) -> Result<Cause, SeekError> {
        if let Some(cause) = self.corruption(&provenance)? {
            return Ok(cause);
        }
        let journal = self.journal.clone();
        let address = fault.span.start;
        if !is_jump {
            let operation = Operation::of(fault, address, &journal);
            // An operation that began below the faulting address ran off the end of its memory.
            let (flaw, inputs) = match (operation.start < address, fault.write) {
                (true, _) => (Flaw::Runaway, self.trace_length(fault, operation.length)?),
                _ if provenance.inputs.is_empty() || fault.span.is_empty() => {
                    (Flaw::Fault, provenance.inputs)
                }
                (_, true) => (Flaw::WildWrite, provenance.inputs),
                (_, false) => (Flaw::WildRead, provenance.inputs),
            };
            return Ok(Cause {
                flaw,
                entry: fault.clone(),
                address,
                inputs,
            });
        }
        // `corruption` misses a store over a null pointer, which does not look like a pointer. So
        // look for a store whose operation began at least a word below it, as an overflow does.
        let stores = self.stores(&provenance, &journal);
        if let Some(&(store, address)) = stores.iter().find(|&&(store, address)| {
            u64::from(store.op.width) <= address - Operation::of(store, address, &journal).start
        }) && let Some(cause) = self.stray_store(store, address, 0)?
        {
            return Ok(cause);
        }
        // If the fault is in fetching the target, blame the jump that led there.
        let jump = last_jump
            .filter(|_| address == fault.op.code.address.0)
            .unwrap_or(fault);
        let flaw = if jump.op.instruction.flow_control() == FlowControl::Exception {
            Flaw::Fault
        } else {
            Flaw::WildJump
        };
        Ok(Cause {
            flaw,
            entry: jump.clone(),
            address: jump.span.start,
            inputs: provenance.inputs,
        })
    }
}

/// The `fault` finding: the signal, and what the instruction could not do.
fn describe(crash: &Crash, fault: &Entry, is_jump: bool) -> Finding {
    let address = (!fault.span.is_empty()).then_some(fault.span.start);
    let instruction =
        (address != Some(fault.op.code.address.0)).then(|| disassemble(&fault.op.instruction));
    let action = match (&instruction, address) {
        (None, _) => "where there is no code".into(),
        (Some(text), Some(address)) if !is_jump => {
            format!(
                "where `{text}` cannot {} {address:#x}",
                if fault.write { "write" } else { "read" }
            )
        }
        (Some(text), _) => format!("in `{text}`"),
    };
    // 32-bit code has 8 general registers, and 64-bit code has 16.
    let registers = &crash.registers[..2 * usize::from(fault.op.width)];
    fault
        .site()
        .finding(
            "fault",
            Severity::Info,
            format!("{} at {}, {action}", crash.signal, fault.op.code),
        )
        .with_details(FaultDetails {
            signal: crash.signal.to_string(),
            instruction,
            address,
            registers,
        })
}
