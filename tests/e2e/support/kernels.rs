//! Debian's two cloud kernels, unpacked for `--kernel`.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use reprise_apt::Apt;
use reprise_linux::{Kernel, KernelNotes};

use super::lasting;

pub struct Unpacked {
    pub series: &'static str,
    folder: PathBuf,
}

pub static KERNELS: LazyLock<[Unpacked; 2]> = LazyLock::new(|| {
    let apt = LazyLock::new(|| Apt::update().unwrap());
    [
        ("6.1", "linux-image-cloud-amd64"),
        ("6.12", "linux-image-6.12-cloud-amd64"),
    ]
    .map(|(series, name)| {
        let folder = lasting("kernels").join(series);
        if !folder.exists() {
            let package = apt
                .behind(name)
                .or_else(|_| Apt::update()?.with_security()?.behind(name))
                .unwrap();
            let staged = tempfile::tempdir_in(lasting("kernels")).unwrap();
            for (path, contents) in package.files().unwrap() {
                let path = staged.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, contents).unwrap();
            }
            fs::rename(staged.keep(), &folder).unwrap();
        }
        Unpacked { series, folder }
    })
});

impl Unpacked {
    /// The path of the file whose name begins with `name`, in a folder of the package.
    fn find(&self, folder: &str, name: &str) -> String {
        let mut paths = self
            .folder
            .join(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let found = paths.find(|path| {
            path.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with(name)
        });
        found.unwrap().to_str().unwrap().into()
    }

    pub fn image(&self) -> String {
        self.find("boot", "vmlinuz")
    }

    pub fn driver(&self, folder: &str, name: &str) -> String {
        self.find(
            &format!("{}/kernel/drivers/{folder}", self.find("lib/modules", "")),
            &format!("{name}.ko"),
        )
    }

    pub fn notes(&self) -> KernelNotes {
        KernelNotes::of(&Kernel::parse(&fs::read(self.image()).unwrap()).unwrap())
    }
}
