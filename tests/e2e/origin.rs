//! Tracing bytes backwards, as a pass does.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;

use reprise_emulator::Backend;
use reprise_evidence::Packing;
use reprise_pass::bits::gpr::{R10, RDI, RDX, RSI, RSP};
use reprise_pass::{
    Analyzer, Budget, Byte, Event, Finding, Findings, Flow, Fpu, Guest, Hop, How, Kernels, Pass,
    PassInfo, Past, Place, Rings, SeekError, Severity, Step, Subscriptions, Touch, TraceBack,
    Transition, VirtAddr,
};
use reprise_pc::PhysAddr;
use reprise_replayer::hooks::{Access, Hooks, Watches, Watchlist};
use reprise_replayer::{Observer, Replayer, View};
use reprise_schema::{Kind, Trace};
use reprise_store::Store;

use crate::support::cli::{Ran, User};
use crate::support::guests::program;

const INPUT_SIZE: u64 = 64;

/// Traces all that the program shows, and where it jumps, back to its input.
#[derive(Default)]
struct Explainer {
    input: Option<VirtAddr>,
    shown: Vec<(String, u64, Vec<Place>)>,
}

impl Explainer {
    fn offset(&self, byte: &Byte) -> Option<u64> {
        byte.address?
            .0
            .checked_sub(self.input?.0)
            .filter(|&offset| offset < INPUT_SIZE)
    }

    /// For each byte: the most that was done to it, and its sources.
    fn summary(&self, flow: &Flow, bytes: usize) -> String {
        let source = |hop: &Hop| match hop.how {
            How::Boundary(Touch::Write) => self.offset(&hop.byte).unwrap().to_string(),
            other => format!("{other:?}"),
        };
        let one = |index| {
            let most = flow
                .trail(index)
                .iter()
                .map(|hop| hop.how)
                .filter(|how| !how.is_source())
                .max();
            let mut sources: Vec<_> = flow.sources(index).into_iter().map(source).collect();
            sources.sort();
            format!("{:?} {}", most.unwrap_or(How::Copied), sources.join("+"))
        };
        (0..bytes).map(one).collect::<Vec<_>>().join(", ")
    }
}

