//! The mix of programs that every engine must record exactly.
//!
//! KVM's self-test, `doctor --thorough` and the project's own rigs all run these. Most are parts of
//! one small [program](PROGRAM), whose source is in `guest/workloads`.

use reprise_schema::{Disk, NamedImage};
use reprise_store::Store;

use crate::description::{Archive, Description};
use crate::{GuestError, Job, Request};

/// A static executable. It takes an amount, and then the names of the parts to run.
pub const PROGRAM: &[u8] = include_bytes!(env!("REPRISE_WORKLOADS"));
const PATH: &str = "/workloads";
const DISK_SIZE: u64 = 1 << 20;

/// One command to record. Its network must have a sinkhole, and its machine the [`disk`].
pub struct Workload {
    pub name: &'static str,
    command: Command,
    /// Some of what it prints when it works.
    pub prints: &'static str,
    /// It computes for many ticks with no system call, so on KVM only landmarks can preempt it.
    pub spins: bool,
}

enum Command {
    /// The arguments of our program.
    Own(&'static str),
    Script(&'static str),
}

const fn calm(name: &'static str, command: Command, prints: &'static str) -> Workload {
    Workload {
        name,
        command,
        prints,
        spins: false,
    }
}

const fn spinning(name: &'static str, command: Command, prints: &'static str) -> Workload {
    Workload {
        spins: true,
        ..calm(name, command, prints)
    }
}

#[rustfmt::skip]
pub const ALL: [Workload; 18] = {
    use Command::{Own, Script};
    [
        calm("shell", Script("head -c 16 /dev/urandom | od -x; date; sleep 0.1"), "0000020"),
        spinning("counter", Own("300 counter"), "counted"),
        spinning("preemption", Own("300 preemption"), "summed"),
        spinning("awk", Script("timeout 1 awk 'BEGIN { for (;;) a[i++ % 99] += i * i % 7 }' || echo stopped"), "stopped"),
        spinning("long-copy", Own("300 long-copy"), "copied"),
        spinning("signals", Own("160 signals"), "signalled"),
        calm("rdtsc", Own("0 rdtsc"), "refused"),
        spinning("32-bit", Own("0 32-bit"), "32-bit"),
        spinning("floats", Own("250 sse x87"), "summed"),
        calm("paging", Own("0 paging"), "paged 8"),
        calm("rewrite", Own("0 rewrite"), "rewrote 1933434500"),
        calm("glibc", Script("seq 2000 | /host/sort -R | /host/sort -n | md5sum"), "ea4d0a24dabcaa11f9aa979b872d162b"),
        calm("idle", Own("300 idle"), "napped"),
        calm("string-faults", Own("0 string-faults"), "compared 262144 bytes"),
        calm("network", Own("0 network"), "answered HTTP/1.1 200 OK"),
        calm("disk", Own("0 disk"), "stored"),
        spinning("avx", Own("150 avx"), "summed"),
        calm("stopwatch", Own("20 stopwatch"), "timed"),
    ]
};

/// A little of most of them, in one short run that needs no shell.
pub const SELF_TEST: Workload = spinning(
    "self-test",
    Command::Own("40 idle network disk paging 32-bit avx preemption long-copy string-faults"),
    "compared",
);

/// The parts of our program that do a fixed amount of work, on a host as well as in a guest.
pub const TIMED: [&str; 3] = ["arithmetic", "system-calls", "fresh-pages"];

impl Workload {
    pub fn job(&self, store: &Store) -> Result<Job, GuestError> {
        match self.command {
            Command::Own(arguments) => own_job(store, arguments),
            Command::Script(script) => {
                // The host's own program brings the host's C library.
                let copy = script
                    .contains("/host/sort")
                    .then_some("/usr/bin/sort:/host/sort");
                let request = Request {
                    copies: copy.into_iter().map(str::parse).collect::<Result<_, _>>()?,
                    workdir: "/".into(),
                    ..Request::new(["sh", "-c", script].map(Into::into).into())
                };
                Job::assemble(store, &request)
            }
        }
    }
}

/// The job that runs our program with these arguments.
pub fn own_job(store: &Store, arguments: &str) -> Result<Job, GuestError> {
    let words = std::iter::once(PATH).chain(arguments.split(' '));
    let description = Description {
        command: words.map(|word| word.as_bytes().into()).collect(),
        workdir: b"/".into(),
        archives: vec![Archive::default()],
        ..Description::default()
    };
    Ok(Job {
        description: crate::encode(&description),
        archives: vec![(PATH.into(), Job::archive(store, PATH, PROGRAM)?)],
    })
}

/// A small disk with no file system.
pub fn disk(store: &Store) -> Result<Disk, GuestError> {
    Ok(Disk {
        image: NamedImage {
            name: "blank".into(),
            hash: store.put(&[0; 4096])?,
        },
        size: DISK_SIZE,
    })
}
