//! The mix of programs that every engine must record exactly.

use std::path::Path;

use reprise_emulator::{Backend, host};
use reprise_guest::{Job, Request};
use reprise_recorder::Recorder;
use reprise_replayer::Replayer;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::{HOME, User};
use crate::support::guests::program;
use crate::support::library::{self, Order};
use crate::support::traces;

struct Workload {
    name: &'static str,
    /// Each `@NAME` is a program from `tests/guests`.
    script: &'static str,
    prints: &'static str,
    /// It computes for many ticks with no system call, so on KVM only landmarks can preempt it.
    spins: bool,
}

#[rustfmt::skip]
const WORKLOADS: [Workload; 12] = [
    Workload { name: "shell", script: "head -c 16 /dev/urandom | od -x; date; sleep 0.1", prints: "0000020", spins: false },
    Workload { name: "counter", script: "@counter", prints: "counted", spins: true },
    Workload { name: "preemption", script: "@counter & @signals & @floats & wait", prints: "summed", spins: true },
    Workload { name: "awk", script: "timeout 1 awk 'BEGIN { for (;;) a[i++ % 99] += i * i % 7 }'; echo $?", prints: "143", spins: true },
    Workload { name: "long-copy", script: "@long_copy", prints: "copied", spins: true },
    Workload { name: "signals", script: "@signals", prints: "signalled", spins: true },
    Workload { name: "rdtsc", script: "@clock", prints: "refused", spins: false },
    Workload { name: "32-bit", script: "@compat", prints: "32-bit", spins: true },
    Workload { name: "floats", script: "@floats ; @floats x87", prints: "summed", spins: true },
    Workload { name: "paging", script: "@paging", prints: "paged 8", spins: false },
    Workload { name: "rewrite", script: "@rewrite", prints: "rewrote 1933434500", spins: false },
    Workload { name: "glibc", script: "seq 2000 | /host/sort -R | /host/sort -n | md5sum", prints: "ea4d0a24dabcaa11f9aa979b872d162b", spins: false },
];

/// Chooses workloads by their places.
pub type Share = fn(usize) -> bool;
pub const ALL: Share = |_| true;

/// One of each workload in a share, or as many of all in turn as `REPRISE_RECORDINGS` says.
fn mix(share: Share) -> impl Iterator<Item = (String, &'static Workload)> {
    let asked = std::env::var("REPRISE_RECORDINGS").map(|count| (count.parse().unwrap(), ALL));
    let (count, share) = asked.unwrap_or((WORKLOADS.len(), share));
    WORKLOADS
        .iter()
        .cycle()
        .take(count)
        .enumerate()
        .filter(move |&(index, _)| share(index))
        .map(|(index, workload)| (format!("{index}-{}", workload.name), workload))
}

pub fn order(store: &Store, name: String, script: &str) -> Order {
    let mut copies = Vec::new();
    let word = |word: &str| {
        let (host, guest) = match (word.strip_prefix('@'), word.strip_prefix("/host/")) {
            (Some(name), _) => (program(name), format!("/guests/{name}")),
            (_, Some(name)) => (format!("/usr/bin/{name}"), word.into()),
            _ => return word.into(),
        };
        copies.push(format!("{host}:{guest}").parse().unwrap());
        guest
    };
    let script = script.split(' ').map(word).collect::<Vec<_>>().join(" ");
    let request = Request {
        copies,
        workdir: "/".into(),
        ..Request::new(["sh", "-c", &script].map(Into::into).into())
    };
    Order::new(name, Job::assemble(store, &request).unwrap())
}

pub fn orders(store: &Store, share: Share) -> Vec<Order> {
    mix(share)
        .map(|(name, workload)| order(store, name, workload.script))
        .collect()
}

/// Replays each recording of [`orders`] from `folder`, and returns the misses.
pub fn misses(store: &Store, folder: &Path, share: Share, needs_landmarks: bool) -> Vec<String> {
    let mut replayer = Replayer::new(store, Backend::Jit);
    let check = |(name, workload): (String, &Workload)| {
        let (report, output) = library::verify(&mut replayer, folder, &name)?;
        let size = traces::check_size(
            &User::stranger(),
            folder.join(format!("{name}.trace")).to_str().unwrap(),
        );
        let instructions = report.instructions;
        let tally = report.tally;
        println!(
            "{name}: {instructions} instructions, {} alarms, {size}",
            tally.alarms
        );
        if !output.contains(workload.prints) {
            return Err(format!("{name} printed {output:?}"));
        }
        if needs_landmarks && workload.spins && tally.landmarks == 0 {
            return Err(format!("{name} was never preempted at a landmark"));
        }
        Ok(())
    };
    let misses: Vec<_> = mix(share).map(check).filter_map(Result::err).collect();
    println!(
        "{} of {} recordings replayed",
        mix(share).count() - misses.len(),
        mix(share).count()
    );
    misses
}

#[test]
fn the_emu_engine_records_every_workload() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let recorder = Recorder::emulated(&store, host::measurement().profile.clone(), Backend::Jit);
    for order in orders(&store, ALL) {
        order.record(&recorder, folder.path());
    }
    let misses = misses(&store, folder.path(), ALL, false);
    assert!(misses.is_empty(), "{}", misses.join("\n"));

    // The interpreter is far slower, so it gets the workloads that do not run for a fixed time.
    let mut jit = Replayer::new(&store, Backend::Jit);
    let mut interpreter = Replayer::new(&store, Backend::Interpreter);
    for (name, _) in mix(ALL)
        .take(WORKLOADS.len())
        .filter(|(_, workload)| !workload.spins)
    {
        let [fast, slow] = [&mut jit, &mut interpreter]
            .map(|replayer| library::verify(replayer, folder.path(), &name).unwrap().0);
        assert_eq!(
            (fast.instructions, fast.tally),
            (slow.instructions, slow.tally),
            "{name}"
        );
    }
}
