//! The first run on each kind of host, by an ordinary user with an empty home.

mod layouts;
mod tree;

use std::fs;

use layouts::{ARCH, FEDORA, UBUNTU};
use tree::Tree;

use crate::support::cli::Ran;
use crate::support::images::Tar;
use crate::support::service::client;

/// The demo must record, replay the same flag, and find both bugs.
#[track_caller]
fn demo(tree: &Tree) -> Ran {
    let ran = tree.run(&["demo"]).expect(0).says("verified");
    let output = ran.text();
    let is_leak = |line: &&str| line.starts_with("note 3") && line.contains("FLAG{");
    let leaks = Vec::from_iter(output.lines().filter(is_leak));
    assert!(leaks.len() == 2 && leaks[0] == leaks[1], "{output}");
    for cause in ["root cause: notes!show_note", "root cause: notes!greet"] {
        assert!(output.contains(cause), "{output}");
    }
    assert_eq!(output.matches("ALERT").count(), 2, "{output}");
    assert!(!output.contains("UNCHECKED"), "{output}");
    ran
}

/// Records one of the host's programs, with a network card and a root disk.
fn record_with_devices(tree: &Tree) -> Ran {
    tree.write("/srv/root.tar", Tar::new().file("note", "on disk").bytes());
    let options = ["--rootfs", "/srv/root.tar", "--sinkhole"];
    tree.record(&options, &["/usr/bin/cat", "/note"])
}

#[test]
#[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
fn ubuntu_has_its_own_packages_fetched_with_namespaces() {
    let tree = layouts::ubuntu();
    tree.record(&["--kernel", &format!("/boot/vmlinuz-{UBUNTU}")], &["true"])
        .expect(125)
        .says("leave --kernel out");
    demo(&tree)
        .says(&format!("booting vmlinuz-{UBUNTU}"))
        .omits("this host's");
    assert_eq!(record_with_devices(&tree).expect(0).text(), "on disk");
}

#[test]
#[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
fn fedora_lends_its_kernel_and_its_tools_with_namespaces() {
    let tree = layouts::fedora();
    demo(&tree)
        .says(&format!("{FEDORA}/vmlinuz-virt.efi"))
        .says("this host's shell and standard tools")
        .omits("lacks")
        .omits("apt");
    let recorded = record_with_devices(&tree).expect(0).omits("booting");
    assert_eq!(recorded.text(), "on disk");

    // This is none of the standard tools, and the store no longer needs the host's kernel.
    fs::remove_dir_all(tree.path("/usr/lib/modules")).unwrap();
    let recorded = tree.record(&[], &["factor", "91"]).expect(0);
    assert_eq!(recorded.text(), "91: 7 13\n");
    tree.record(&[], &["httpd", "-f"])
        .expect(127)
        .says("no static busybox was found");
    let host = tree.run(&["doctor", "--json"]).expect(0).json();
    assert_eq!(host["kernel"], format!("vmlinuz-{FEDORA}"));
    assert!(host["snapshot"].is_string(), "{host}");
}

#[test]
#[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
fn arch_lends_the_kernel_that_replaced_the_running_one_with_namespaces() {
    let tree = layouts::arch();
    let recorded = record_with_devices(&tree)
        .expect(0)
        .says(&format!("/usr/lib/modules/{ARCH}/vmlinuz"));
    assert_eq!(recorded.text(), "on disk");

    // The disk has no shell, and there is no busybox to stand in.
    let options = ["--rootfs", "/srv/root.tar"];
    let recorded = tree.record(&options, &["sh", "-c", "echo $(</note)"]);
    assert_eq!(recorded.expect(0).text(), "on disk\n");
}

#[test]
#[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
fn a_kernel_without_virtio_mmio_has_its_devices_on_pci_with_namespaces() {
    let tree = layouts::red_hat();
    let recorded = tree
        .record(&[], &["sh", "-c", "readlink /bin/sh"])
        .expect(0)
        .says("storing this host's /usr/bin/busybox");
    assert_eq!(recorded.text(), "/reprise/busybox\n");
    assert_eq!(record_with_devices(&tree).expect(0).text(), "on disk");
}

#[test]
#[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
fn a_host_without_a_kernel_is_told_how_to_get_one_with_namespaces() {
    layouts::bare()
        .run(&["demo"])
        .expect(125)
        .says("cannot run apt-get")
        .says("None is installed in /usr/lib/modules")
        .says("give one with --kernel");
}

#[test]
#[ignore = "it is slow, and needs root and debootstrap"]
fn the_demo_runs_on_each_debootstrapped_debian() {
    for release in ["bookworm", "trixie", "forky"] {
        let tree = Tree::empty();
        let root = tree.path("/").display().to_string();
        // One script serves every release, and an older debootstrap knows it by fewer names.
        let mirror = "http://deb.debian.org/debian";
        let script = "/usr/share/debootstrap/scripts/sid";
        let debootstrap = ["debootstrap", "--variant=minbase"];
        let words = [&["-m"][..], &debootstrap, &[release, &root, mirror, script]];
        client("unshare", &words.concat());
        // The tree's apt reaches the mirror as the real host's does, which may be a dated copy.
        let dump = "dump Acquire::http Acquire::Check-Valid-Until Acquire::Check-Date";
        let settings = client("apt-config", &Vec::from_iter(dump.split(' ')));
        tree.write("/etc/apt/apt.conf.d/90mirror", settings.stdout);
        tree.move_in();

        let ran = demo(&tree).says("-cloud-amd64 once").omits("this host's");
        println!("{release}:\n{}", ran.stderr);
    }
}
