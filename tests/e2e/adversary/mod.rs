//! Recording on the adversarial CPU, which has another vendor's undefined flags than the host.

mod cpu;

use std::cell::Cell;
use std::fs;
use std::rc::Rc;
use std::time::Duration;

use cpu::{Adversary, Chances};
use reprise_emulator::{Backend, host};
use reprise_guest::workloads::SELF_TEST;
use reprise_pc::cpu::Vendor;
use reprise_pc::profile::Profile;
use reprise_pc::profile::flags::FlagRules;
use reprise_pc::profile::float::{FloatRules, InUse};
use reprise_recorder::{Guest, Recorder};
use reprise_replayer::Replayer;
use reprise_schema::Engine;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::HOME;
use crate::support::kernels::{OLDEST_AND_NEWEST, Unpacked};
use crate::support::library::{self, Order};
use crate::{cgc_throw, clock, seek, serving, workloads};

fn foreign_profile() -> Profile {
    let host = &host::measurement().profile;
    let (vendor, flags) = match host.vendor {
        Vendor::Amd => (Vendor::Intel, FlagRules::intel()),
        Vendor::Intel => (Vendor::Amd, FlagRules::amd()),
    };
    assert_ne!(flags, host.flags);
    Profile {
        vendor,
        flags,
        narrow_sysenter: vendor == Vendor::Amd,
        compare_restores_flags: vendor == Vendor::Intel,
        float: FloatRules {
            in_use: InUse::WhenChanged,
            ..host.float.clone()
        },
        ..host.clone()
    }
}

/// A recorder whose CPU is the adversary. The guest is booted first, on an honest one.
fn recorder<'a>(store: &'a Store, guest: &Guest, chances: &Rc<Cell<Chances>>) -> Recorder<'a> {
    let profile = foreign_profile();
    Recorder::emulated(store, profile.clone(), Backend::Jit)
        .snapshot(guest, &|_| {})
        .unwrap();
    adversarial(store, profile, chances)
}

fn adversarial<'a>(
    store: &'a Store,
    profile: Profile,
    chances: &Rc<Cell<Chances>>,
) -> Recorder<'a> {
    let chances = Rc::clone(chances);
    let own = profile.clone();
    let seeds = Cell::new(0);
    let new_cpu = Box::new(move || {
        let seed = seeds.replace(seeds.get() + 1);
        Ok(Box::new(Adversary::new(own.clone(), seed, Rc::clone(&chances))) as _)
    });
    Recorder {
        store,
        engine: Engine::Kvm,
        profile,
        new_cpu,
    }
}

impl Chances {
    #[track_caller]
    fn assert_each_came(self) {
        assert!(self.stray_bits > 0 && self.stale_entries > 0, "{self:?}");
    }
}

#[test]
fn the_shim_holds_on_the_oldest_and_newest_kernels() {
    let store = Store::at(&*HOME);
    for release in OLDEST_AND_NEWEST {
        let folder = TempDir::new().unwrap();
        let kernel = Unpacked::of(release).image();
        let chances = Rc::default();
        let recorder = recorder(&store, &library::guest_with(&store, &kernel), &chances);
        for mut order in workloads::orders(&store, workloads::ALL) {
            order.kernel = Some(kernel.clone());
            order.record(&recorder, folder.path());
        }
        let misses = workloads::misses(&store, folder.path(), workloads::ALL, true);
        assert!(misses.is_empty(), "on {release}: {}", misses.join("\n"));
        chances.get().assert_each_came();
    }
}