impl Pass for Explainer {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            system_calls: true,
            exceptions: Rings::USER,
            ..Subscriptions::default()
        }
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        let [descriptor, buffer, size, name] =
            [RDI, RSI, RDX, R10].map(|register| guest.cpu.gpr[register]);
        match event {
            Event::SystemCallEntry(_) if (descriptor, size) == (0, INPUT_SIZE) => {
                self.input = Some(VirtAddr(buffer))
            }
            Event::SystemCallEntry(_) if descriptor == 99 => {
                let mut text = [0; 16];
                guest.read_user(VirtAddr(name), &mut text);
                let name = crate::support::text(text.split(|&byte| byte == 0).next().unwrap());
                let place =
                    |offset| Place::Memory(guest.physical(VirtAddr(buffer) + offset).unwrap());
                self.shown
                    .push((name, guest.at, (0..size).map(place).collect()));
            }
            Event::Exception(step) if step.pc() == VirtAddr(0x6c6b_6a69) => {
                self.shown
                    .push(("jumped".into(), guest.at - 1, Place::pc(5)));
            }
            _ => {}
        }
    }

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let mut note = |name: &str, text| {
            findings.report(Finding::new("note", Severity::Info, 0, text).with("name", name))
        };
        let input = |step: &Step, touch, byte: &Byte| {
            touch == Touch::Write && !step.user && self.offset(byte).is_some()
        };
        // Far too few to step through the long wait.
        let budget = Budget {
            steps: 3_000_000,
            ..Budget::default()
        };
        for (name, at, places) in &self.shown {
            let flow = past.trace(*at, places, budget, input)?;
            note(name, self.summary(&flow, places.len()));
            // The machine itself bears out each hop.
            for Hop { step, byte, how } in flow
                .trail(0)
                .into_iter()
                .filter(|hop| !hop.how.is_source())
                .take(8)
            {
                assert_eq!(
                    past.at(step.at, |guest| guest.cpu.rip)?,
                    step.pc.0,
                    "{name}: {step:?}"
                );
                let held = |guest: &Guest| match byte.place {
                    Place::Memory(address) => guest.ram.get(address).ok(),
                    register => register.held(&guest.cpu.registers(), &guest.cpu.fpu),
                };
                assert_eq!(
                    past.at(step.at + 1, held)?,
                    Some(byte.value),
                    "{name}: {step:?} {how:?}"
                );
            }
            let steps = flow
                .trail(0)
                .into_iter()
                .map(|hop| hop.step.instruction.as_str());
            note(
                &format!("{name}: trail"),
                steps.collect::<Vec<_>>().join("; "),
            );
        }

        let (_, at, places) = &self.shown[0];
        note(
            "unbounded",
            self.summary(&past.trace(*at, places, budget, |_, _, _| false)?, 1),
        );
        note(
            "at a load",
            self.summary(
                &past.trace(*at, places, budget, |_, touch, _| touch == Touch::Read)?,
                1,
            ),
        );
        note(
            "no steps",
            self.summary(
                &past.trace(*at, places, Budget { steps: 0, ..budget }, input)?,
                1,
            ),
        );
        // The way back leads through the long wait, and through the frame of each interrupt in it.
        let (_, held, _) = self.shown.iter().find(|(name, ..)| name == "held").unwrap();
        let flow = past.trace(
            *held,
            &Place::general(RSP, 1),
            Budget { depth: 8, ..budget },
            input,
        )?;
        assert!(
            flow.hops()
                .iter()
                .any(|hop| hop.step.instruction.starts_with("interrupt"))
        );
        assert!(flow.sources(0)[0].step.at < held - 20_000_000);
        // Nothing else reads this page, so a pack has it only for our sake.
        let banner = past
            .at(*at, |guest| {
                guest.physical(guest.linux.unwrap().symbol("linux_banner").unwrap())
            })?
            .unwrap();
        let flow = past.trace(*at, &[Place::Memory(banner)], budget, input)?;
        note(
            "banner",
            format!(
                "{} {}",
                self.summary(&flow, 1),
                char::from(flow.hops()[0].byte.value)
            ),
        );
        note(
            "beyond",
            past.at(past.span().end() + 1, |_| ())
                .unwrap_err()
                .to_string(),
        );
        note(
            "nowhere",
            past.trace(*at, &[Place::General(16, 0)], budget, input)
                .unwrap_err()
                .to_string(),
        );
        Ok(())
    }
}

fn pass(
    new: fn(Option<&reprise_pass::Linux>, &reprise_pass::Options) -> Box<dyn Pass>,
) -> [PassInfo; 1] {
    [PassInfo {
        new,
        ..reprise::PASSES[0]
    }]
}

/// The findings' messages, by their names.
fn notes(store: &Store, trace: &Trace, passes: &[PassInfo]) -> BTreeMap<String, String> {
    let mut notes = BTreeMap::new();
    let mut keep = |_, finding: Finding| {
        assert_eq!(finding.kind, "note", "{}", finding.message);
        notes.insert(
            finding.details["name"].as_str().unwrap().to_owned(),
            finding.message,
        );
    };
    let report = Analyzer::new(store, &Kernels::default(), Backend::Jit)
        .analyze(trace, passes, &mut keep)
        .unwrap();
    assert!(report.is_verified());
    notes
}

