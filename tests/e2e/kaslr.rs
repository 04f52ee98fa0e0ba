//! The kernel's random address, and the notes by which analysis follows it.

use std::fs;

use reprise_schema::Trace;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::{HOME, User};
use crate::support::lasting;
use crate::support::library::default_guest;

const LINKED_AT: u64 = 0xffff_ffff_8100_0000;

/// A store like the shared one, whose snapshots a test may replace.
fn own_store() -> TempDir {
    let home = TempDir::new_in(lasting("stores")).unwrap();
    for folder in ["names", "images"] {
        fs::create_dir(home.path().join(folder)).unwrap();
        for entry in fs::read_dir(HOME.join(folder)).unwrap().flatten() {
            // Another test's unfinished file may be gone by now.
            let _ = fs::hard_link(
                entry.path(),
                home.path().join(folder).join(entry.file_name()),
            );
        }
    }
    home
}

/// Where the guest says that its text, a module and its vmalloc region are.
fn addresses(user: &User, options: &[&str]) -> Vec<u64> {
    let script = "grep -m1 -w _text /proc/kallsyms | cut -c-16
        cut -c3- /sys/module/virtio_net/sections/.text
        echo 1 >/proc/sys/kernel/kptr_restrict; sort /proc/vmallocinfo | head -1 | cut -c3-18";
    let text = user.record(options, &["sh", "-c", script]).expect(0).text();
    let addresses: Vec<_> = text
        .lines()
        .map(|line| u64::from_str_radix(line, 16).unwrap())
        .collect();
    assert_eq!(addresses.len(), 3, "{text}");
    assert_eq!(
        addresses[0],
        LINKED_AT
            + Trace::open(&user.path("run.trace"))
                .unwrap()
                .header
                .kernel_slide
    );
    addresses
}

fn names_processes(user: &User, trace: &str) -> bool {
    let calls = user
        .run(&["analyze", trace, "-a", "syscalls", "--json"])
        .expect(0)
        .json_lines();
    calls
        .iter()
        .any(|call| call["comm"] == "grep" && call["name"] == "read" && call["result"].is_u64())
}

#[test]
fn each_snapshot_has_its_own_addresses() {
    let home = own_store();
    let user = User::with_store(home.path());
    let store = Store::at(home.path());
    let first = addresses(&user, &[]);
    user.write("old.trace", user.read("run.trace"));

    // The kernel has only some 490 places, so two may well be the same.
    let mut same = vec![true; first.len()];
    for _ in 0..4 {
        if same.contains(&true) {
            let next = addresses(&user, &["--fresh"]);
            assert_eq!(addresses(&user, &[]), next);
            (0..first.len()).for_each(|index| same[index] &= first[index] == next[index]);
        }
    }
    assert!(!same.contains(&true), "{first:x?} {same:?}");
    assert!(names_processes(&user, "run.trace"));

    // The notes that were just cached stand in for the kernel.
    fs::remove_file(store.path(default_guest(&store).system.kernel)).unwrap();
    assert!(names_processes(&user, "old.trace"));
}

#[test]
fn nokaslr_leaves_the_kernel_where_it_was_linked() {
    let user = User::new();
    let [text, _, vmalloc] = addresses(&user, &["--append", "nokaslr"])[..] else {
        unreachable!()
    };
    assert_eq!((text, vmalloc), (LINKED_AT, 0xffff_c900_0000_0000));
    assert!(names_processes(&user, "run.trace"));
}
