//! Recording the product's workloads, which every engine must record exactly.

use std::path::Path;

use reprise_emulator::{Backend, host};
use reprise_guest::workloads::{self, Workload};
use reprise_recorder::Recorder;
use reprise_replayer::Replayer;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::{HOME, User};
use crate::support::library::{self, Order};
use crate::support::traces;

/// Chooses workloads by their places.
pub type Share = fn(usize) -> bool;
pub const ALL: Share = |_| true;

/// One of each workload in a share, or as many of all in turn as `REPRISE_RECORDINGS` says.
fn mix(share: Share) -> impl Iterator<Item = (String, &'static Workload)> {
    let asked = std::env::var("REPRISE_RECORDINGS").map(|count| (count.parse().unwrap(), ALL));
    let (count, share) = asked.unwrap_or((workloads::ALL.len(), share));
    workloads::ALL
        .iter()
        .cycle()
        .take(count)
        .enumerate()
        .filter(move |&(index, _)| share(index))
        .map(|(index, workload)| (format!("{index}-{}", workload.name), workload))
}

/// An order for one of the product's workloads.
pub fn order(store: &Store, name: String, workload: &Workload) -> Order {
    Order {
        disk: Some(workloads::disk(store).unwrap()),
        ..Order::new(name, workload.job(store).unwrap())
    }
}

pub fn orders(store: &Store, share: Share) -> Vec<Order> {
    mix(share)
        .map(|(name, workload)| order(store, name, workload))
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
        .take(workloads::ALL.len())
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
