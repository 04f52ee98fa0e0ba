//! Recording on real `kvm_intel` and `kvm_amd`, nested in software, and replaying out here.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprise_emulator::{Backend, host};
use reprise_guest::workloads::own_job;
use reprise_kvm::KvmCpu;
use reprise_pc::cpu::Vendor;
use reprise_pc::profile::Profile;
use reprise_recorder::Recorder;
use reprise_replayer::{Replayer, Verdict};
use reprise_schema::{Ending, Engine};
use reprise_store::Store;
use xtask::rig::Rig;

use crate::support::cli::{HOME, REPRISE, User};
use crate::support::library::{self, Order};
use crate::support::{guests, lasting, text};
use crate::{cgc_throw, clock, samples, serving, workloads};

/// What a user does first, a recording that must warn of itself, and a user who may not open KVM.
const AS_A_USER: &str = "
    ./reprise record -v -o run.trace -- sh -c 'head -c 16 /dev/urandom | od -x; date; sleep 1' >run.out 2>run.err
    ./reprise doctor --json >doctor.json
    ./reprise replay portable.pack >portable.out 2>portable.err
    ./reprise record -o long.trace --copy hidden:/hidden -- sh -c '/hidden; sleep 600' 2>long.err &
    until grep -q 'does not replay' long.err || ! kill -0 $!; do sleep 1; done; kill $!; wait
    mkdir -p /etc; echo 'nobody:x:65534:65534::/:/bin/sh' >/etc/passwd; chmod 600 /dev/kvm; chmod 755 / .; chmod 1777 /tmp
    su nobody -c './reprise record --engine kvm -o /tmp/denied.trace true' 2>denied.err; echo $? >>denied.err
";

#[test]
#[ignore = "the other tests here run it inside a rig"]
fn inside() {
    let store = Store::at("store");
    let measured = &host::measurement().profile;
    // QEMU's CPU, which no silicon resembles in this, cannot be chosen by the product.
    let profile = Profile {
        software_faults: measured.vendor == Vendor::Amd,
        return_zeroes_null_selectors: measured.vendor != Vendor::Amd,
        ..measured.clone()
    };
    let new_cpu = Box::new(|| Ok(Box::new(KvmCpu::new(measured.vendor)?) as _));
    let mut recorder = Recorder {
        store: &store,
        engine: Engine::Kvm,
        profile,
        new_cpu,
    };
    let orders: Vec<Order> = serde_json::from_slice(&fs::read("orders.json").unwrap()).unwrap();
    for order in &orders {
        println!(
            "{}: {}",
            order.name,
            order.record(&recorder, Path::new("."))
        );
    }
    // The first release's profiles had no rule for SYSENTER's addresses.
    let rule = std::mem::take(&mut recorder.profile.narrow_sysenter);
    let tiny = orders.into_iter().find(|order| order.name == "tiny-count");
    let without_the_rule = Order {
        name: "tiny-wide".into(),
        ..tiny.unwrap()
    };
    without_the_rule.record(&recorder, Path::new("."));
    recorder.profile.narrow_sysenter = rule;
    cgc_throw::record_bouts(recorder, Path::new("."));
}

/// The rigs share out the workloads, and Bochs is the slower.
fn share(rig: Rig) -> workloads::Share {
    if let Rig::Intel = rig {
        |place| place % 3 == 1
    } else {
        |place| place % 3 != 1
    }
}

