//! Making, running, scheduling and awaiting processes.

use crate::{Signal, WaitStatus};
use linux_raw_sys::prctl::*;
use linux_raw_sys::ptrace::*;

use super::files::{AT, DIR};
use super::io::{IOVEC, SPAN};
use super::prelude::*;
use super::signals::{INFO, SIGNAL};
use super::time::{TIMESPEC, TIMESPEC64, TIMEVAL};
use crate::syscalls::names::Names;

const SHARED: &Names = names![| CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE
    CLONE_VFORK CLONE_PARENT CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID
    CLONE_CHILD_CLEARTID CLONE_UNTRACED CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC
    CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO CLONE_NEWTIME];
const CLONE_ARGS: Type = record![88; flags @ 0: Number(Wide, Named(SHARED)),
    exit_signal @ 32: SIGNAL, stack @ 40: PTR, stack_size @ 48: HEX];

fn clone_flags(flags: u64) -> Value {
    match (flags & !0xff, Signal(flags as i32 & 0xff)) {
        (shared, Signal(0)) => SHARED.show(shared),
        (0, signal) => Value::word(signal),
        (shared, signal) => Value::Word(format!("{}|{signal}", SHARED.show(shared))),
    }
}

/// The words of an array, up to the null one that ends it.
fn pointers(decoder: &Decoder, start: u64) -> impl Iterator<Item = Option<u64>> {
    let places = (0..).map(move |index| start.wrapping_add(index * PTR.size().on(decoder.abi)));
    places
        .map(|place| decoder.load(PTR, place))
        .take_while(|&pointer| pointer != Some(0))
}

const STRINGS: Type = Custom(|decoder, start, _| {
    decoder.items(pointers(decoder, start).map(|pointer| Some(decoder.show(Text, pointer?, &[]))))
});
const ENVIRONMENT: Type = Custom(|decoder, start, _| match decoder.detail.environment {
    true => Some(decoder.show(STRINGS, start, &[])),
    false => {
        let count =
            pointers(decoder, start).try_fold(0, |count, pointer| pointer.map(|_| count + 1))?;
        Some(Value::Word(format!(
            "{start:#x} /* {count} var{} */",
            if count == 1 { "" } else { "s" }
        )))
    }
});

const WAIT: Type =
    named![| WNOHANG WEXITED WSTOPPED WCONTINUED WNOWAIT __WNOTHREAD __WALL __WCLONE];
/// Nothing is written if no child was ready.
const STATUS: Type = Out(&Choice(|decoder, _| match decoder.result {
    Some(0) => PTR,
    _ => List(
        &Number(Int, With(|status| Value::word(WaitStatus(status as u32)))),
        ONE,
    ),
}));
const USAGE: Type = record![144/72; ru_utime @ 0: TIMEVAL, ru_stime @ 16/8: TIMEVAL];

const RESOURCE: Type = named![RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE
    RLIMIT_RSS RLIMIT_NPROC RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS RLIMIT_LOCKS RLIMIT_SIGPENDING
    RLIMIT_MSGQUEUE RLIMIT_NICE RLIMIT_RTPRIO RLIMIT_RTTIME];
const AMOUNT: Type = Number(
    Wide,
    With(|amount| match amount {
        u64::MAX => Value::word("RLIM64_INFINITY"),
        _ => Value::Number(amount.into()),
    }),
);
const LIMIT: Type = record![16/8; rlim_cur @ 0: LONG, rlim_max @ 8/4: LONG];
const LIMIT64: Type = record![16; rlim_cur @ 0: AMOUNT, rlim_max @ 8: AMOUNT];
const WHICH: Type = named![PRIO_PROCESS PRIO_PGRP PRIO_USER];
const POLICY: Type = named![SCHED_NORMAL SCHED_FIFO SCHED_RR SCHED_BATCH SCHED_IDLE SCHED_DEADLINE,
    0xff | SCHED_RESET_ON_FORK];

const PRCTL: Type = named![PR_SET_PDEATHSIG PR_GET_PDEATHSIG PR_GET_DUMPABLE PR_SET_DUMPABLE
    PR_GET_KEEPCAPS PR_SET_KEEPCAPS PR_SET_NAME PR_GET_NAME PR_GET_SECCOMP PR_SET_SECCOMP
    PR_CAPBSET_READ PR_CAPBSET_DROP PR_GET_TSC PR_SET_TSC PR_GET_SECUREBITS PR_SET_SECUREBITS
    PR_SET_TIMERSLACK PR_SET_MM PR_SET_PTRACER PR_SET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS
    PR_GET_NO_NEW_PRIVS PR_SET_THP_DISABLE PR_CAP_AMBIENT PR_SET_VMA];
