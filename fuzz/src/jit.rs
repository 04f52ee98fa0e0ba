//! The JIT against the interpreter. An input is a mode, registers and code, and is also the data.

use std::cell::RefCell;

use reprise_emulator::Backend;
use reprise_emulator::bench::UserBench;
use reprise_pc::PhysAddr;

use crate::Target;

/// The code crosses from one page to the next, and may write to itself.
const PAGES: std::ops::Range<u64> = 0x10000..0x14000;
const CODE: u64 = 0x10fc0;
const INSTRUCTIONS: u64 = 500;

pub const JIT: Target = Target {
    name: "jit",
    run,
    seeds: || {
        // A loop with a load, a store, a call, vectors and a REP.
        let code = b"\x8b\x06\x01\x47\x04\xe8\x0e\0\0\0\x66\x0f\xfe\x03\
            \xb1\x09\xf3\xa4\xff\xca\x75\xea\x0f\x0b\xd3\xc0\x50\x5d\xc3";
        [0, 1]
            .map(|mode| {
                [
                    &[mode][..],
                    &[
                        0, 0, 9, 0, 5, 0, 0, 0xa0, 0xf0, 0xbf, 0, 0xa8, 0, 0xa1, 0, 0xa2,
                    ],
                    code,
                ]
                .concat()
            })
            .into()
    },
};

fn run(input: &[u8]) -> bool {
    thread_local! {
        static BENCHES: RefCell<[UserBench; 2]> = [Backend::Interpreter, Backend::Jit]
            .map(|backend| UserBench::new(backend, PAGES))
            .into();
    }
    let Some((&[mode, ref registers @ ..], code)) = input.split_first_chunk::<17>() else {
        return false;
    };
    let mut memory = Vec::from_iter(
        input
            .iter()
            .copied()
            .cycle()
            .take((PAGES.end - PAGES.start) as usize),
    );
    memory
        .iter_mut()
        .skip((CODE - PAGES.start) as usize)
        .zip(code)
        .for_each(|(byte, &code)| *byte = code);
    let mut start = UserBench::state(if mode & 1 == 0 { 64 } else { 32 }, CODE);
    for (register, &word) in start
        .gpr
        .iter_mut()
        .zip(registers.as_chunks().0.iter().cycle())
    {
        // With its top bit, it points into the pages.
        let word = u64::from(u16::from_le_bytes(word));
        *register = if word >> 15 == 0 {
            word
        } else {
            PAGES.start + word % (PAGES.end - PAGES.start)
        };
    }
    let [slow, fast] = BENCHES.with_borrow_mut(|benches| {
        benches.each_mut().map(|UserBench { emulator, ram }| {
            let mut state = start;
            ram.write(PhysAddr(PAGES.start), &memory)
                .expect("it is RAM");
            let ending = emulator.execute(ram, &mut state, INSTRUCTIONS);
            (
                ending,
                state,
                ram.slice(PhysAddr(PAGES.start), memory.len())
                    .expect("it is RAM")
                    .to_vec(),
            )
        })
    });
    assert_eq!((slow.0, slow.1), (fast.0, fast.1));
    assert!(slow.2 == fast.2, "memory differs");
    slow.1.rip != CODE
}

#[cfg(test)]
mod tests {
    /// It pops a target that is not canonical, and calls it. Translated code meets that once its
    /// TLB is warm.
    #[test]
    fn a_call_that_faults_stores_no_return_address() {
        for _ in 0..300 {
            assert!(super::run(
                b"\x00\xaf\xa7\x70\x51\x3b\x00\x5b\x08\xca\xff\xd3\x3f\x41\x50\x7d\xc3"
            ));
        }
    }
}
