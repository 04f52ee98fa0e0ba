//! Hosts whose cores are not all alike.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// On a CPU with two kinds of core, which treat undefined flags differently, keeps this thread and
/// those that it starts on one kind. It must come before the host is measured.
pub fn keep_to_one_kind_of_core() {
    let lists = ["cpu_core", "cpu_atom"]
        .map(|kind| fs::read_to_string(format!("/sys/devices/{kind}/cpus")));
    let (Ok(allowed), [Ok(fast), Ok(small)]) = (sched_getaffinity(None), lists) else {
        return;
    };
    for list in [fast, small] {
        let mut chosen = CpuSet::new();
        cores(&list)
            .filter(|&core| core < CpuSet::MAX_CPU && allowed.is_set(core))
            .for_each(|core| chosen.set(core));
        if sched_setaffinity(None, &chosen).is_ok() {
            return;
        }
    }
}

/// The members of a list such as `0-7,16`.
fn cores(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[test]
fn reads_a_list_of_cores() {
    assert_eq!(cores("0-2,16\n").collect::<Vec<_>>(), [0, 1, 2, 16]);
}
