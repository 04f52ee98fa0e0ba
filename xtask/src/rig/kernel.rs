//! Debian's cloud kernel, for the rigs and for QEMU's side of the benchmark.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use reprise_apt::Apt;
use rustix::fs::{FlockOperation, flock};

use super::Rig;
use crate::process::Run;

/// Returns the folder of `vmlinuz` and the rigs' modules, fetching them if this is the first time.
pub fn fetch() -> Result<PathBuf> {
    let target = crate::target();
    let folder = target.join("rig-kernel");
    fs::create_dir_all(&target)?;
    let lock = File::create(folder.with_extension("lock"))?;
    flock(&lock, FlockOperation::LockExclusive)?;
    if folder.exists() {
        return Ok(folder);
    }

    eprintln!("Fetching Debian's cloud kernel into {}", folder.display());
    let package = Apt::update()
        .and_then(|apt| apt.cloud_kernel())
        .context("cannot fetch the rigs' kernel")?;
    let staged = tempfile::tempdir_in(&target)?;
    fs::write(staged.path().join("vmlinuz"), package.image()?.1)?;
    for module in [Rig::Intel, Rig::Amd].into_iter().flat_map(Rig::modules) {
        let path = staged.path().join(module);
        fs::write(&path, package.file(module)?.1)?;
        // Without its signature, BTF and ftrace table, a module loads ten times as fast.
        Command::new("objcopy")
            .args(["-R", ".BTF", "-R", "__mcount_loc"])
            .arg(path)
            .read()?;
    }
    fs::rename(staged.keep(), &folder)?;
    Ok(folder)
}