#[test]
fn bytes_lead_back_to_the_input_in_a_trace_and_in_its_pack() {
    let user = User::new();
    user.write("input", (0x41..0x80).chain([0]).collect::<Vec<u8>>());
    let mut recorder = user.recorder(
        &["--copy", &format!("{}:/origins", program("origins"))],
        &["/origins"],
    );
    Ran::from(
        recorder
            .stdin(File::open(user.path("input")).unwrap())
            .output()
            .unwrap(),
    )
    .expect(128 + 11);
    let store = Store::at(&user.home);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let passes = pass(|_, _| Box::<Explainer>::default());
    let found = notes(&store, &trace, &passes);
    for (name, expected) in [
        ("copied", "Copied 18, Copied 19, Copied 20"),
        ("filled", "Copied 9, Copied 9"),
        ("juggled", "Copied 2, Copied 1, Copied 0, Copied 3"),
        ("shuffled", "Copied 26, Copied 16, Copied 27, Copied 13"),
        ("x87", &["Computed 10+11+8+9"; 4].join(", ")),
        ("assembled", "Copied 7, Copied 6, Copied 5, Copied 4"),
        ("offset", "Adjusted 7, Adjusted 6, Copied 5, Copied 4"),
        ("masked", "Adjusted 10, Adjusted 63"),
        ("looked up", "LookedUp 11+Device, LookedUp 12"),
        ("product", "Computed 13+14"),
        ("hashed", "Computed Unfollowed"),
        ("constant", "Copied Constant"),
        ("piped", "Copied 20, Copied 21"),
        ("held", "Copied 30, Copied 31"),
        (
            "jumped",
            "Copied 40, Copied 41, Copied 42, Copied 43, Copied Constant",
        ),
        ("unbounded", "Copied Device"),
        ("at a load", "Copied Boundary(Read)"),
        ("no steps", "Copied Unfollowed"),
        ("banner", "Copied Start L"),
    ] {
        assert_eq!(
            found[name],
            expected,
            "{name}: {:?}",
            found.get(&format!("{name}: trail"))
        );
    }
    assert!(found["jumped: trail"].starts_with("ret; push "));
    assert!(found["held: trail"].matches("pop r14").count() > 2);
    assert!(
        found["beyond"].contains("is beyond the replay") && found["nowhere"].contains("has no")
    );

    let stranger = User::stranger();
    let kernel = reprise_pass::kernel_notes(&trace, &store).unwrap();
    let packing = Packing {
        kernel_notes: Some(&kernel),
        ..Packing::default()
    };
    let write = |replayer: &mut Replayer, passes: &mut dyn Observer| {
        packing.write(
            replayer,
            &trace,
            passes,
            File::create(stranger.path("pack")).unwrap(),
        )
    };
    Analyzer::new(&store, &Kernels::default(), Backend::Jit)
        .watch(&trace, &passes, &mut |_, _| {}, write)
        .unwrap();
    assert_eq!(
        notes(
            &Store::at(&stranger.home),
            &Trace::open(&stranger.path("pack")).unwrap(),
            &passes
        ),
        found
    );
}

/// Keeps the stores of devices.
struct Transfers(Arc<Hooks>, Vec<Access>);

impl Observer for Transfers {
    fn hooks(&self) -> Option<Arc<Hooks>> {
        Some(Arc::clone(&self.0))
    }

    fn transferred(&mut self, store: &Access, _: &View) {
        self.1.push(store.clone());
    }
}

#[test]
fn a_byte_of_a_packet_leads_to_its_arrival() {
    let user = User::new();
    user.record(&[], &["ping", "-c", "1", "10.0.2.2"]).expect(0);
    let store = Store::at(&user.home);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let arrivals = trace
        .events()
        .filter_map(|event| match event.unwrap().kind {
            Kind::Moment(mut moment) => Some((moment.count, moment.packets.pop()?)),
            _ => None,
        });
    let (at, packet) = arrivals.last().unwrap();

    let mut replayer = Replayer::new(&store, Backend::Jit);
    let mut timeline = replayer.timeline(&trace).unwrap();
    let stretch = timeline.stretch().unwrap();
    let writes = vec![Watchlist::from_iter([PhysAddr(0)..PhysAddr(u64::MAX)]).into()];
    let mut transfers = Transfers(
        Hooks {
            watches: Watches {
                transfers: false,
                writes,
                reads: vec![],
            },
            ..Hooks::default()
        }
        .into(),
        vec![],
    );
    stretch.replay(at..at + 1, &mut transfers).unwrap();
    let stored = transfers
        .1
        .iter()
        .find(|store| store.data.ends_with(&packet))
        .unwrap();

    let last = Place::Memory(PhysAddr(stored.span().end.0 - 1));
    for later in [1, 8191, 8192, 8193, 20_000] {
        let flow = stretch
            .trace(at + later, &[last], Budget::default(), |_, _, _| false)
            .unwrap();
        let [hop] = flow.trail(0)[..] else {
            panic!("{flow:?}")
        };
        assert_eq!(
            (hop.how, hop.step.at, Some(&hop.byte.value)),
            (How::Device, at, packet.last())
        );
    }
}

