//! Trees that are laid out as other distributions are, from Debian's kernels and programs.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::tree::Tree;
use crate::support::cli::HOME;
use crate::support::kernels::Unpacked;
use crate::support::service::client;

pub const UBUNTU: &str = "6.8.0-52-generic";
pub const FEDORA: &str = "6.12.10-200.fc41.x86_64";
pub const ARCH: &str = "7.2.8-arch1-1";

/// What the names of the machine's drivers, and of all that they depend on, begin with.
const DRIVERS: [&str; 7] = [
    "virtio", "failover", "net_fail", "ext4", "jbd2", "mbcache", "crc",
];

/// Bash is the shell. There is no kernel, apt, busybox, nc or compiler.
pub fn bare() -> Tree {
    let tree = Tree::merged();
    let names = "bash cat date factor head od sleep tr uname";
    let paths = Vec::from_iter(names.split(' ').map(|name| format!("/usr/bin/{name}")));
    tree.add_programs(&Vec::from_iter(paths.iter().map(String::as_str)));
    tree.link("/usr/bin/sh", "bash");
    tree.move_in();
    tree
}

/// The newest kernel is a unified image. An older one is there too, and what is left of a third.
pub fn fedora() -> Tree {
    let tree = bare();
    let kernel = Unpacked::of("6.12");
    let folder = format!("/usr/lib/modules/{FEDORA}");
    add_modules(&tree, &folder, &kernel, "xz");
    wrap(&kernel, &tree.path(&format!("{folder}/vmlinuz-virt.efi")));
    tree.copy(
        kernel.find("modules.builtin"),
        &format!("{folder}/modules.builtin"),
    );

    let older = "/usr/lib/modules/6.9.12-200.fc40.x86_64/vmlinuz";
    tree.copy(Unpacked::of("6.1").image(), older);
    tree.write("/usr/lib/modules/6.13.1-200.fc41.x86_64/modules.dep", "");
    tree
}

/// An upgrade has taken the running kernel away, all but its folder.
pub fn arch() -> Tree {
    let tree = bare();
    let kernel = Unpacked::of("forky");
    let folder = format!("/usr/lib/modules/{ARCH}");
    add_modules(&tree, &folder, &kernel, "zst");
    tree.copy(kernel.image(), &format!("{folder}/vmlinuz"));

    let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let leftover = format!("/usr/lib/modules/{}/modules.dep", running.trim());
    tree.write(&leftover, "");
    tree
}

/// The kernel has no virtio-mmio. The user has installed busybox.
pub fn red_hat() -> Tree {
    let tree = bare();
    let kernel = Unpacked::of("6.1");
    let folder = "/usr/lib/modules/5.14.0-362.el9.x86_64";
    add_modules(&tree, folder, &kernel, "xz");
    fs::remove_file(tree.path(&format!("{folder}/kernel/virtio_mmio.ko.xz"))).unwrap();
    for name in ["vmlinuz", "modules.builtin"] {
        tree.copy(kernel.find(name), &format!("{folder}/{name}"));
    }
    add_busybox(&tree);
    tree
}

