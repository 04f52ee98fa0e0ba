//! Choosing one of the kernels that are installed on the host.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use reprise_linux::Kernel;

use super::image::{self, MAX_MIB};
use super::modules::Modules;

/// Where each release has a folder. The second is for a host whose /usr is not merged.
const MODULE_FOLDERS: [&str; 2] = ["usr/lib/modules", "lib/modules"];

/// The machine's drivers, where any one of a list will do, and what to say of a kernel with none.
const DRIVERS: [(&[&str], &str); 4] = [
    (
        &["virtio_pci", "virtio_mmio"],
        "CONFIG_VIRTIO_PCI, so a guest can have no network and no root disk",
    ),
    (
        &["virtio_net"],
        "CONFIG_VIRTIO_NET, so a guest can have no network",
    ),
    (
        &["virtio_blk"],
        "CONFIG_VIRTIO_BLK, so a guest can have no root disk",
    ),
    (
        &["ext4"],
        "CONFIG_EXT4_FS, so a guest can have no root disk",
    ),
];
/// Where a 32-bit program's system calls enter the kernel.
const ENTRY_32_BIT: &str = "entry_SYSCALL_compat";
const NO_32_BIT: &str = "CONFIG_IA32_EMULATION, so a guest can run no 32-bit or DECREE program";

/// One of the host's kernels, which is known to unpack.
pub struct Installed {
    pub path: PathBuf,
    pub release: String,
    pub image: Vec<u8>,
    pub modules: Modules,
    /// Each option that it was built without, and what follows from that.
    pub lacks: Vec<&'static str>,
}

/// Where a kernel and its modules are.
struct Candidate {
    path: PathBuf,
    release: String,
    folder: PathBuf,
}

/// The running kernel, or else the newest, but first of all one that lacks nothing. The error is a
/// sentence that says why none will do.
pub fn choose(root: &Path, running: &str) -> Result<Installed, String> {
    let mut lacking = None;
    let mut failures = Vec::new();
    for candidate in candidates(root, running) {
        match candidate.load() {
            Ok(kernel) if kernel.lacks.is_empty() => return Ok(kernel),
            Ok(kernel) => lacking = lacking.or(Some(kernel)),
            Err(why) => failures.push(format!("{}: {why}", candidate.path.display())),
        }
    }
    lacking.ok_or_else(|| match failures.is_empty() {
        true => "None is installed in /usr/lib/modules or /boot".into(),
        false => format!("No installed one can be used: {}", failures.join("; ")),
    })
}

/// In the order of preference. An upgrade may have left a folder without its kernel.
fn candidates(root: &Path, running: &str) -> Vec<Candidate> {
    let listing = MODULE_FOLDERS
        .iter()
        .find_map(|folder| fs::read_dir(root.join(folder)).ok());
    let mut found = Vec::new();
    for entry in listing.into_iter().flatten().flatten() {
        let folder = entry.path();
        let release = entry.file_name().to_string_lossy().into_owned();
        let places = [
            folder.join("vmlinuz"),
            // Fedora's cloud images may have only this unified kernel image.
            folder.join("vmlinuz-virt.efi"),
            root.join(format!("boot/vmlinuz-{release}")),
        ];
        if let Some(path) = places.into_iter().find(|path| path.is_file()) {
            found.push(Candidate {
                path,
                release,
                folder,
            });
        }
    }
    found.sort_by_cached_key(|Candidate { release, .. }| {
        let is_other = release != running;
        (is_other, Reverse(numbers(release)), release.clone())
    });
    found
}

/// The numbers in a release, by which 6.10 is newer than 6.9.
fn numbers(release: &str) -> Vec<u64> {
    let parts = release.split(|letter: char| !letter.is_ascii_digit());
    parts.filter_map(|part| part.parse().ok()).collect()
}