#[test]
fn what_the_adversary_records_replays() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let chances = Rc::default();
    let recorder = recorder(&store, &library::default_guest(&store), &chances);
    let orders = workloads::orders(&store, workloads::ALL);
    for order in &orders {
        order.record(&recorder, folder.path());
    }
    for order in &orders[..2] {
        let name = format!("{}-rotated", order.name);
        let rotated = Order {
            name,
            rotation: Some(Duration::from_millis(20)),
            ..order.clone()
        };
        rotated.record(&recorder, folder.path());
        library::verify(
            &mut Replayer::new(&store, Backend::Jit),
            folder.path(),
            &rotated.name,
        )
        .unwrap();
        let parts = fs::read(folder.path().join(format!("{}.trace", rotated.name))).unwrap();
        assert!(
            memchr::memmem::find_iter(&parts, b"\x89REPRISE").count() > 1,
            "{} has one part",
            rotated.name
        );
    }
    workloads::order(&store, "self-test".into(), &SELF_TEST).record(&recorder, folder.path());
    let replayer = &mut Replayer::new(&store, Backend::Jit);
    let (_, output) = library::verify(replayer, folder.path(), "self-test").unwrap();
    for part in [
        "napped",
        "200 OK",
        "stored",
        "signalled",
        "32-bit",
        "with AVX",
        "compared",
    ] {
        assert!(output.contains(part), "{output}");
    }
    serving::order(&store, 3).record(&recorder, folder.path());
    serving::check(&store, folder.path());
    let misses = workloads::misses(&store, folder.path(), workloads::ALL, true);
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    cgc_throw::stage_bouts(folder.path());
    cgc_throw::record_bouts(recorder, folder.path());
    cgc_throw::check_bouts(&store, folder.path());
    println!("{:?}", chances.get());
    chances.get().assert_each_came();

    // Landmarks resolve to the same counts under the interpreter, with the foreign flags.
    let [fast, slow] = [Backend::Jit, Backend::Interpreter].map(|backend| {
        library::verify(
            &mut Replayer::new(&store, backend),
            folder.path(),
            &orders[1].name,
        )
        .unwrap()
        .0
    });
    assert!(fast.tally.landmarks > 0);
    assert_eq!(
        (fast.instructions, fast.tally),
        (slow.instructions, slow.tally)
    );

    // One has alarms and windows, and the other landmarks.
    for order in &orders[..2] {
        seek::check(&store, &folder.path().join(format!("{}.trace", order.name)));
    }
}

#[test]
fn a_guest_that_asks_the_time_gets_it_between_interrupts() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let recorder = recorder(&store, &library::default_guest(&store), &Rc::default());
    clock::order(&store, clock::MILLISECONDS_5).record(&recorder, folder.path());
    clock::check_on_kvm(&store, folder.path());
}

#[test]
fn a_cpu_whose_xsave_fits_no_rule_records_without_avx() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let mut profile = foreign_profile();
    profile.float.in_use = InUse::Unknown;
    let recorder = adversarial(&store, profile.clone(), &Rc::default());
    let guest = Guest {
        cpu: Some(recorder.highest_level()),
        ..library::default_guest(&store)
    };
    let honest = Recorder::emulated(&store, profile, Backend::Jit);
    honest.snapshot(&guest, &|_| {}).unwrap();
    let job = reprise_guest::workloads::own_job(&store, "20 avx rdtsc").unwrap();
    Order::new("avx".into(), job).record(&recorder, folder.path());
    let replayer = &mut Replayer::new(&store, Backend::Jit);
    let (_, output) = library::verify(replayer, folder.path(), "avx").unwrap();
    assert!(
        output.contains("refused") && !output.contains("AVX"),
        "{output}"
    );
}

#[test]
fn a_halt_that_does_not_exit_replays() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let chances = Rc::default();
    let recorder = adversarial(&store, foreign_profile(), &chances);
    Order::tiny(&store, "idle").record(&recorder, folder.path());
    assert!(chances.get().skipped_halts > 0);
    let replayer = &mut Replayer::new(&store, Backend::Jit);
    library::verify(replayer, folder.path(), "tiny-idle").unwrap();
}

#[test]
fn an_amd_cpu_records_from_a_snapshot_with_wide_sysenter_addresses() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    let record_and_verify = |narrow_sysenter| {
        let profile = Profile {
            vendor: Vendor::Amd,
            narrow_sysenter,
            ..host::measurement().profile.clone()
        };
        let recorder = adversarial(&store, profile, &Rc::default());
        Order::tiny(&store, "count").record(&recorder, folder.path());
        let replayer = &mut Replayer::new(&store, Backend::Jit);
        library::verify(replayer, folder.path(), "tiny-count")
    };
    record_and_verify(true).unwrap();
    let without_the_rule = record_and_verify(false).unwrap_err();
    assert!(
        without_the_rule.contains("control registers differ"),
        "{without_the_rule}"
    );
}