/// Records the workloads and more in a rig, from a store with no snapshot. Returns its folder.
fn record_in(rig: Rig, more: &[Order], files: &[&Path], script: &str) -> PathBuf {
    let folder = lasting(&format!("{rig:?}").to_lowercase());
    fs::remove_dir_all(&folder).unwrap();
    let ours = Store::at(&*HOME);
    let theirs = Store::at(folder.join("store"));
    let vectors = own_job(&ours, "30 avx rdtsc").unwrap();
    let orders = [
        workloads::orders(&ours, share(rig)),
        vec![
            serving::order(&ours, 8),
            Order::new("vectors".into(), vectors),
            clock::calibration(&ours),
        ],
        more.into(),
    ]
    .concat();
    for name in [
        "default-kernel",
        "default-kernel-name",
        "default-drivers",
        "busybox",
    ] {
        theirs
            .set_name(
                name,
                theirs
                    .put(&ours.get(ours.name(name).unwrap().unwrap()).unwrap())
                    .unwrap(),
            )
            .unwrap();
    }
    for image in orders.iter().flat_map(Order::images) {
        theirs.put(&ours.get(image).unwrap()).unwrap();
    }
    for file in files {
        fs::copy(file, folder.join(file.file_name().unwrap())).unwrap();
    }
    cgc_throw::stage_bouts(&folder);
    fs::copy(guests::program("hidden"), folder.join("hidden")).unwrap();
    fs::write(
        folder.join("orders.json"),
        serde_json::to_vec(&orders).unwrap(),
    )
    .unwrap();
    for (program, name) in [
        (std::env::current_exe().unwrap(), "tests"),
        (REPRISE.into(), "reprise"),
    ] {
        assert!(
            std::process::Command::new("strip")
                .arg(program)
                .arg("-o")
                .arg(folder.join(name))
                .status()
                .unwrap()
                .success()
        );
    }

    let script = format!(
        "ip link set lo up; export REPRISE_HOME=store; ./tests --ignored rigs::inside --nocapture || exit\n{script}"
    );
    let timeout =
        Duration::from_secs(600) + orders.iter().map(Order::timeout).sum::<Duration>() / 3;
    let output = rig
        .run_with(&folder, &[serving::CURL], &script, timeout)
        .unwrap();
    assert_eq!(output.status, 0, "{}", output.text);
    serving::check(&theirs, &folder);
    clock::check_calibration(&folder);
    let replayer = &mut Replayer::new(&theirs, Backend::Jit);
    let (_, output) = library::verify(replayer, &folder, "vectors").unwrap();
    assert!(output.contains("with AVX"), "{output}");
    cgc_throw::check_bouts(&theirs, &folder);
    folder
}

fn tiny_orders() -> Vec<Order> {
    ["count", "triple", "rdtsc", "idle", "pmc"]
        .map(|job| Order::tiny(&Store::at(&*HOME), job))
        .into()
}

fn check_tiny_guest(folder: &Path, sample: &str) {
    let store = Store::at(folder.join("store"));
    let mut replayer = Replayer::new(&store, Backend::Jit);
    assert!(
        library::verify(&mut replayer, folder, "tiny-count")
            .unwrap()
            .0
            .tally
            .landmarks
            > 0
    );
    samples::bless(&store, folder, "tiny-count", sample);
    library::verify(&mut replayer, folder, "tiny-idle").unwrap();
    let is_amd = sample == "kvm-amd";
    let mut verdict = |name: &str| library::replay(&mut replayer, &folder.join(name)).0.verdict;
    let crashed = verdict("tiny-triple.trace");
    assert!(
        matches!(crashed, Verdict::Verified(Ending::TripleFault)),
        "{crashed:?}"
    );
    match verdict("tiny-pmc.trace") {
        Verdict::Verified(Ending::TripleFault) if !is_amd => {}
        Verdict::Diverged(why) if is_amd && why.to_string().contains("runs `rdpmc`") => {}
        other => panic!("{other:?}"),
    }
    let wide = library::verify(&mut replayer, folder, "tiny-wide");
    assert_eq!(wide.is_err(), is_amd, "{wide:?}");

    let trace = folder.join("tiny-rdtsc.trace");
    User::with_store(store.root())
        .run(&["replay", trace.to_str().unwrap()])
        .expect(3)
        .says("runs `rdtsc`")
        .says("kernel address");
}

/// Records on `emu` what the rig's CPU computes otherwise. Returns what the guest printed.
fn pack_transcendentals(user: &User) -> String {
    let store = Store::at(&*HOME);
    let recorder = Recorder::emulated(&store, host::measurement().profile.clone(), Backend::Jit);
    let job = own_job(&store, "2000 transcendentals").unwrap();
    Order::new("portable".into(), job).record(&recorder, &user.path(""));
    user.run(&["pack", "portable.trace", "-o", "portable.pack"])
        .expect(0);
    fs::read_to_string(user.path("portable.out")).unwrap()
}