/// apt's one source is a folder with Ubuntu's packages. The user cannot read the installed kernel.
pub fn ubuntu() -> Tree {
    let tree = bare();
    tree.add_programs(&[
        "/usr/bin/apt-cache",
        "/usr/bin/apt-get",
        "/usr/bin/dpkg",
        "/usr/bin/dpkg-deb",
        "/usr/lib/apt/methods/copy",
        "/usr/lib/apt/methods/store",
    ]);
    for table in ["/usr/share/dpkg/cputable", "/usr/share/dpkg/tupletable"] {
        tree.copy(table, table);
    }
    tree.write("/etc/apt/apt.conf.d/empty", "");
    tree.write(
        "/etc/apt/sources.list.d/ubuntu.sources",
        "Types: deb\nURIs: copy:/srv/archive\nSuites: ./\nTrusted: yes\n",
    );
    // Ubuntu Pro leaves this, for root alone.
    let tokens = "/etc/apt/auth.conf.d/90ubuntu-advantage.conf";
    tree.write(tokens, "");
    tree.set_mode(tokens, 0);

    let kernel = Unpacked::of("6.1");
    let vmlinuz = format!("/boot/vmlinuz-{UBUNTU}");
    let folder = format!("/lib/modules/{UBUNTU}");
    tree.copy(kernel.image(), &vmlinuz);
    tree.set_mode(&vmlinuz, 0);
    tree.write(&format!("{folder}/modules.dep"), "");

    let image = format!("linux-image-{UBUNTU}");
    let modules = format!("linux-modules-{UBUNTU}");
    let signed_or_not = format!("{image} | linux-image-unsigned-{UBUNTU}");
    let index = [
        package(&tree, "linux-image-virtual", &signed_or_not, |_| {}),
        package(&tree, &image, &format!("kmod, {modules}"), |files| {
            files.copy(kernel.image(), &vmlinuz);
            files.set_mode(&vmlinuz, 0o600);
        }),
        package(&tree, &modules, "wireless-regdb", |files| {
            add_modules(files, &folder, &kernel, "zst");
        }),
        package(&tree, "busybox-static", "", add_busybox),
    ];
    tree.write("/srv/archive/Packages", index.join("\n"));
    tree
}

/// Builds a package into the tree's archive, and returns its paragraph of the index.
fn package(tree: &Tree, name: &str, depends: &str, fill: impl FnOnce(&Tree)) -> String {
    let files = Tree::empty();
    fill(&files);
    let control = format!(
        "Package: {name}\nVersion: 1\nArchitecture: amd64\nMaintainer: none\n\
         Depends: {depends}\nDescription: none\n"
    );
    files.write("/DEBIAN/control", &control);
    let deb = tree.place(&format!("/srv/archive/{name}.deb"));
    let [from, to] = [&files.path("/"), &deb].map(|path| path.display().to_string());
    client("dpkg-deb", &["-Zzstd", "-z1", "--build", &from, &to]);

    let contents = fs::read(deb).unwrap();
    let size = contents.len();
    let hash = hex::encode(Sha256::digest(contents));
    format!("{control}Filename: {name}.deb\nSize: {size}\nSHA256: {hash}\n")
}

fn add_busybox(tree: &Tree) {
    let store = reprise_store::Store::at(&*HOME);
    let id = store.name("busybox").unwrap().unwrap();
    tree.write("/usr/bin/busybox", &*store.get(id).unwrap());
    tree.set_mode("/usr/bin/busybox", 0o755);
}

/// Copies the kernel's drivers, packed as `extension` says.
fn add_modules(tree: &Tree, folder: &str, kernel: &Unpacked, extension: &str) {
    for path in kernel.files() {
        let (_, file) = path.rsplit_once('/').unwrap();
        let Some((name, packing)) = file.split_once(".ko") else {
            continue;
        };
        if !DRIVERS.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        let plain = format!("{folder}/kernel/{name}.ko");
        match packing {
            ".xz" => tree.write(&plain, client("xzcat", &[&path]).stdout),
            _ => tree.copy(&path, &plain),
        }
        let plain = tree.path(&plain).display().to_string();
        match extension {
            "xz" => client("xz", &["-0", "--check=crc32", &plain]),
            _ => client("zstd", &["--rm", &plain]),
        };
    }
}

/// Makes a unified kernel image: a PE file with the bzImage as its section `.linux`.
fn wrap(kernel: &Unpacked, to: &Path) {
    let object = to.with_extension("o").display().to_string();
    let to = to.display().to_string();
    let convert = "-I binary -O elf64-x86-64 --rename-section .data=.linux";
    let image = kernel.image();
    let words = convert.split(' ').chain([&*image, &object]);
    client("objcopy", &Vec::from_iter(words));
    client("ld", &["-mi386pep", "-e0", "-o", &to, &object]);
    fs::remove_file(object).unwrap();
}
