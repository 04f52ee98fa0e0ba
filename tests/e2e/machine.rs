//! The machine as data: what a model says is what its guest finds, and what a replay builds.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;

use reprise_emulator::{Backend, host};
use reprise_guest::workloads;
use reprise_pc::Model;
use reprise_pc::profile::Profile;
use reprise_recorder::Recorder;
use reprise_replayer::Replayer;
use reprise_schema::{Header, Trace, Writer};
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::{HOME, User};
use crate::support::guests;
use crate::support::kernels::Unpacked;
use crate::support::library::{self, Order};

/// Linux 6.12 and later map memory uncached if no MTRR describes it.
#[test]
fn a_recent_kernel_caches_the_agents_window() {
    let user = User::new();
    let kernel = Unpacked::of("forky").image();
    let script = "mount -t debugfs none /tmp; grep 0x0*100000- /tmp/x86/pat_memtype_list";
    let ran = user.record(&["--kernel", &kernel], &["sh", "-c", script]);
    let mappings = ran.expect(0).text();
    assert!(mappings.ends_with("write-back\n"), "{mappings}");
}

#[test]
fn a_trace_whose_machine_cannot_be_built_is_refused() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let header = Trace::open(&user.path("run.trace")).unwrap().header;
    let mut moved = Model::of_trace(&header).unwrap();
    moved.devices[0].line = 9;
    for (model, cause) in [
        (Vec::new(), "description is malformed: it is missing"),
        (b"{\"pci\":1}".into(), "unknown field `pci`"),
        (moved.to_json(), "differs from that of the trace's snapshot"),
    ] {
        let header = Header {
            model,
            ..header.clone()
        };
        Writer::new(File::create(user.path("odd.trace")).unwrap(), &header).unwrap();
        user.run(&["replay", "odd.trace"]).expect(2).says(cause);
    }
}

#[test]
fn a_program_for_x86_64_v3_runs_unless_the_cpu_is_older() {
    let user = User::new();
    std::fs::write(user.path("workloads"), workloads::PROGRAM).unwrap();
    std::fs::set_permissions(user.path("workloads"), Permissions::from_mode(0o755)).unwrap();
    let script = "/workloads 5 avx rdtsc; grep -wo 'avx2\\|fma\\|rdtscp' /proc/cpuinfo";
    for (flags, level, features) in [
        (&[][..], "x86-64-v3", "rdtscp\nfma\navx2\n"),
        (&["--cpu", "x86-64-v2"], "x86-64-v2", "refused\nrdtscp\n"),
    ] {
        let flags = [flags, &["--copy", "workloads:/workloads"]].concat();
        let output = user.record(&flags, &["sh", "-c", script]).expect(0).text();
        assert!(output.ends_with(features), "{output}");
        assert_eq!(
            output.contains("with AVX"),
            level == "x86-64-v3",
            "{output}"
        );
        assert_eq!(
            user.run(&["info", "--json", "run.trace"]).json()["cpu"],
            level
        );
        assert_eq!(user.run(&["replay", "run.trace"]).expect(0).text(), output);
    }
}

#[test]
fn a_program_that_needs_a_newer_cpu_is_told_so() {
    let user = User::new();
    let program = guests::program("newer");
    let record = |flags, what| user.record(flags, &[&program, what]);
    record(&[], "avx2").expect(0);
    record(&["--cpu=x86-64-v2"], "avx2")
        .expect(132)
        .says("newer ran VPADDB, and the guest's CPU has no AVX2; record with `--cpu x86-64-v3`");
    record(&[], "avx512")
        .expect(132)
        .says("has no AVX512F; use a build");
    record(&[], "trap").expect(132).omits("guest's CPU");
}

#[test]
fn the_last_write_to_a_vector_register_may_be_a_restore() {
    for (what, writer) in [("restore", "fxrstor"), ("signal", "syscall")] {
        let user = User::new();
        user.record(&[], &[&guests::program("newer"), what])
            .expect(132);
        let commands = ["-batch", "-ex=monitor last-write ymm0", "-ex=x/i $pc"];
        let ran = user.run(&[&["debug", "run.trace", "--"], &commands[..]].concat());
        let output = ran.expect(0).text();
        let here = output.lines().find(|line| line.starts_with("=>"));
        assert!(here.is_some_and(|it| it.contains(writer)), "{output}");
    }
}

#[test]
fn the_kernel_chooses_its_own_mitigations() {
    let script = "cat /sys/devices/system/cpu/vulnerabilities/spectre_v2";
    let chosen = User::new()
        .record(&[], &["sh", "-c", script])
        .expect(0)
        .text();
    assert!(chosen.starts_with("Mitigation: Retpolines"), "{chosen}");
}

#[test]
fn a_repeated_compare_that_faults_has_the_flags_that_its_profile_says() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let host = &host::measurement().profile;
    let honest = Recorder::emulated(&store, host.clone(), Backend::Jit);
    let snapshot = honest.snapshot(&library::default_guest(&store), &|_| {});
    let job = workloads::own_job(&store, "0 string-faults").unwrap();
    let order = Order {
        snapshot: Some(snapshot.unwrap()),
        ..Order::new("strings".into(), job)
    };
    for (compare_restores_flags, carry) in [(true, "carry 1\n"), (false, "carry 0\n")] {
        let profile = Profile {
            compare_restores_flags,
            ..host.clone()
        };
        let recorder = Recorder::emulated(&store, profile, Backend::Jit);
        order.record(&recorder, folder.path());
        let replayer = &mut Replayer::new(&store, Backend::Interpreter);
        let (_, output) = library::verify(replayer, folder.path(), "strings").unwrap();
        assert!(output.ends_with(carry), "{output}");
    }
}
