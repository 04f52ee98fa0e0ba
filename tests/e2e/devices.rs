//! The board's devices, under the stock kernel's own drivers.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

use reprise_emulator::{Backend, host};
use reprise_guest::{Job, Request};
use reprise_net::{Config, Network};
use reprise_recorder::{Guest, Recorder, Run, SaveOptions, Streams, World};
use reprise_schema::{Disk, NamedImage};
use reprise_store::Store;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::cli::{HOME, User};
use crate::support::kernels::Unpacked;
use crate::support::library;

/// Shows where the card and the disk are, and uses the card.
const USE_DEVICES: &str = "
    for it in net/eth0 block/vda; do realpath /sys/class/$it/device/.. | cut -d/ -f4; done
    wget -qO- http://example.com >/dev/null && grep virtio0 /proc/interrupts";

#[test]
fn virtio_devices_are_on_pci_with_or_without_msi_x() {
    let user = User::new();
    for (append, interrupts) in [(&[][..], "MSI"), (&["--append", "pci=nomsi"], "IO-APIC")] {
        let flags = [&["--sinkhole"], append].concat();
        let output = user
            .record(&flags, &["sh", "-c", USE_DEVICES])
            .expect(0)
            .text();
        assert!(output.starts_with("pci0000:00\npci0000:00\n"), "{output}");
        assert!(output.contains(interrupts), "{output}");
        assert_eq!(user.run(&["replay", "run.trace"]).expect(0).text(), output);
    }
}

#[test]
fn a_kernel_without_virtio_pci_gets_virtio_mmio() {
    let user = User::new();
    // The default kernel would be known, and given the modules that the store has.
    let kernel = Unpacked::of("bullseye");
    let image = kernel.image();
    let (_, release) = image.rsplit_once("vmlinuz-").unwrap();
    let modules = user.path(&format!("lib/modules/{release}"));
    fs::create_dir_all(&modules).unwrap();
    fs::create_dir(user.path("boot")).unwrap();
    fs::copy(&image, user.path("boot/vmlinuz")).unwrap();
    for name in [
        "virtio",
        "virtio_ring",
        "virtio_mmio",
        "virtio_blk",
        "virtio_net",
        "failover",
        "net_failover",
    ] {
        fs::copy(kernel.driver(name), modules.join(format!("{name}.ko"))).unwrap();
    }
    let flags = ["--kernel", "boot/vmlinuz", "--sinkhole"];
    let output = user
        .record(&flags, &["sh", "-c", USE_DEVICES])
        .expect(0)
        .text();
    assert!(output.starts_with("platform\nplatform\n"), "{output}");
}

/// Records on a kernel that has every driver, with these modules copied to the root.
fn with_drivers(names: &[&str]) -> Vec<String> {
    let kernel = Unpacked::of("6.1");
    let copy = |name: &&str| format!("--copy={}:/{name}.ko", kernel.driver(name));
    let kernel_flag = format!("--kernel={}", kernel.image());
    names.iter().map(copy).chain([kernel_flag]).collect()
}

