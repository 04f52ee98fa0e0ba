//! Sending, masking and handling signals.

use crate::Signal;

use super::prelude::*;
use super::time::{TIMESPEC, TIMESPEC64};
use crate::syscalls::Detail;
use crate::syscalls::decode::Process;

pub const SIGNAL: Type = Number(Int, With(|number| Value::word(Signal(number as i32))));
const SET: Type = Number(Wide, With(set));
pub const SET_AT: Type = To(&SET);
const OLD_SET: Type = Number(Int, With(set));
const HOW: Type = named![SIG_BLOCK SIG_UNBLOCK SIG_SETMASK];
const HANDLER: Type = Number(Word, Named(names![SIG_DFL = 0 SIG_IGN = 1]));
const FLAGS: Type = named![| SA_RESTORER SA_ONSTACK SA_RESTART SA_NODEFER SA_RESETHAND SA_SIGINFO
    SA_NOCLDSTOP SA_NOCLDWAIT];
const ACTION: Type =
    record![32/20; sa_handler @ 0: HANDLER, sa_mask @ 24/12: SET, sa_flags @ 8/4: FLAGS];
const OLD_ACTION: Type =
    record![16; sa_handler @ 0: HANDLER, sa_mask @ 4: OLD_SET, sa_flags @ 8: FLAGS];
const STACK: Type = record![24/12; ss_sp @ 0: PTR,
    ss_flags @ 8/4: named![| SS_ONSTACK SS_DISABLE SS_AUTODISARM], ss_size @ 16/8: SIZE];

/// A set that is mostly full shows as `~` and what it lacks.
fn set(members: u64) -> Value {
    let (mark, listed) = if members.count_ones() > 42 {
        ("~", !members)
    } else {
        ("", members)
    };
    let signals = (1..=64).filter(|number| listed >> (number - 1) & 1 != 0);
    let names: Vec<_> = signals
        .map(|number| Signal(number).to_string().split_off("SIG".len()))
        .collect();
    Value::Word(format!("{mark}[{}]", names.join(" ")))
}

/// A `siginfo_t`, whose fields depend on the signal and on who sent it.
pub const INFO: Type = Custom(|decoder, at, _| {
    let signal = decoder.load(INT, at)? as u32;
    let code = decoder.load(INT, at.wrapping_add(8))? as u32;
    let from_kernel = (1..SI_KERNEL).contains(&code);
    let codes = match signal {
        SIGCHLD if from_kernel => {
            names![CLD_EXITED CLD_KILLED CLD_DUMPED CLD_TRAPPED CLD_STOPPED CLD_CONTINUED]
        }
        SIGSEGV if from_kernel => names![SEGV_MAPERR SEGV_ACCERR],
        SIGBUS if from_kernel => names![BUS_ADRALN BUS_ADRERR BUS_OBJERR],
        SIGILL if from_kernel => names![ILL_ILLOPC ILL_ILLOPN ILL_PRVOPC],
        SIGFPE if from_kernel => {
            names![FPE_INTDIV FPE_INTOVF FPE_FLTDIV FPE_FLTOVF FPE_FLTUND FPE_FLTRES FPE_FLTINV]
        }
        SIGTRAP if from_kernel => names![TRAP_BRKPT TRAP_TRACE TRAP_HWBKPT],
        SIGSYS if from_kernel => names![SYS_SECCOMP SYS_USER_DISPATCH],
        _ => names![SI_USER SI_KERNEL SI_QUEUE SI_TIMER SI_MESGQ SI_ASYNCIO SI_SIGIO SI_TKILL],
    };
    let rest = match (signal, code) {
        (SIGCHLD, CLD_EXITED) => {
            record![128; si_pid @ 16/12: INT, si_uid @ 20/16: UINT, si_status @ 24/20: INT]
        }
        (SIGCHLD, CLD_KILLED..=CLD_CONTINUED) => {
            record![128; si_pid @ 16/12: INT, si_uid @ 20/16: UINT, si_status @ 24/20: SIGNAL]
        }
        (SIGSYS, _) if from_kernel => {
            record![128; si_call_addr @ 16/12: PTR, si_syscall @ 24/16: INT]
        }
        (SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP, 1..=SI_KERNEL) => {
            record![128; si_addr @ 16/12: PTR]
        }
        _ if [SI_USER as i32, SI_QUEUE, SI_TKILL].contains(&(code as i32)) => {
            record![128; si_pid @ 16/12: INT, si_uid @ 20/16: UINT]
        }
        _ => record![128;],
    };
    let Value::Record(rest) = decoder.show(rest, at, &[]) else {
        return None;
    };
    let first = [
        ("si_signo", Value::word(Signal(signal as i32))),
        ("si_code", codes.show(code.into())),
    ];
    Some(Value::Record(first.into_iter().chain(rest).collect()))
});

/// Decodes the kernel's own copy of a `siginfo_t`.
pub fn delivered(info: &[u8; 48], detail: Detail) -> (Signal, Value) {
    let signal = Signal(i32::from_le_bytes(info.as_chunks().0[0]));
    (
        signal,
        Decoder::new(&LoneBuffer(info), Abi::X86_64, detail, None).show(
            INFO,
            LoneBuffer::ADDRESS,
            &[],
        ),
    )
}

/// A process whose memory is these bytes and nothing else.
pub struct LoneBuffer<'a>(pub &'a [u8]);

impl LoneBuffer<'_> {
    pub const ADDRESS: u64 = 0x1000;
}

impl Process for LoneBuffer<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = self
            .0
            .get(address.wrapping_sub(Self::ADDRESS) as usize..)
            .unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    }

    fn opened(&self, _: u32) -> Option<String> {
        None
    }
}

calls! {
    kill tkill(INT, SIGNAL);
    tgkill(INT, INT, SIGNAL);
    rt_sigqueueinfo(INT, SIGNAL, INFO);
    rt_tgsigqueueinfo(INT, INT, SIGNAL, INFO);
    pidfd_send_signal(FD, SIGNAL, INFO, BITS);
    rt_sigaction(SIGNAL, ACTION, Out(&ACTION), SIZE);
    rt_sigprocmask(HOW, SET_AT, Out(&SET_AT), SIZE);
    rt_sigpending(Out(&SET_AT), SIZE);
    rt_sigsuspend(SET_AT, SIZE);
    rt_sigtimedwait(SET_AT, Out(&INFO), TIMESPEC, SIZE);
    rt_sigtimedwait_time64(SET_AT, Out(&INFO), TIMESPEC64, SIZE);
    sigaltstack(STACK, Out(&STACK));
    signalfd(FD, SET_AT, SIZE) -> FD;
    signalfd4(FD, SET_AT, SIZE, named![| SFD_CLOEXEC = 0x8_0000 SFD_NONBLOCK = 0x800]) -> FD;
    pause restart_syscall rt_sigreturn sigreturn sgetmask();

    signal(SIGNAL, HANDLER) -> HANDLER;
    sigaction(SIGNAL, OLD_ACTION, Out(&OLD_ACTION));
    sigprocmask(HOW, To(&OLD_SET), Out(&To(&OLD_SET)));
    sigpending(Out(&To(&OLD_SET)));
    sigsuspend(Unused, Unused, OLD_SET);
    ssetmask(OLD_SET);
}
