//! The interpreter is the oracle: a byte that changes when an input byte does must have that byte's
//! label.
//!
//! `REPRISE_CASES` gives the number of programs in each mode, and `REPRISE_SEED` others.

mod filtered;
mod programs;

use std::sync::Arc;

use programs::{DATA, Generator, INPUT};
use reprise_emulator::bench::UserBench;
use reprise_emulator::hooks::{Hooks, Rings, RunExit};
use reprise_emulator::{Backend, Emulator};
use reprise_flow::{Engine, Lookups, OffsetLabel, Reach};
use reprise_pc::cpu::bits::gpr;
use reprise_pc::cpu::{Cpu, CpuState, NoDevices, Until};
use reprise_pc::{PhysAddr, Ram, VirtAddr};

const CODE: u64 = 0x10000;
/// The input lies across two pages.
const START: u64 = 0x21000 - INPUT as u64 / 2;
const UD2: [u8; 2] = [0x0f, 0x0b];
/// More runs than it takes for code to be translated.
const WARMING: usize = 20;

struct Bench {
    emulator: Emulator,
    ram: Ram,
    state: CpuState,
    end: u64,
}

impl Bench {
    fn new(bitness: u32, backend: Backend) -> Self {
        let UserBench { emulator, ram } = UserBench::new(backend, CODE..4 * CODE);
        let mut state = UserBench::state(bitness, CODE);
        state.gpr[gpr::RBP] = START;
        state.gpr[gpr::RSP] = START + DATA as u64 - 64;
        Self {
            emulator,
            ram,
            state,
            end: 0,
        }
    }

    fn load(&mut self, code: &[u8]) {
        self.ram
            .write(PhysAddr(CODE), &[code, &UD2].concat())
            .unwrap();
        self.end = CODE + code.len() as u64;
    }

    /// All the data afterwards, unless the program faults.
    fn run(&mut self, data: &[u8]) -> Option<Vec<u8>> {
        self.ram.write(PhysAddr(START), data).unwrap();
        let mut state = self.state;
        self.emulator
            .execute(&mut self.ram, &mut state, 1000)
            .unwrap_err();
        (state.rip == self.end).then(|| self.ram.slice(PhysAddr(START), data.len()).unwrap().into())
    }

    /// For each byte of the data afterwards, the places in the input that its label names. Also the
    /// steps that were translated.
    fn follow(&mut self, data: &[u8]) -> (Vec<Vec<u32>>, usize) {
        let mut engine = Engine::<OffsetLabel>::new(
            &self.ram,
            Reach {
                lookups: Lookups::All,
                comparisons: true,
                pointer_tables: false,
            },
        );
        (0..INPUT as u32).for_each(|place| {
            engine
                .state
                .shadow
                .set(START + u64::from(place), &[OffsetLabel::of(place + 1)])
        });
        let hooks = Hooks {
            trail: Rings::BOTH,
            addresses: [VirtAddr(self.end)].into(),
            ..Hooks::default()
        };
        let hooks = Arc::new(hooks);
        for _ in 0..WARMING {
            self.ram.write(PhysAddr(START), data).unwrap();
            self.emulator.set_state(&self.state).unwrap();
            assert!(matches!(
                self.emulator
                    .run_hooked(
                        &mut self.ram,
                        &mut NoDevices,
                        &Until::default(),
                        Some(&hooks)
                    )
                    .unwrap(),
                RunExit::Hook(_)
            ));
        }
        let trail = self.emulator.trail();
        let translated = trail.steps().len() - trail.details.len();
        engine.walk(trail, &mut |_, _| unreachable!("nothing jumps"));
        let places = |address| {
            let labels = engine.state.shadow.get(address, 1).into_iter();
            labels
                .flat_map(|label| engine.state.table.runs(label).flatten())
                .map(|number| number - 1)
                .collect()
        };
        (
            (START..START + DATA as u64).map(places).collect(),
            translated,
        )
    }
}

fn option(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

fn check(bitness: u32) {
    let [mut oracle, mut jit] =
        [Backend::Interpreter, Backend::Jit].map(|backend| Bench::new(bitness, backend));
    let mut generator = Generator::new(option("REPRISE_SEED", 0), bitness, |code| {
        oracle.load(code);
        oracle.run(&[0x31; DATA as usize]).is_some()
    });
    let mut found = 0;
    let mut claimed = 0;
    let mut translated = 0;
    let mut failures = Vec::<(Vec<String>, usize, u32)>::new();
    for _ in 0..option("REPRISE_CASES", 1200) {
        let (code, body) = generator.program();
        let rng = &mut generator.rng;
        // Equal and extreme values decide more comparisons.
        let mut byte = || {
            if rng.u8(..3) == 0 {
                rng.choice([0, 0, 1, 0x80, 0xff]).unwrap()
            } else {
                rng.u8(..)
            }
        };
        let data = Vec::from_iter((0..DATA).map(|_| byte()));
        [&mut oracle, &mut jit]
            .into_iter()
            .for_each(|bench| bench.load(&code));
        let Some(usual) = oracle.run(&data) else {
            continue;
        };
        let (labels, count) = jit.follow(&data);
        let listing = Vec::from_iter(body.iter().map(ToString::to_string));
        assert!(
            labels == oracle.follow(&data).0,
            "the trails of the two back ends differ for {listing:?}"
        );
        translated += count;
        claimed += labels.iter().map(Vec::len).sum::<usize>();
        for input in 0..INPUT as u32 {
            let mut changed = data.clone();
            changed[input as usize] = byte();
            let outputs = oracle
                .run(&changed)
                .into_iter()
                .flatten()
                .zip(&usual)
                .enumerate();
            for (output, _) in outputs.filter(|(_, (new, old))| new != *old) {
                found += 1;
                if !labels[output].contains(&input)
                    && failures.last().is_none_or(|(last, ..)| *last != listing)
                {
                    failures.push((listing.clone(), output, input));
                }
            }
        }
    }
    println!(
        "{} forms; {found} dependences found, {claimed} claimed, {translated} steps translated",
        generator.forms()
    );
    assert!(
        failures.is_empty(),
        "{} programs have an output that lacks an input's label: {:?}",
        failures.len(),
        &failures[..failures.len().min(12)]
    );
    // To label everything would pass too.
    assert!(generator.forms() > 1200 && translated > 0 && (found..2 * found).contains(&claimed));
}

#[test]
fn no_dependence_is_missed_in_64_bit_code() {
    check(64);
}

#[test]
fn no_dependence_is_missed_in_32_bit_code() {
    check(32);
}