fn strings(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

#[test]
fn the_real_time_clock_has_the_time_and_can_be_set() {
    let user = User::new();
    let script = "rtc() { cat /sys/class/rtc/rtc0/since_epoch; }; echo $(($(date +%s) - $(rtc)))
        date -s @951782400 >/dev/null; hwclock -uw; date -s @0 >/dev/null; sleep 1.1; rtc";
    let output = user
        .record(&strings(&with_drivers(&[])), &["sh", "-c", script])
        .expect(0)
        .text();
    let numbers = Vec::from_iter(output.lines().map(|line| line.parse::<i64>().unwrap()));
    assert!(numbers[0].abs() < 30, "{output}");
    assert!((951_782_401..951_782_460).contains(&numbers[1]), "{output}");
    assert_eq!(user.run(&["replay", "run.trace"]).expect(0).text(), output);
}

#[test]
fn a_panic_ends_a_run_whose_kernel_would_not_reboot() {
    let user = User::new();
    let script = "insmod /pvpanic.ko; insmod /pvpanic-mmio.ko
        echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger";
    let flags = with_drivers(&["pvpanic", "pvpanic-mmio"]);
    user.record(&strings(&flags), &["sh", "-c", script])
        .expect(125)
        .says("kernel panicked (sysrq triggered crash)");
    assert_eq!(
        user.run(&["info", "--json", "run.trace"]).json()["ending"],
        "panicked"
    );
    user.run(&["replay", "run.trace"]).expect(0);
}

#[test]
fn sigpwr_presses_the_power_button() {
    const KEY_POWER: &str = "116";
    let user = User::new();
    let script = "insmod /evdev.ko; insmod /button.ko; exec 3</dev/input/event0; echo ready
        head -c 24 <&3 | od -An -j18 -N2 -tu2";
    let flags = with_drivers(&["evdev", "button"]);
    let mut command = user.recorder(&strings(&flags), &["sh", "-c", script]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let mut output = String::new();
    stdout.read_line(&mut output).unwrap();
    kill_process(Pid::from_child(&child), Signal::POWER).unwrap();
    stdout.read_to_string(&mut output).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(
        Vec::from_iter(output.split_whitespace()),
        ["ready", KEY_POWER]
    );
    assert_eq!(user.run(&["replay", "run.trace"]).expect(0).text(), output);
}

/// Each disk begins with its number, and all but the first are written to. Only the second card leads
/// anywhere.
const USE_SEVERAL: &str = "
    cd /sys/bus/virtio/drivers/virtio_blk; names=$(echo virtio*)
    for it in $names; do echo $it >unbind; done; for it in $names; do echo $it >bind; done
    for it in b c; do echo $it | dd of=/dev/vd$it seek=1 conv=fsync 2>/dev/null; done
    dd if=/dev/zero of=/dev/vdb bs=1k count=9 seek=1 conv=fsync 2>/dev/null || echo full
    echo 3 >/proc/sys/vm/drop_caches; head -qc 513 /dev/vd? | tr -d '\\0'; echo
    cat /sys/block/vd?/size
    ip link set eth0 down; ip addr flush eth0
    ip link set eth1 address $(cat /sys/class/net/eth0/address) up
    ip addr add 10.0.2.15/24 dev eth1; ip route add default via 10.0.2.2
    wget -qO- http://192.0.2.1 && echo answered";

#[test]
fn a_guest_can_have_several_disks_and_cards() {
    let user = User::new();
    let store = Store::at(&*HOME);
    let recorder = Recorder::emulated(&store, host::measurement().profile.clone(), Backend::Jit);
    let guest = Guest {
        cards: 2,
        disks: 3,
        ..library::default_guest(&store)
    };
    let disks = [(b"0", 4608), (b"1", 8192), (b"2", 1 << 20)].map(|(contents, size)| Disk {
        image: NamedImage {
            name: "numbered".into(),
            hash: store.put(contents).unwrap(),
        },
        size,
    });
    let request = Request::new(["sh", "-c", USE_SEVERAL].map(Into::into).into());
    let run = Run {
        snapshot: recorder.snapshot(&guest, &|_| {}).unwrap(),
        disks: disks.into(),
        job: Job::assemble(&store, &request).unwrap(),
        timeout: Some(Duration::from_secs(120)),
        kernel: guest.kernel(),
        command: Vec::new(),
        metadata: Vec::new(),
    };
    let sinkhole = Config {
        sinkhole: true,
        ..Config::default()
    };
    let world = World::offline(Streams::silent()).unwrap();
    let world = &mut world.and_network(Network::open(&sinkhole).unwrap());
    let create = &mut |_| File::create(user.path("run.trace"));
    recorder
        .record(run, world, SaveOptions::default(), create)
        .unwrap();

    user.run(&["pack", "run.trace", "-o", "run.pack"]).expect(0);
    for trace in ["run.trace", "run.pack"] {
        let output = user.run(&["replay", trace]).expect(0).text();
        assert_eq!(output, "full\n01b2c\n9\n16\n2048\nanswered\n");
    }

    let crowded = Guest { disks: 30, ..guest };
    let refusal = recorder.snapshot(&crowded, &|_| {}).unwrap_err();
    assert!(refusal.to_string().contains("31 disks and network cards"));
}
