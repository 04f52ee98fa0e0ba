//! The hooks that translated code serves, against the same events worked out from every single
//! step.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use reprise_emulator::Backend;
use reprise_pass::{
    Access, Action, Analyzer, Event, Executed, Finding, Findings, Guest, Kernels, Pass, PassInfo,
    PhysAddr, Rings, Severity, Subscriptions, SystemRegisters, VirtAddr, Watches, Watchlist,
    bits::gpr::RSP,
};
use reprise_schema::Trace;
use reprise_store::Store;

use crate::support::cli::User;

/// It begins and never completes, since the shim emulates it.
const RDTSC: [u8; 2] = [0x0f, 0x31];

fn note(findings: &mut Findings, kind: &'static str, at: u64, what: impl std::fmt::Debug) {
    findings.report(Finding::new(kind, Severity::Info, at, format!("{what:x?}")));
}

/// Scattered words, of which the guest is sure to use some, in pages where it uses many more.
fn watches() -> Watches {
    let every = |stride: usize, offset: u64| {
        let starts = (offset..512 << 20).step_by(stride).map(PhysAddr);
        vec![Arc::new(
            starts.map(|start| start..start + 20).collect::<Watchlist>(),
        )]
    };
    Watches {
        transfers: false,
        reads: every(0x7040, 8),
        writes: every(0x5040, 16),
    }
}

struct Hooked(Watches);

impl Pass for Hooked {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            first_runs: Rings::USER,
            exceptions: Rings::BOTH,
            stray_returns: Rings::BOTH,
            system_registers: true,
            accesses: self.0.clone(),
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        match *event {
            Event::FirstRun {
                address, length, ..
            } => {
                let mut code = [0; 2];
                guest.read_user(address, &mut code);
                if code != RDTSC {
                    note(findings, "first", guest.at, (address, length));
                }
            }
            Event::Exception(step) => note(findings, "exception", guest.at, step.action),
            Event::StrayReturn(step, stray) => {
                note(findings, "stray", guest.at, (step.pc(), stray.expected))
            }
            Event::SystemRegisters(_, old) => note(findings, "system", guest.at, old),
            Event::Access(Some(_), access) => note(findings, "access", guest.at, access),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Stepping {
    watches: Watches,
    calls: HashMap<PhysAddr, VirtAddr>,
    ran: HashSet<(u64, VirtAddr, Vec<u8>)>,
    system: SystemRegisters,
}

fn address(access: &Access) -> VirtAddr {
    VirtAddr(
        access
            .data
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)),
    )
}

impl Stepping {
    fn follow(&mut self, step: &Executed, code: &[u8], guest: &Guest, findings: &mut Findings) {
        let prefixes = |byte: &&u8| {
            matches!(byte, 0x2e | 0x3e | 0x65 | 0x67 | 0xf2 | 0xf3)
                || step.bitness == 64 && **byte >> 4 == 4
        };
        let opcode = &code[code.iter().take_while(prefixes).count()..];
        let calls = opcode[0] == 0xe8 || opcode[0] == 0xff && opcode[1] >> 3 & 7 == 2;
        if let Some(push) = step.accesses.last().filter(|_| calls) {
            assert_eq!(push.address, Some(VirtAddr(guest.cpu.gpr[RSP])));
            self.calls.insert(push.physical, address(push));
        } else if matches!(opcode[0], 0xc2 | 0xc3) {
            let expected = self.calls.remove(&step.accesses[0].physical);
            if expected != Some(VirtAddr(guest.cpu.rip)) {
                note(findings, "stray", guest.at, (step.pc(), expected));
            }
        }
    }
}

impl Pass for Stepping {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            instructions: Rings::BOTH,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, _: &mut Findings) {
        self.system = SystemRegisters::of(guest.cpu);
    }

    fn observe(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let Event::Instruction(step) = *event else {
            return;
        };
        if let Some(code) = step.code() {
            let space = || {
                guest
                    .memory()
                    .unwrap()
                    .current()
                    .unwrap()
                    .mm()
                    .unwrap()
                    .unwrap()
                    .id()
                    .unwrap()
            };
            if step.user && self.ran.insert((space(), step.pc(), code.into())) {
                note(findings, "first", 0, (step.pc(), code.len()));
            }
            self.follow(step, code, guest, findings);
        } else if let Action::Exception { .. } = step.action {
            note(findings, "exception", guest.at, step.action);
        }
        let old = std::mem::replace(&mut self.system, SystemRegisters::of(guest.cpu));
        if old != self.system {
            note(findings, "system", guest.at, old);
        }
        for access in step
            .accesses
            .iter()
            .filter(|access| self.watches.cover(access))
        {
            note(findings, "access", guest.at, access);
        }
    }
}

#[test]
fn hooks_report_what_single_steps_show() {
    let user = User::new();
    // The 32-bit C library is a program too.
    let compat = "/usr/lib32/libc.so.6";
    user.record(
        &["--copy", compat],
        &["sh", "-c", &format!("trap : USR1; kill -USR1 $$; {compat}")],
    )
    .expect(0);
    let store = Store::at(&user.home);
    let kernels = Kernels::default();
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let mut analyzer = Analyzer::new(&store, &kernels, Backend::Jit);
    let mut run = |pass: PassInfo| {
        let mut found = HashMap::<_, Vec<_>>::new();
        // A first run is reported before the instruction, which may fault a few times before it
        // completes.
        let mut keep = |_,
                        Finding {
                            kind, at, message, ..
                        }| {
            let at = if kind == "first" { 0 } else { at };
            found.entry(kind).or_default().push((at, message));
        };
        let report = analyzer.analyze(&trace, &[pass], &mut keep).unwrap();
        assert!(report.is_verified(), "{:?}", report.verdict);
        found.entry("first".into()).or_default().sort();
        found
    };
    let any = reprise::PASSES[0];
    let hooked = run(PassInfo {
        new: |_, _| Box::new(Hooked(watches())),
        ..any
    });
    let stepped = run(PassInfo {
        new: |_, _| {
            Box::new(Stepping {
                watches: watches(),
                ..Stepping::default()
            })
        },
        ..any
    });
    assert_eq!(stepped.get("pass-failed"), None);
    for kind in ["first", "exception", "stray", "system", "access"] {
        let difference = hooked[kind]
            .iter()
            .zip(&stepped[kind])
            .find(|(hooked, stepped)| hooked != stepped);
        assert_eq!(
            (difference, hooked[kind].len()),
            (None, stepped[kind].len()),
            "{kind}"
        );
    }
}