impl Candidate {
    fn load(&self) -> Result<Installed, Box<dyn std::error::Error>> {
        let file = reprise_base::read(&self.path, MAX_MIB)?;
        let image = image::without_wrapper(&file);
        let symbols = Kernel::parse(image)?.symbols();
        let modules = Modules::under(&self.folder)?;

        let mut lacks = Vec::new();
        // Without that list, a driver that is no module may still be built in.
        if let Ok(built_in) = fs::read_to_string(self.folder.join("modules.builtin")) {
            for (drivers, lack) in DRIVERS {
                if !drivers.iter().any(|it| modules.provide(it, &built_in)) {
                    lacks.push(lack);
                }
            }
        }
        if symbols.is_some_and(|symbols| symbols.address(ENTRY_32_BIT).is_none()) {
            lacks.push(NO_32_BIT);
        }
        Ok(Installed {
            path: self.path.clone(),
            release: self.release.clone(),
            image: image.into(),
            modules,
            lacks,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tempfile::TempDir;

    use super::*;

    const ALL_BUILT_IN: &str = "kernel/drivers/virtio/virtio_mmio.ko\n\
        kernel/drivers/net/virtio_net.ko\nkernel/drivers/block/virtio_blk.ko\nkernel/fs/ext4/ext4.ko\n";

    struct Host(TempDir);

    impl Host {
        /// Each release has its drivers built in, and an empty program for a kernel.
        fn with(releases: &[&str]) -> Self {
            let host = Self(TempDir::new().unwrap());
            for release in releases {
                fs::create_dir_all(host.path(release, "")).unwrap();
                fs::write(host.path(release, "modules.builtin"), ALL_BUILT_IN).unwrap();
                let mut link = Command::new("cc");
                link.args("-nostdlib -static -Wl,-e0 -xassembler /dev/null -o".split(' '));
                link.arg(host.path(release, "vmlinuz"));
                assert!(link.status().unwrap().success());
            }
            host
        }

        fn path(&self, release: &str, name: &str) -> PathBuf {
            let modules = self.0.path().join("usr/lib/modules");
            modules.join(release).join(name)
        }

        fn choose(&self, running: &str) -> Result<Installed, String> {
            choose(self.0.path(), running)
        }
    }

    #[test]
    fn the_running_kernel_comes_first_and_then_the_newest() {
        let host = Host::with(&["6.9.12-200.fc40", "6.10.3-200.fc40", "6.10.11-100.fc40"]);
        let chosen = |running| host.choose(running).unwrap().release;
        assert_eq!(chosen("6.9.12-200.fc40"), "6.9.12-200.fc40");
        assert_eq!(chosen("6.8.5-301.fc40"), "6.10.11-100.fc40");

        fs::remove_file(host.path("6.10.11-100.fc40", "vmlinuz")).unwrap();
        assert_eq!(chosen("6.10.11-100.fc40"), "6.10.3-200.fc40");
        fs::write(host.path("6.10.3-200.fc40", "vmlinuz"), "junk").unwrap();
        assert_eq!(chosen("6.10.3-200.fc40"), "6.9.12-200.fc40");
    }

    #[test]
    fn a_kernel_without_a_driver_comes_last() {
        let host = Host::with(&["5.14.0-el9", "6.1.0"]);
        let without_bus = ALL_BUILT_IN.replace("virtio_mmio", "virtio_vdpa");
        fs::write(host.path("5.14.0-el9", "modules.builtin"), without_bus).unwrap();
        assert_eq!(host.choose("5.14.0-el9").unwrap().release, "6.1.0");

        fs::remove_dir_all(host.path("6.1.0", "")).unwrap();
        let lacks = host.choose("5.14.0-el9").unwrap().lacks;
        assert!(matches!(lacks[..], [lack] if lack.starts_with("CONFIG_VIRTIO_PCI")));
    }

    #[test]
    fn each_kernel_that_will_not_do_is_named() {
        let why = Host::with(&[]).choose("1").err().unwrap();
        assert!(why.starts_with("None is installed"), "{why}");

        let host = Host::with(&["1", "2"]);
        fs::write(host.path("1", "vmlinuz"), "junk").unwrap();
        fs::write(host.path("2", "ext4.ko.zst"), "junk").unwrap();
        let why = host.choose("1").err().unwrap();
        assert!(why.contains("1/vmlinuz: it is not an x86-64"), "{why}");
        assert!(why.contains("2/ext4.ko.zst"), "{why}");
    }
}
