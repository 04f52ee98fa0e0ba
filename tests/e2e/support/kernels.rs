//! Debian's kernels, unpacked for `--kernel`.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use reprise_apt::{Apt, AptError, KernelPackages};
use reprise_linux::{Kernel, KernelNotes};

use super::lasting;

pub struct Unpacked {
    /// A release of Debian, as in `bullseye` or `forky-generic`, or else `6.1` or `6.12`.
    pub series: String,
    folder: PathBuf,
}

/// The releases of Debian whose kernels get a shorter trial.
pub const OLDEST_AND_NEWEST: [&str; 2] = ["bullseye", "forky"];

/// The kernels that the passes are tested on. Tests that need only one take the first.
pub static KERNELS: LazyLock<Vec<Unpacked>> = LazyLock::new(|| chosen_or(["6.1", "6.12"]));

/// The kernels that REPRISE_KERNELS lists, or else the usual ones.
pub fn chosen_or(usual: [&str; 2]) -> Vec<Unpacked> {
    let names = env::var("REPRISE_KERNELS").unwrap_or(usual.join(","));
    names.split(',').map(Unpacked::of).collect()
}

fn download(series: &str) -> Result<KernelPackages, AptError> {
    const BACKPORT: &str = "linux-image-6.12-cloud-amd64";
    let apt = Apt::update()?;
    match (series, series.strip_suffix("-generic")) {
        ("6.1", _) => apt.cloud_kernel(),
        ("6.12", _) => apt
            .kernel(BACKPORT)
            .or_else(|_| apt.security()?.kernel(BACKPORT)),
        (_, Some(release)) => apt.release(release)?.kernel("linux-image-amd64"),
        (release, None) => apt.release(release)?.cloud_kernel(),
    }
}

impl Unpacked {
    pub fn of(series: &str) -> Self {
        static FETCHING: Mutex<()> = Mutex::new(());
        let _turn = FETCHING.lock();
        let folder = lasting("kernels").join(series);
        if !folder.exists() {
            let staged = tempfile::tempdir_in(lasting("kernels")).unwrap();
            for (path, contents) in download(series).unwrap().files().unwrap() {
                let path = staged.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, contents).unwrap();
            }
            fs::rename(staged.keep(), &folder).unwrap();
        }
        Self {
            series: series.into(),
            folder,
        }
    }

    /// The paths of its files, in the order of their names.
    pub fn files(&self) -> impl Iterator<Item = String> {
        let entries = walkdir::WalkDir::new(&self.folder).sort_by_file_name();
        let paths = entries.into_iter().map(|entry| entry.unwrap().into_path());
        paths.map(|path| path.display().to_string())
    }

    /// The path of the first file whose name begins with `name`.
    pub fn find(&self, name: &str) -> String {
        let is_wanted = |path: &String| path.rsplit('/').next().unwrap().starts_with(name);
        self.files().find(is_wanted).unwrap()
    }

    pub fn image(&self) -> String {
        self.find("vmlinuz")
    }

    pub fn driver(&self, name: &str) -> String {
        self.find(&format!("{name}.ko"))
    }

    pub fn notes(&self) -> KernelNotes {
        KernelNotes::of(&Kernel::parse(&fs::read(self.image()).unwrap()).unwrap())
    }
}
