//! A kernel and its modules, however many packages they come in.

use std::path::PathBuf;

use crate::{Apt, AptError, Package};

/// The metapackages of Debian's and of Ubuntu's kernel for virtual machines. Neither needs firmware.
const CLOUD: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];
/// How the names of a kernel's own packages begin. Until Debian 13 the image held everything.
const PARTS: [&str; 3] = ["linux-image-", "linux-binary-", "linux-modules-"];

/// The packages of one kernel.
pub struct KernelPackages(Vec<Package>);

impl Apt {
    /// The current kernel for virtual machines, whose packages' names change with each release.
    pub fn cloud_kernel(&self) -> Result<KernelPackages, AptError> {
        for metapackage in CLOUD {
            if self.offers(metapackage)? {
                return self.kernel(metapackage);
            }
        }
        Err(self.lacks(&CLOUD.join(" or ")))
    }

    /// The kernel that a metapackage stands for.
    pub fn kernel(&self, metapackage: &str) -> Result<KernelPackages, AptError> {
        let parts_of = |name: &str| {
            let mut names = self.dependencies(name)?;
            names.retain(|name| PARTS.iter().any(|part| name.starts_with(part)));
            Ok::<_, AptError>(names)
        };
        let image = parts_of(metapackage)?.into_iter().next();
        let image = image.ok_or_else(|| self.lacks(metapackage))?;
        let mut names = parts_of(&image)?;
        names.push(image);
        let packages = names.iter().map(|name| self.download(name));
        packages.collect::<Result<_, _>>().map(KernelPackages)
    }
}

impl KernelPackages {
    /// The name that the kernel's image is given in /boot, and its contents.
    pub fn image(&self) -> Result<(String, Vec<u8>), AptError> {
        let (path, contents) = self.file("vmlinuz")?;
        // In /boot its name ends with the release. Beside the modules, its folder's name is that.
        let mut names = path.iter().rev().map(|name| name.to_string_lossy());
        let name = match (names.next().unwrap_or_default(), names.next()) {
            (name, Some(release)) if name == "vmlinuz" => format!("vmlinuz-{release}"),
            (name, _) => name.into(),
        };
        Ok((name, contents))
    }

    /// The path and contents of the first regular file whose name starts with `wanted`.
    pub fn file(&self, wanted: &'static str) -> Result<(PathBuf, Vec<u8>), AptError> {
        let results = self.0.iter().map(|package| package.file("", wanted));
        results
            .reduce(Result::or)
            .expect("there is always the image's package")
    }

    /// The path and contents of every regular file.
    pub fn files(&self) -> Result<Vec<(PathBuf, &[u8])>, AptError> {
        let mut files = Vec::new();
        for package in &self.0 {
            files.extend(package.files()?);
        }
        Ok(files)
    }
}
