//! A rig's disk. The host fills and reads the file system itself, so that the slow emulated CPU
//! handles only the blocks that the script touches.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::process::Run;

/// 8 GB, sparse. Bochs wants whole cylinders, of 16 heads and 63 sectors.
const SIZE: u64 = 16_000 * 16 * 63 * 512;

pub struct Disk(PathBuf);

impl Disk {
    pub fn make(path: PathBuf, root: &Path) -> Result<Self> {
        File::create(&path)?.set_len(SIZE)?;
        let options =
            "-q -t ext4 -b 4096 -m 0 -O ^has_journal,^metadata_csum,^resize_inode,uninit_bg -d";
        Command::new("/sbin/mke2fs")
            .args(options.split(' '))
            .arg(root)
            .arg(&path)
            .read()?;
        Ok(Self(path))
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.ask(&format!("cat {path}"))?).into())
    }

    /// Updates the host's `dir` with whatever differs on the disk from `original`, its copy as it
    /// went in.
    pub fn bring_back(&self, dir: &Path, original: &Path, scratch: &Path) -> Result<()> {
        fs::create_dir(scratch)?;
        self.ask(&format!(
            r#"rdump "{}" "{}""#,
            dir.display(),
            scratch.display()
        ))?;
        let returned = scratch.join(dir.file_name().unwrap_or_default());
        for entry in WalkDir::new(&returned) {
            let entry = entry?;
            let name = entry.path().strip_prefix(&returned)?;
            if !is_same(entry.path(), &original.join(name)) {
                let to = dir.join(name);
                replace(entry.path(), &to)
                    .with_context(|| format!("cannot write {}", to.display()))?;
            }
        }
        Ok(())
    }

    fn ask(&self, request: &str) -> Result<Vec<u8>> {
        Command::new("/sbin/debugfs")
            .args(["-R", request])
            .arg(&self.0)
            .read()
    }
}

fn is_same(left: &Path, right: &Path) -> bool {
    // debugfs keeps only the permission bits of a mode.
    let describe = |path: &Path| {
        let metadata = path.symlink_metadata().ok()?;
        let contents = metadata.is_file().then(|| fs::read(path).ok());
        Some((
            metadata.file_type(),
            metadata.mode() & 0o777,
            path.read_link().ok(),
            contents,
        ))
    };
    describe(left) == describe(right)
}

fn replace(from: &Path, to: &Path) -> std::io::Result<()> {
    // What was there may be read-only, or running.
    let _ = fs::remove_file(to);
    match from.read_link() {
        Ok(target) => symlink(target, to),
        Err(_) if from.is_dir() => fs::create_dir_all(to),
        Err(_) => fs::copy(from, to).map(drop),
    }
}
