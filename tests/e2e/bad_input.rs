//! Each mistake and each mishap gets its cause and a remedy.

use std::fs;

use reprise_schema::Trace;
use reprise_store::Store;

use crate::support::cli::User;
use crate::support::guests::{misuse_card, tiny_kernel};
use crate::support::library::default_guest;
use crate::support::project;

fn sample() -> (User, Vec<u8>) {
    (
        User::with_store(&project("traces/store")),
        fs::read(project("traces/emu.trace")).unwrap(),
    )
}

#[test]
fn unreadable_traces() {
    let (user, good) = sample();
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    user.write("empty", "");
    user.write("stub", &good[..40]);
    user.write("newer", [&good[..8], &[2, 0, 2, 0], &good[12..]].concat());
    user.write("corrupt", changed(good.len() - 50, !good[good.len() - 50]));
    user.write("short", &good[..good.len() - 1]);
    for command in ["replay", "info", "analyze"] {
        user.run(&[command, "missing"])
            .expect(2)
            .says("missing: No such file");
        user.run(&[command, "empty"])
            .expect(2)
            .says("not a Reprise trace");
        user.run(&[command, "stub"])
            .expect(2)
            .says("cut off inside its header");
        user.run(&[command, "newer"])
            .expect(2)
            .says("upgrade Reprise");
        user.run(&[command, "corrupt"])
            .expect(2)
            .says("corrupt in the frame at byte");
        let short = user.run(&[command, "short"]).expect(3);
        assert!((short.text() + &short.stderr).contains("truncated"));
    }
}

#[test]
fn missing_and_damaged_images() {
    let (mut user, good) = sample();
    user.write("run.trace", good);
    let snapshot = Trace::open(&user.path("run.trace"))
        .unwrap()
        .header
        .snapshot;
    let mut image = Store::at(&user.home).get(snapshot).unwrap().to_vec();
    user.home = user.path("store");
    user.run(&["replay", "run.trace"])
        .expect(2)
        .says(&format!("{snapshot:.12}"))
        .says("REPRISE_HOME");
    assert!(
        user.run(&["info", "run.trace"])
            .expect(0)
            .text()
            .contains("not in the store")
    );

    let path = Store::at(&user.home).path(snapshot);
    let message = image
        .windows(16)
        .position(|bytes| bytes == b"0123456789abcdef")
        .unwrap();
    image[message..][..16].fill(b'?');
    user.write(path.to_str().unwrap(), &image);
    user.run(&["replay", "run.trace"]).expect(2).says("damaged");
    user.write(path.to_str().unwrap(), &image[..image.len() / 2]);
    user.run(&["replay", "run.trace"]).expect(2).says("damaged");
}

#[test]
fn what_record_is_given() {
    let user = User::new();
    user.write("notes.txt", "no kernel");
    user.record(&["--kernel", "notes.txt"], &["true"])
        .expect(125)
        .says("not an x86-64 kernel");
    user.record(&["--kernel", "/usr/bin/true"], &["true"])
        .expect(125)
        .says("not an x86-64 kernel");
    let store = Store::at(&user.home);
    user.write(
        "half",
        &store.get(default_guest(&store).system.kernel).unwrap()[..1 << 20],
    );
    user.record(&["--kernel", "half"], &["true"])
        .expect(125)
        .says("cut short");
    user.record(&["--kernel", "absent"], &["true"])
        .expect(125)
        .says("absent");
    user.record(&["--copy", "absent"], &["true"])
        .expect(125)
        .says("absent");
    user.record(&["--memory", "16M"], &["true"])
        .expect(125)
        .says("raise --memory");
    user.record(&["--memory", "lots"], &["true"])
        .expect(125)
        .says("such as 256M");
    user.record(
        &["--append", "initcall_blacklist=populate_rootfs"],
        &["true"],
    )
    .expect(125)
    .says("did not boot")
    .says("panicked");
    assert!(!user.path("run.trace").exists());

    user.run(&["record", "-o", "notes.txt", "true"])
        .expect(125)
        .says("--force");
    user.run(&["record", "-o", "absent/run.trace", "true"])
        .expect(125)
        .says("no directory");
    assert_eq!(user.read("notes.txt"), b"no kernel");
}

#[test]
fn kvm_records_or_is_refused_before_any_guest_is_made() {
    let mut user = User::new();
    let Err(why) = reprise_kvm::host::open() else {
        user.run(&["record", "--engine", "kvm", "-o", "run.trace", "true"])
            .expect(0);
        user.run(&["replay", "run.trace"]).expect(0);
        return;
    };
    user.home = user.path("store");
    user.run(&["record", "--engine", "kvm", "-o", "run.trace", "true"])
        .expect(125)
        .says(&why.to_string())
        .says("--engine emu");
    assert!(!user.home.exists() && !user.path("run.trace").exists());
}

#[test]
fn a_panic_leaves_a_trace_that_replays_up_to_it() {
    let user = User::new();
    let recorded = user
        .shell("echo before; sleep 0.1; echo c >/proc/sysrq-trigger")
        .expect(125)
        .says("panicked (sysrq triggered crash)");
    assert_eq!(recorded.text(), "before\n");
    user.replays_as(&recorded);
    user.run(&["replay", "--console", "run.trace"])
        .expect(0)
        .says("Call Trace");
    user.shell("poweroff -f").expect(125).says("powered off");
}

#[test]
fn so_does_a_triple_fault() {
    let user = User::new();
    let recorded = user
        .record(&["--append", "reboot=triple"], &["reboot", "-f"])
        .expect(125)
        .says("triple-faulted");
    user.replays_as(&recorded);
}

#[test]
fn a_kernel_that_cannot_be_shimmed_says_why() {
    let mut user = User::new();
    user.write("initrd", [0; 4]);
    let options = [
        "--kernel",
        &tiny_kernel(),
        "--initrd",
        "initrd",
        "--memory",
        "16M",
    ];
    user.home = user.path("store");
    let recorded = user
        .record(&options, &["count"])
        .expect(0)
        .says("only on the emu engine, because it has no symbol table");
    user.replays_as(&recorded);
}

#[test]
fn hostile_descriptors_end_the_run_and_the_trace_replays() {
    let user = User::new();
    for ring in [0, 1] {
        let script = format!("echo before; {}", misuse_card(ring));
        let recorded = user
            .shell(&script)
            .expect(125)
            .says("its network card was given a chain")
            .says("replays up to");
        assert_eq!(recorded.text(), "before\n");
        user.replays_as(&recorded);
    }
}
