//! The full trail is the oracle: one that is filtered must lead to the very same labels.

use std::sync::Arc;

use reprise_emulator::Backend;
use reprise_emulator::hooks::{Hooks, Rings, RunExit};
use reprise_flow::{Engine, Lookups, OffsetLabel, Reach};
use reprise_pc::cpu::{Cpu, NoDevices, Until};
use reprise_pc::{PhysAddr, VirtAddr};

use crate::programs::{Generator, INPUT, SAVE_AREA};
use crate::{Bench, CODE, START, WARMING, option};

/// All that the programs may write.
const SIZE: usize = SAVE_AREA as usize + reprise_pc::cpu::xsave::SIZE;
/// A function in another page, which takes so long that the trail may pause.
const IDLE: u64 = CODE + 0x8000;
/// `mov ecx, 600; dec ecx; jnz $-2; ret`
const IDLE_CODE: [u8; 10] = [0xb9, 0x58, 0x02, 0, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3];
const CALL: u8 = 0xe8;

struct Case {
    data: Vec<u8>,
    labelled: Vec<u64>,
    reach: Reach,
}

struct Outcome {
    /// For each byte, the numbers that its label names.
    labels: Vec<Vec<u32>>,
    steps: usize,
}

impl Bench {
    /// Returns `None` if the program faults.
    fn follow_case(&mut self, case: &Case, is_filtered: bool) -> Option<Outcome> {
        let mut engine = Engine::<OffsetLabel>::new(&self.ram, case.reach);
        for &place in &case.labelled {
            let label = OffsetLabel::of(place as u32 + 1);
            engine.state.shadow.set(START + place, &[label]);
        }
        let hooks = Arc::new(Hooks {
            trail: Rings::BOTH,
            trail_filter: is_filtered.then(|| engine.trail_filter()),
            addresses: [VirtAddr(self.end)].into(),
            ..Hooks::default()
        });
        self.ram.write(PhysAddr(START), &case.data).unwrap();
        self.emulator.set_state(&self.state).unwrap();
        let mut steps = 0;
        loop {
            let until = Until::default();
            let exit =
                self.emulator
                    .run_hooked(&mut self.ram, &mut NoDevices, &until, Some(&hooks));
            let trail = self.emulator.trail();
            steps += trail.steps().len();
            engine.walk(trail, &mut |_, _| {});
            trail.clear();
            match exit.unwrap() {
                RunExit::Trail => {}
                RunExit::Hook(_) => break,
                _ => return None,
            }
        }
        let state = &engine.state;
        let numbers = |address| {
            state
                .table
                .runs(state.shadow.at(address))
                .flatten()
                .collect()
        };
        let labels = (START..START + SIZE as u64).map(numbers).collect();
        Some(Outcome { labels, steps })
    }
}

/// Short bursts of work, each followed by a call of the idle function.
fn program(generator: &mut Generator) -> Vec<u8> {
    let mut code = Vec::new();
    for _ in 0..8 {
        code.extend(generator.burst());
        let next = CODE + code.len() as u64 + 5;
        code.push(CALL);
        code.extend(((IDLE - next) as u32).to_le_bytes());
    }
    code.extend(generator.store_vectors());
    code
}

fn check(bitness: u32) {
    let mut bench = Bench::new(bitness, Backend::Jit);
    let mut oracle = Bench::new(bitness, Backend::Interpreter);
    let mut generator = Generator::new(option("REPRISE_SEED", 0), bitness, |code| {
        oracle.load(code);
        oracle.run(&[0x31; SIZE]).is_some()
    });
    for bench in [&mut bench, &mut oracle] {
        bench.ram.write(PhysAddr(IDLE), &IDLE_CODE).unwrap();
    }
    let mut full_steps = 0;
    let mut filtered_steps = 0;
    let mut spread = 0;
    for number in 0..option("REPRISE_CASES", 60) {
        let code = program(&mut generator);
        bench.load(&code);
        oracle.load(&code);
        let rng = &mut generator.rng;
        let case = Case {
            data: (0..SIZE).map(|_| rng.u8(..)).collect(),
            labelled: (0..rng.u8(1..24))
                .map(|_| rng.u64(..INPUT as u64))
                .collect(),
            reach: Reach {
                lookups: rng.choice([Lookups::Tables, Lookups::All]).unwrap(),
                comparisons: rng.bool(),
                pointer_tables: false,
            },
        };
        // Without labels the whole program is translated to test marks, and with them parts of it
        // are then translated to write steps.
        let unlabelled = Case {
            data: case.data.clone(),
            labelled: Vec::new(),
            ..case
        };
        let Some(full) = oracle.follow_case(&case, false) else {
            continue;
        };
        for _ in 0..WARMING {
            assert_eq!(bench.follow_case(&unlabelled, true).unwrap().steps, 0);
        }
        for run in 0..WARMING {
            let filtered = bench.follow_case(&case, true).unwrap();
            assert!(
                filtered.labels == full.labels,
                "the labels differ in run {run} of case {number}: {code:02x?}"
            );
            full_steps += full.steps;
            filtered_steps += filtered.steps;
        }
        let outputs = &full.labels[INPUT as usize..];
        spread += outputs.iter().filter(|it| !it.is_empty()).count();
    }
    println!("{filtered_steps} of {full_steps} steps, {spread} bytes gained labels");
    // A trail that never pauses would pass too.
    assert!(spread > 0 && filtered_steps < full_steps / 2);
}

#[test]
fn a_filtered_trail_gives_the_same_labels_in_64_bit_code() {
    check(64);
}

#[test]
fn a_filtered_trail_gives_the_same_labels_in_32_bit_code() {
    check(32);
}
