//! A small initramfs around the host's static busybox.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;

pub const BUSYBOX: &str = "/bin/busybox";

/// `files` are host files, each with its relative path in the archive.
pub fn build(init: &str, files: &[(PathBuf, String)]) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path();
    for folder in ["bin", "dev", "proc"] {
        fs::create_dir(root.join(folder))?;
    }
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    let files = files.iter().map(|(from, to)| (from.as_path(), to.as_str()));
    for (from, to) in files.chain([(Path::new(BUSYBOX), "bin/busybox")]) {
        fs::create_dir_all(root.join(to).parent().expect("it is below the root"))?;
        fs::copy(from, root.join(to)).with_context(|| format!("cannot copy {}", from.display()))?;
    }
    let pack = format!("{BUSYBOX} find . | {BUSYBOX} cpio -o -H newc -R 0:0");
    Command::new(BUSYBOX)
        .args(["sh", "-c", &pack])
        .current_dir(root)
        .read()
}
