//! A real KVM on a host without hardware virtualization: Debian's kernel, booted in an emulator
//! whose CPU has VT-x or AMD-V.

mod disk;
mod emulator;
pub(crate) mod kernel;
mod root;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::initrd;
use disk::Disk;
use root::Root;
pub(crate) use root::libraries;

/// The file in the script's folder that follows its output.
pub const LOG: &str = "rig.log";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Rig {
    /// `kvm_intel` on Bochs's Broadwell, with 2 GB. Its clocks count instructions, 50 million to
    /// the second, and race through idle time. No signal stops a vCPU there while its IF is clear.
    Intel,
    /// `kvm_amd` on QEMU's software emulation, with 4 GB.
    Amd,
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    /// Standard output and standard error together.
    pub text: String,
}

impl Rig {
    /// Runs a script with busybox's shell, as root, in `dir`, which is also its home.
    ///
    /// `dir` travels in at its real path, with the libraries of its programs. What the script makes
    /// or changes there comes back; what it deletes stays. Running out of time is an error.
    pub fn run(self, dir: &Path, script: &str, timeout: Duration) -> Result<Output> {
        self.run_with(dir, &[] as &[&Path], script, timeout)
    }

    /// Also takes these files and folders of the host along, at their own paths, with their
    /// libraries.
    pub fn run_with(
        self,
        dir: &Path,
        files: &[impl AsRef<Path>],
        script: &str,
        timeout: Duration,
    ) -> Result<Output> {
        let dir = dir
            .canonicalize()
            .with_context(|| format!("cannot find {}", dir.display()))?;
        let kernel = kernel::fetch()?;
        let scratch = tempfile::Builder::new().prefix("reprise-rig-").tempdir()?;
        let at = |name| scratch.path().join(name);

        let log = dir.join(LOG);
        fs::write(&log, "").with_context(|| format!("cannot write {}", log.display()))?;
        symlink(&log, at("output"))?;
        fs::copy(kernel.join("vmlinuz"), at("vmlinuz"))?;
        fs::write(at("initrd"), self.initrd(&kernel)?)?;
        let root = Root::stage(at("root"), &dir, files.iter().map(AsRef::as_ref), script)?;
        let disk = Disk::make(at("disk"), root.path())?;

        let in_time = emulator::run(self, scratch.path(), timeout)?;
        if !in_time {
            bail!(
                "the {self:?} rig ran out of time after {timeout:?}:\n{}",
                tails(&[at("console"), log])
            );
        }
        let Ok(status) = disk.read("/rig/status")?.trim().parse() else {
            bail!(
                "the {self:?} rig stopped early:\n{}",
                tails(&[at("emulator"), at("console"), log])
            );
        };
        disk.bring_back(&dir, &root.inside(&dir), &at("returned"))?;
        Ok(Output {
            status,
            text: String::from_utf8_lossy(&fs::read(log)?).into(),
        })
    }

    /// In the order of loading.
    pub(crate) fn modules(self) -> &'static [&'static str] {
        match self {
            Self::Intel => &[
                "scsi_common.ko",
                "scsi_mod.ko",
                "libata.ko",
                "sd_mod.ko",
                "ata_piix.ko",
                "irqbypass.ko",
                "kvm.ko",
                "kvm-intel.ko",
            ],
            Self::Amd => &["irqbypass.ko", "kvm.ko", "kvm-amd.ko"],
        }
    }

    fn initrd(self, kernel: &Path) -> Result<Vec<u8>> {
        let numbered = |(order, name)| (kernel.join(name), format!("{order:02}-{name}"));
        initrd::build(
            include_str!("init"),
            &self
                .modules()
                .iter()
                .enumerate()
                .map(numbered)
                .collect::<Vec<_>>(),
        )
    }
}

/// The last lines of each log.
fn tails(logs: &[PathBuf]) -> String {
    let tail = |path: &PathBuf| {
        let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let lines: Vec<_> = text.lines().collect();
        let name = path.file_name().unwrap_or_default().display();
        format!(
            "--- {name}\n{}\n",
            lines[lines.len().saturating_sub(30)..].join("\n")
        )
    };
    logs.iter().map(tail).collect()
}
