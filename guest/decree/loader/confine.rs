//! The seccomp filter.
//!
//! `int 0x80` is trapped. Any other way into the kernel kills the process, unless it is the
//! loader's one `syscall` instruction. A program can jump to 64-bit mode, but to reach that it must
//! guess the loader's random address at the first try. If it does, it gains only the calls below:
//! they move bytes on its own descriptors, and change no mapping of the loader's.

use core::mem::offset_of;

use linux_raw_sys::general::*;
use linux_raw_sys::prctl::{PR_SET_NO_NEW_PRIVS, PR_SET_TSC, PR_TSC_SIGSEGV};
use linux_raw_sys::ptrace::*;

use crate::linux::{self, Result};
use crate::memory::FRESH;

const NUMBER: usize = offset_of!(seccomp_data, nr);
const ARCHITECTURE: usize = offset_of!(seccomp_data, arch);
const CALLER: usize = offset_of!(seccomp_data, instruction_pointer);
const ARGUMENTS: usize = offset_of!(seccomp_data, args);
/// The offset of a 64-bit value's upper half.
const HIGH: usize = 4;

/// A word of `seccomp_data`, by its offset, and the value that it must have.
type Condition = (usize, u32);

/// The first two arguments, an address and a length, fit in 32 bits.
const BENEATH_US: [Condition; 2] = [(ARGUMENTS + HIGH, 0), (ARGUMENTS + 8 + HIGH, 0)];

struct Filter {
    code: [sock_filter; 128],
    length: usize,
}

impl Filter {
    fn push(&mut self, code: u32, k: u32, skip_if_false: usize) {
        self.code[self.length] = sock_filter {
            code: code as u16,
            jt: 0,
            jf: skip_if_false as u8,
            k,
        };
        self.length += 1;
    }

    /// Takes `action` if all the conditions hold, and otherwise goes on to the next rule.
    fn rule(&mut self, conditions: &[&[Condition]], action: u32) {
        let conditions = conditions.iter().copied().flatten();
        for (later, &(offset, value)) in (0..conditions.clone().count()).rev().zip(conditions) {
            self.push(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
            self.push(BPF_JMP | BPF_JEQ | BPF_K, value, 2 * later + 1);
        }
        self.push(BPF_RET | BPF_K, action, 0);
    }
}

/// This is the last thing that the loader asks of Linux before the program runs.
pub fn confine() -> Result<()> {
    let mut filter = Filter {
        code: [sock_filter {
            code: 0,
            jt: 0,
            jf: 0,
            k: 0,
        }; _],
        length: 0,
    };
    // The kernel takes SYSENTER and a 32-bit SYSCALL to come from the vDSO, which is far above 4
    // GiB.
    filter.rule(
        &[&[(ARCHITECTURE, AUDIT_ARCH_I386), (CALLER + HIGH, 0)]],
        SECCOMP_RET_TRAP,
    );

    let [low, high] = [linux::caller(), linux::caller() >> 32].map(|half| half as u32);
    let ours = |number| {
        [
            (NUMBER, number),
            (ARCHITECTURE, AUDIT_ARCH_X86_64),
            (CALLER, low),
            (CALLER + HIGH, high),
        ]
    };
    for number in [
        __NR_rt_sigreturn,
        __NR_read,
        __NR_write,
        __NR_select,
        __NR_exit_group,
    ] {
        filter.rule(&[&ours(number)], SECCOMP_RET_ALLOW);
    }
    filter.rule(&[&ours(__NR_munmap), &BENEATH_US], SECCOMP_RET_ALLOW);
    filter.rule(
        &[&ours(__NR_mmap), &BENEATH_US, &[(ARGUMENTS + 24, FRESH)]],
        SECCOMP_RET_ALLOW,
    );
    filter.rule(&[], SECCOMP_RET_KILL_PROCESS);

    linux::set(PR_SET_TSC, PR_TSC_SIGSEGV.into())?;
    linux::set(PR_SET_NO_NEW_PRIVS, 1)?;
    let program = sock_fprog {
        len: filter.length as u16,
        filter: filter.code.as_mut_ptr(),
    };
    // SAFETY: the call only reads the program.
    unsafe {
        linux::call(
            __NR_seccomp,
            [SECCOMP_SET_MODE_FILTER.into(), 0, &raw const program as u64],
        )
    }
    .map(drop)
}
