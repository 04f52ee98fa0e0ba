//! Root file systems of Debian's own packages, for the slow tests and the benchmark. They need root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::Run;

/// A tar of Debian with these packages. It is built once for each name.
pub fn archive(name: &str, packages: &str) -> Result<PathBuf> {
    let folder = crate::target().join("debian");
    let path = folder.join(format!("{name}.tar"));
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(&folder)?;
    // Its apt reaches the mirror as the host's does, which may be a dated copy.
    let dump = "dump Acquire::http Acquire::Check-Valid-Until Acquire::Check-Date";
    let settings = path.with_extension("conf");
    fs::write(
        &settings,
        Command::new("apt-config").args(dump.split(' ')).read()?,
    )?;
    let partial = path.with_extension("partial.tar");
    Command::new("mmdebstrap")
        .arg("--variant=essential")
        .arg(format!("--aptopt={}", settings.display()))
        .arg("--dpkgopt=path-exclude=/usr/share/doc/*")
        .arg("--dpkgopt=path-exclude=/usr/share/locale/*")
        .arg("--dpkgopt=path-exclude=/usr/share/man/*.gz")
        .arg(format!("--include={packages}"))
        .arg("bookworm")
        .arg(&partial)
        .arg("deb http://deb.debian.org/debian bookworm main")
        .read()?;
    fs::rename(partial, &path)?;
    Ok(path)
}

/// Large programs and the scripts in `xtask/bench/programs`, to run on the host and in a guest.
pub struct Programs {
    archive: PathBuf,
    scripts: PathBuf,
    root: PathBuf,
}

impl Programs {
    const PACKAGES: &str = "python3-numpy,libopenblas0-pthread,openssl,ffmpeg,default-jdk-headless,\
                            nodejs,gcc,postgresql,sqlite3,xz-utils";

    /// Unpacks them in a new folder of `parent`.
    pub fn unpack(parent: &Path) -> Result<Self> {
        let programs = Self {
            archive: archive("programs", Self::PACKAGES)?,
            scripts: crate::workspace().join("xtask/bench/programs"),
            root: parent.join("root"),
        };
        fs::create_dir(&programs.root)?;
        Command::new("tar")
            .arg("-xf")
            .arg(&programs.archive)
            .current_dir(&programs.root)
            .run()?;
        Command::new("cp")
            .arg("-r")
            .args([&programs.scripts, &programs.root])
            .run()?;
        Ok(programs)
    }

    /// Runs these workloads on one of the host's cores, and with no more than x86-64-v3 has.
    pub fn on_host(&self, workloads: &[&str]) -> Command {
        let mut command = Command::new("taskset");
        command
            .args(["-c", &rustix::thread::sched_getcpu().to_string()])
            .args(["unshare", "--mount-proc", "--root"])
            .arg(&self.root)
            .arg("/programs/run")
            .args(workloads)
            .env_clear()
            .env("PATH", "/usr/bin:/usr/sbin")
            .env("OPENBLAS_CORETYPE", "Haswell")
            .env("JVM_FLAGS", "-XX:UseAVX=2");
        command
    }

    /// The last arguments of `reprise record`, to run these workloads in a guest.
    pub fn in_guest(&self, workloads: &[&str]) -> Vec<String> {
        let files = [
            format!("--rootfs={}", self.archive.display()),
            format!("--copy={}:/programs", self.scripts.display()),
        ];
        let rest = [&["--memory=1G", "--", "/programs/run"], workloads].concat();
        files
            .into_iter()
            .chain(rest.into_iter().map(String::from))
            .collect()
    }
}
