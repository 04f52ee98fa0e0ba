//! A guest's clock can time a loop that is shorter than the gap between interrupts.

use std::path::Path;

use reprise_emulator::{Backend, host};
use reprise_guest::workloads;
use reprise_recorder::Recorder;
use reprise_replayer::Replayer;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::HOME;
use crate::support::library::{self, Order};

/// Lengths of a lap, in thousands of steps of three instructions and three cycles.
const MICROSECONDS_100: u64 = 100;
pub const MILLISECONDS_5: u64 = 5000;

pub fn order(store: &Store, lap: u64) -> Order {
    let job = workloads::own_job(store, &format!("{lap} stopwatch")).unwrap();
    Order::new("laps".into(), job)
}

/// Replays the order. Returns the shortest lap, the tenth, the median and the longest, in
/// nanoseconds, and the number of alarms.
fn laps(store: &Store, folder: &Path) -> ([u64; 4], u64) {
    let replayer = &mut Replayer::new(store, Backend::Jit);
    let (report, output) = library::verify(replayer, folder, "laps").unwrap();
    println!("{output}");
    let times = output.split_whitespace().skip(1);
    let times = Vec::from_iter(times.map(|time| time.parse().unwrap()));
    (times.try_into().unwrap(), report.tally.alarms)
}

/// A busy host may wake the recorder's timer late, so a few laps are left out.
pub fn check_on_kvm(store: &Store, folder: &Path) {
    let ([_, tenth, ..], alarms) = laps(store, folder);
    assert!(tenth > 1_000_000 && alarms >= 50, "{tenth} {alarms}");
}

/// Shows the rate that Linux measured for the APIC's timer as it booted.
pub fn calibration(store: &Store) -> Order {
    let script = "grep -A3 'Device: lapic' /proc/timer_list | awk '/mult/ {print $2}'";
    Order::script(store, "calibration", script)
}

/// If the clock jumps while Linux measures, timers come late ever after, or never.
pub fn check_calibration(folder: &Path) {
    const ONE_IN_16_NANOSECONDS: u64 = (1 << 32) / 16;
    let output = std::fs::read_to_string(folder.join("calibration.out")).unwrap();
    let rate: u64 = output.trim().parse().unwrap();
    assert!(rate.abs_diff(ONE_IN_16_NANOSECONDS) < rate / 1000, "{rate}");
}

#[test]
fn on_emu_a_lap_takes_the_time_of_its_instructions() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let recorder = Recorder::emulated(&store, host::measurement().profile.clone(), Backend::Jit);
    order(&store, MICROSECONDS_100).record(&recorder, folder.path());
    let ([least, ..], alarms) = laps(&store, folder.path());
    let expected = 3000 * MICROSECONDS_100 / 8;
    assert!((expected..expected + 1000).contains(&least), "{least}");
    assert_eq!(alarms, 0);
}
