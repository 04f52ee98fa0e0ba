//! Giving up the system calls that running a guest does not need, in case one ever gets out of it.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use crate::record::NetworkOptions;

/// `libc` lacks it.
const PR_GET_AUXV: c_int = 0x4155_5856;

/// What a confined process may do with sockets, beyond using those that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SocketAccess {
    None,
    /// It may accept clients.
    Accept,
    /// It may also make new Internet sockets.
    Any,
}

impl SocketAccess {
    /// What it takes to run a live guest on this network.
    pub fn for_guest(network: &NetworkOptions) -> Self {
        if network.allow.is_empty() {
            Self::Accept
        } else {
            Self::Any
        }
    }
}

#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_memfd_create,
    // Threads, signals and time
    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_arch_prctl, SYS_sched_yield, SYS_setpriority,
    SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_getcpu, SYS_membarrier, SYS_getpid,
    SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getpgrp, SYS_exit, SYS_exit_group, SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall, SYS_clock_gettime,
    SYS_clock_getres, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep, SYS_getrandom,
    SYS_getrlimit, SYS_prlimit64, SYS_sysinfo, SYS_uname,
    // Descriptors
    SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek, SYS_close,
    SYS_dup, SYS_fcntl, SYS_pipe2, SYS_socketpair, SYS_poll, SYS_ppoll, SYS_epoll_create1,
    SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_eventfd2, SYS_recvfrom, SYS_recvmsg,
    SYS_sendto, SYS_sendmsg, SYS_shutdown, SYS_getsockopt, SYS_setsockopt, SYS_getsockname,
    SYS_getpeername,
    // Files
    SYS_open, SYS_openat, SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs,
    SYS_fstatfs, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat,
    SYS_getcwd, SYS_getdents64, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate,
    SYS_fchmod, SYS_fchown, SYS_utimensat, SYS_copy_file_range, SYS_mkdir, SYS_mkdirat, SYS_rmdir,
    SYS_rename, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_unlink, SYS_unlinkat,
    // To go on to a narrower filter
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
];

fn filter(sockets: SocketAccess) -> Result<BpfProgram, seccompiler::BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let when = |tests: &[(u8, SeccompCmpOp, u64)]| {
        let each = tests.iter().map(|(index, op, value)| {
            SeccompCondition::new(*index, SeccompCmpArgLen::Dword, op.clone(), *value)
        });
        SeccompRule::new(each.collect::<Result<_, _>>()?)
    };
    let first_is = |values: &[c_int]| {
        values
            .iter()
            .map(|&value| when(&[(0, Eq, value as u64)]))
            .collect::<Result<Vec<_>, _>>()
    };
    let thread = CLONE_THREAD as u64;
    let own = std::process::id() as c_int;
    let mut rules = BTreeMap::from_iter(ALWAYS.iter().map(|&call| (call, Vec::new())));
    rules.extend([
        // The C library falls back on this one, whose flags can be seen, when `clone3` is refused.
        (SYS_clone, vec![when(&[(0, MaskedEq(thread), thread)])?]),
        (SYS_tgkill, first_is(&[own])?),
        (
            SYS_prctl,
            first_is(&[
                PR_SET_NAME,
                PR_GET_NAME,
                PR_SET_NO_NEW_PRIVS,
                PR_SET_PDEATHSIG,
                PR_GET_AUXV,
                PR_SET_TIMERSLACK,
            ])?,
        ),
        // Those two would type into the user's shell.
        (
            SYS_ioctl,
            vec![when(&[(1, Ne, TIOCSTI), (1, Ne, TIOCLINUX)])?],
        ),
    ]);
    if sockets >= SocketAccess::Accept {
        rules.insert(SYS_accept4, Vec::new());
    }
    if sockets >= SocketAccess::Any {
        rules.extend([SYS_bind, SYS_connect, SYS_sendmmsg].map(|call| (call, Vec::new())));
        rules.insert(SYS_socket, first_is(&[AF_INET, AF_INET6])?);
    }
    // A library that tries a newer call then makes do with an older one.
    SeccompFilter::new(
        rules,
        SeccompAction::Errno(ENOSYS as u32),
        SeccompAction::Allow,
        TargetArch::x86_64,
    )?
    .try_into()
}

/// For all threads, and for good. It can start no program afterwards.
pub fn restrict(sockets: SocketAccess) -> seccompiler::Result<()> {
    seccompiler::apply_filter_all_threads(&filter(sockets).expect("its rules are well formed"))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::process::Command;

    use super::*;

    #[test]
    fn each_level_allows_what_it_says_and_no_more() {
        for sockets in [SocketAccess::None, SocketAccess::Accept, SocketAccess::Any] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            let _client = TcpStream::connect(address).unwrap();
            let can = std::thread::spawn(move || {
                seccompiler::apply_filter(&filter(sockets).unwrap()).unwrap();
                std::thread::spawn(|| std::fs::read("Cargo.toml").unwrap())
                    .join()
                    .unwrap();
                [
                    listener.accept().is_ok(),
                    TcpStream::connect(address).is_ok(),
                    Command::new("true").status().is_ok(),
                ]
            });
            assert_eq!(
                can.join().unwrap(),
                [
                    sockets >= SocketAccess::Accept,
                    sockets >= SocketAccess::Any,
                    false
                ]
            );
        }
    }
}