#[test]
fn what_kvm_intel_records_replays() {
    let user = User::new();
    let computed = pack_transcendentals(&user);
    let pack = user.path("portable.pack");
    let folder = record_in(Rig::Intel, &tiny_orders(), &[&pack], AS_A_USER);
    let store = Store::at(folder.join("store"));
    let read = |name| text(&fs::read(folder.join(name)).unwrap());
    let misses = workloads::misses(&store, &folder, share(Rig::Intel), true);
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    check_tiny_guest(&folder, "kvm-intel");
    assert_eq!(read("portable.out"), computed, "{}", read("portable.err"));
    assert!(
        read("portable.err").contains("verified"),
        "{}",
        read("portable.err")
    );

    assert!(
        read("run.err").contains("running on the kvm engine"),
        "{}",
        read("run.err")
    );
    assert!(
        read("doctor.json").contains(r#""engine":"kvm""#),
        "{}",
        read("doctor.json")
    );
    assert!(
        read("long.err").contains("this recording does not replay"),
        "{}",
        read("long.err")
    );
    assert!(
        read("denied.err").contains("join its group") && read("denied.err").ends_with("125\n"),
        "{}",
        read("denied.err")
    );
    let user = User::with_store(store.root());
    let trace = folder.join("run.trace");
    let trace = trace.to_str().unwrap();
    assert_eq!(user.run(&["info", "--json", trace]).json()["engine"], "kvm");
    for backend in [&[][..], &["--interpreter"]] {
        assert_eq!(
            user.run(&[&["replay", trace], backend].concat())
                .expect(0)
                .text(),
            read("run.out")
        );
    }
    assert!(
        user.run(&["analyze", trace, "-a", "syscalls"])
            .expect(0)
            .text()
            .contains("clock_nanosleep(")
    );

    // The store that KVM filled serves the emu engine too, on another CPU and with no program to
    // run.
    let mut offline = user.recorder(&[], &["true"]);
    assert!(offline.env("PATH", "").status().unwrap().success());
}

#[test]
fn what_kvm_amd_records_replays() {
    let rdrand = Order::script(
        &Store::at(&*HOME),
        "rdrand",
        "@rdrand ; sleep 3; echo later",
    );
    let rdrand = Order {
        keyframes: Some(Duration::from_secs(1)),
        ..rdrand
    };
    // The other orders boot on KVM. This guest boots on emu, as the first release had it there.
    let ours = Store::at(&*HOME);
    let wide = Profile {
        vendor: Vendor::Amd,
        narrow_sysenter: false,
        ..host::measurement().profile.clone()
    };
    let booted = Recorder::emulated(&ours, wide, Backend::Jit)
        .snapshot(&library::default_guest(&ours), &|_| {});
    let from_emu = Order {
        snapshot: Some(booted.unwrap()),
        ..Order::script(&ours, "from-emu", "date")
    };
    let laps = clock::order(&ours, clock::MILLISECONDS_5);
    let refused = "./reprise record --engine kvm -o refused.trace true 2>refused.err; [ $? = 125 ]";
    let folder = record_in(
        Rig::Amd,
        &[tiny_orders(), vec![rdrand, from_emu, laps]].concat(),
        &[],
        refused,
    );
    let store = Store::at(folder.join("store"));
    let misses = workloads::misses(&store, &folder, share(Rig::Amd), true);
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    check_tiny_guest(&folder, "kvm-amd");
    clock::check_on_kvm(&store, &folder);
    library::verify(
        &mut Replayer::new(&store, Backend::Jit),
        &folder,
        "from-emu",
    )
    .unwrap();
    assert!(text(&fs::read(folder.join("refused.err")).unwrap()).contains("no known rule matches"));

    let user = User::with_store(store.root());
    let trace = folder.join("rdrand.trace");
    user.run(&["replay", trace.to_str().unwrap()])
        .expect(3)
        .says("runs `rdrand")
        .says("resumed at the next keyframe")
        .says("replayed exactly");
    let alert = &user
        .run(&["analyze", "--json", trace.to_str().unwrap()])
        .expect(3)
        .json_lines()[0];
    assert_eq!(
        [&alert["kind"], &alert["severity"], &alert["comm"]],
        ["unrecordable", "alert", "rdrand"]
    );
}