/// Holds the effects of each instruction's first run against what the emulator did.
#[derive(Default)]
struct Auditor {
    rings: Rings,
    fpu: Fpu,
    runs: HashMap<VirtAddr, u32>,
    flaws: Vec<String>,
}

impl Pass for Auditor {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            instructions: self.rings,
            returns_to_user: true,
            ..Subscriptions::default()
        }
    }

    fn start(&mut self, guest: &Guest, _: &mut Findings) {
        self.fpu = guest.cpu.fpu;
    }

    fn observe(&mut self, event: &Event, guest: &Guest, _: &mut Findings) {
        let Event::Instruction(step) = *event else {
            return self.fpu = guest.cpu.fpu;
        };
        let before = std::mem::replace(&mut self.fpu, guest.cpu.fpu);
        let runs = self.runs.entry(step.pc()).or_default();
        *runs += 1;
        if *runs > 1 && step.code().is_some() {
            return;
        }
        let after = guest.cpu.registers();
        let fpu = [&before, &guest.cpu.fpu];
        let effects = Transition { step, after, fpu }.effects();
        let copies = effects.iter().filter(|effect| effect.how == How::Copied);
        let mut unequal =
            copies.filter(|copy| !matches!(copy.from[..], [from] if from.value == copy.to.value));
        let registers = (0..16).flat_map(|number| (0..16).map(move |byte| (number, byte)));
        let registers = registers.flat_map(|(n, byte)| {
            [
                Place::General(n, byte),
                Place::Vector(n, byte),
                Place::Float(n, byte),
            ]
        });
        let changed = registers
            .filter(|place| place.held(&step.before, fpu[0]) != place.held(&after, fpu[1]));
        let stores = step.accesses.iter().filter(|access| access.is_write());
        let stored = stores.flat_map(|store| {
            (0..store.data.len() as u64).map(|at| Place::Memory(store.physical + at))
        });
        let written: HashSet<_> = effects.iter().map(|effect| effect.to.place).collect();
        let missed = changed.chain(stored).find(|place| !written.contains(place));
        let flaw = missed.or(unequal.next().map(|copy| copy.to.place));
        self.flaws
            .extend(flaw.map(|place| format!("{place}, in {:02x?} at {}", step.code(), step.pc())));
    }
}

/// Shows the auditor all user code, and then the end of the run in the kernel too.
struct Again;

impl Pass for Again {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions::default()
    }

    fn observe(&mut self, _: &Event, _: &Guest, _: &mut Findings) {}

    fn conclude(&mut self, past: &mut Past, findings: &mut Findings) -> Result<(), SeekError> {
        let mut auditor = Auditor::default();
        let end = *past.span().end();
        for (rings, start) in [(Rings::USER, 0), (Rings::BOTH, end - 2_000_000)] {
            auditor.rings = rings;
            past.replay(start..end, &mut auditor, findings)?;
        }
        assert!(auditor.flaws.is_empty(), "{}", auditor.flaws.join("\n"));
        findings.report(
            Finding::new("note", Severity::Info, 0, auditor.runs.len().to_string())
                .with("name", "audited"),
        );
        Ok(())
    }
}

#[test]
fn effects_name_every_changed_byte_and_copies_are_equal() {
    let user = User::new();
    let compat = "/usr/lib32/libc.so.6";
    let script = format!("trap : USR1; kill -USR1 $$; {compat}; /origins quick </origins; true");
    let origins = format!("{}:/origins", program("origins"));
    user.record(
        &["--copy", compat, "--copy", &origins],
        &["sh", "-c", &script],
    )
    .expect(0);
    let trace = Trace::open(&user.path("run.trace")).unwrap();
    let found = notes(
        &Store::at(&user.home),
        &trace,
        &pass(|_, _| Box::new(Again)),
    );
    assert!(
        found["audited"].parse::<u32>().unwrap() > 50_000,
        "{found:?}"
    );
}