const PRCTL_FIRST: Type = Choice(|_, arguments| match arguments[0] as u32 {
    PR_SET_NAME => Chars(15),
    PR_GET_NAME => Out(&Chars(15)),
    PR_SET_PDEATHSIG => SIGNAL,
    _ => HEX,
});
const PRCTL_REST: Type = Choice(|_, arguments| match arguments[0] as u32 {
    ..=PR_GET_SECCOMP
    | PR_CAPBSET_READ..=PR_SET_TIMERSLACK
    | PR_SET_CHILD_SUBREAPER
    | PR_SET_PTRACER => Unused,
    _ => HEX,
});
const PTRACE: Type = named![PTRACE_TRACEME PTRACE_PEEKTEXT PTRACE_PEEKDATA PTRACE_PEEKUSR
    PTRACE_POKETEXT PTRACE_POKEDATA PTRACE_POKEUSR PTRACE_CONT PTRACE_KILL PTRACE_SINGLESTEP
    PTRACE_GETREGS PTRACE_SETREGS PTRACE_ATTACH PTRACE_DETACH PTRACE_SYSCALL PTRACE_SETOPTIONS
    PTRACE_GETEVENTMSG PTRACE_GETSIGINFO PTRACE_GETREGSET PTRACE_SETREGSET PTRACE_SEIZE
    PTRACE_INTERRUPT PTRACE_LISTEN PTRACE_GET_SYSCALL_INFO];

calls! {
    fork vfork getpid getppid gettid getpgrp setsid sched_yield();
    clone(Number(Int, With(clone_flags)), PTR, PTR, PTR, PTR);
    clone3(CLONE_ARGS, SIZE);
    unshare(Number(Int, Named(SHARED)));
    setns(FD, Number(Int, Named(SHARED)));
    execve(Path, STRINGS, ENVIRONMENT);
    execveat(DIR, Path, STRINGS, ENVIRONMENT, AT);
    exit exit_group getpgid getsid nice sched_getscheduler(INT);
    wait4(INT, STATUS, WAIT, Out(&USAGE));
    waitpid(INT, STATUS, WAIT);
    waitid(named![P_ALL P_PID P_PGID P_PIDFD], INT, Out(&INFO), WAIT, Out(&USAGE));
    setpgid ioprio_get(INT, INT);
    pidfd_open(INT, BITS) -> FD;
    pidfd_getfd(FD, INT, BITS) -> FD;
    kcmp(INT, INT, INT, HEX, HEX);
    ptrace(PTRACE, INT, PTR, HEX);
    process_vm_readv(INT, Out(&List(&IOVEC, Sibling(2))), SIZE, List(&SPAN, Sibling(4)), SIZE, HEX);
    process_vm_writev(INT, List(&IOVEC, Sibling(2)), SIZE, List(&SPAN, Sibling(4)), SIZE, HEX);

    prctl(PRCTL, PRCTL_FIRST, PRCTL_REST, PRCTL_REST, PRCTL_REST);
    arch_prctl(named![ARCH_SET_GS = 0x1001 ARCH_SET_FS ARCH_GET_FS = 0x1003 ARCH_GET_GS = 0x1004],
        HEX);
    seccomp(named![SECCOMP_SET_MODE_STRICT SECCOMP_SET_MODE_FILTER SECCOMP_GET_ACTION_AVAIL], BITS,
        PTR);
    personality(BITS);
    set_tid_address set_thread_area get_thread_area(PTR);
    modify_ldt(INT, PTR, SIZE);
    set_robust_list(PTR, SIZE);
    get_robust_list(INT, Out(&List(&PTR, ONE)), Out(&List(&SIZE, ONE)));
    rseq(PTR, BITS, BITS, BITS);

    getrusage(named![RUSAGE_SELF RUSAGE_CHILDREN RUSAGE_THREAD], Out(&USAGE));
    getrlimit ugetrlimit(RESOURCE, Out(&LIMIT));
    setrlimit(RESOURCE, LIMIT);
    prlimit64(INT, RESOURCE, LIMIT64, Out(&LIMIT64));
    getpriority(WHICH, INT);
    setpriority(WHICH, INT, INT);
    ioprio_set(INT, INT, INT);
    sched_setparam(INT, INT_AT);
    sched_getparam(INT, Out(&INT_AT));
    sched_setscheduler(INT, POLICY, INT_AT);
    sched_get_priority_max sched_get_priority_min(POLICY);
    sched_setattr(INT, PTR, BITS);
    sched_getattr(INT, PTR, UINT, BITS);
    sched_setaffinity(INT, UINT, List(&HEX, ONE));
    sched_getaffinity(INT, UINT, Out(&List(&HEX, ONE)));
    sched_rr_get_interval(INT, Out(&TIMESPEC));
    sched_rr_get_interval_time64(INT, Out(&TIMESPEC64));
    getcpu(Out(&INT_AT), Out(&INT_AT), PTR);
}
