//! The root folder that a rig's script sees.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::initrd::BUSYBOX;
use crate::process::Run;

/// With these, libraries are found in the rig just as they are on the host.
const LOADER_FILES: [&str; 3] = ["/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"];

pub struct Root(PathBuf);

impl Root {
    pub fn stage<'a>(
        path: PathBuf,
        dir: &'a Path,
        files: impl Iterator<Item = &'a Path>,
        script: &str,
    ) -> Result<Self> {
        for folder in ["dev", "proc", "rig", "sys", "tmp"] {
            fs::create_dir_all(path.join(folder))?;
        }
        fs::write(path.join("rig/folder"), dir.as_os_str().as_encoded_bytes())?;
        fs::write(path.join("rig/script"), script)?;

        let root = Self(path);
        let mut programs = Vec::new();
        for wanted in files.chain([dir]) {
            let real = root
                .mirror(wanted)
                .with_context(|| format!("cannot take {} along", wanted.display()))?;
            programs.extend(
                WalkDir::new(real)
                    .into_iter()
                    .flatten()
                    .filter(is_elf)
                    .map(|file| file.into_path()),
            );
        }
        let extras = LOADER_FILES
            .into_iter()
            .map(PathBuf::from)
            .filter(|path| path.exists());
        for path in libraries(&programs)?
            .into_iter()
            .chain(extras)
            .chain([BUSYBOX.into()])
        {
            root.mirror(&path)
                .with_context(|| format!("cannot take {} along", path.display()))?;
        }
        Ok(root)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Where a path of the host is staged.
    pub fn inside(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Copies a file or folder with every link on the way to it, and returns its real path.
    fn mirror(&self, path: &Path) -> Result<PathBuf> {
        // This also rules out a loop of links.
        let real = path.canonicalize()?;
        self.mirror_links(&std::path::absolute(path)?)?;
        let staged = self.inside(&real);
        if real.is_dir() || !staged.exists() {
            Command::new("cp")
                .args(["-aTf", "--reflink=auto"])
                .arg(&real)
                .arg(staged)
                .read()?;
        }
        Ok(real)
    }

    fn mirror_links(&self, path: &Path) -> Result<PathBuf> {
        let mut real = PathBuf::new();
        for part in path.components() {
            fs::create_dir_all(self.inside(&real))?;
            if part == Component::ParentDir {
                real.pop();
                continue;
            }
            real.push(part);
            if let Ok(target) = real.read_link() {
                if !self.inside(&real).is_symlink() {
                    symlink(&target, self.inside(&real))?;
                }
                real = self.mirror_links(&real.with_file_name(target))?;
            }
        }
        Ok(real)
    }
}

fn is_elf(file: &walkdir::DirEntry) -> bool {
    let mut magic = [0; 4];
    file.file_type().is_file()
        && File::open(file.path())
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == *b"\x7fELF"
}

/// The programs are the developer's own, so asking `ldd` is safe. It fails on the static ones.
pub(crate) fn libraries(programs: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let listing = Command::new("ldd")
        .args(programs)
        .output()
        .context("cannot run ldd")?
        .stdout;
    let library = |line: &str| {
        let (path, _address) = line
            .strip_prefix('\t')?
            .rsplit("=> ")
            .next()?
            .rsplit_once(" (0x")?;
        path.starts_with('/').then(|| path.into())
    };
    Ok(String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(library)
        .collect())
}
