//! The kernel modules that the machine's network card and disk need.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};
use reprise_linux::shim;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::image::release;
use crate::GuestError;
use crate::description::Module;

/// ext4 asks for its checksum by name, so it does not list that among what it depends on.
const WANTED: [&str; 6] = [
    "virtio_pci",
    "virtio_mmio",
    "virtio_net",
    "virtio_blk",
    "crc32c_generic",
    "ext4",
];
const MAX_UNPACKED: u64 = 256 << 20;

/// Unpacked but not yet patched, each by name and after those that it depends on. Whatever a kernel
/// lacks is left out, as it may be built in.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Modules(Vec<(String, Vec<u8>)>);

impl Modules {
    /// Finds the modules of the kernel in `image`, in the tree that it was unpacked in or else in
    /// the host's.
    pub fn near(path: &Path, image: &[u8]) -> Result<Self, GuestError> {
        let Some(release) = release(image) else {
            return Ok(Self::default());
        };
        let real = path.canonicalize().unwrap_or_default();
        // The first is for a kernel that lies among its modules.
        let folder = ["..", "../lib/modules", "../usr/lib/modules", "/lib/modules"]
            .map(|modules| real.parent().unwrap_or(&real).join(modules).join(release))
            .into_iter()
            .find(|folder| folder.is_dir());
        folder.map_or(Ok(Self::default()), |folder| Self::under(&folder))
    }

    /// Takes them from one kernel's folder of modules.
    pub fn under(folder: &Path) -> Result<Self, GuestError> {
        let files = WalkDir::new(folder).sort_by_file_name().into_iter();
        let paths = files.flatten().map(walkdir::DirEntry::into_path);
        Self::choose(paths, |path| fs::read(path))
    }

    pub fn choose(
        files: impl Iterator<Item = PathBuf>,
        read: impl Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Self, GuestError> {
        let mut left: HashMap<_, _> = files
            .filter_map(|path| Some((module_name(&path)?, path)))
            .collect();
        let mut list = Vec::new();
        WANTED
            .iter()
            .try_for_each(|name| add(name, &mut left, &read, &mut list))?;
        Ok(Self(list))
    }

    /// Whether the driver is one of these, or is listed in `built_in`, the text of modules.builtin.
    pub fn provide(&self, driver: &str, built_in: &str) -> bool {
        let mut built_in = built_in.lines().filter_map(|it| module_name(it.as_ref()));
        self.0.iter().any(|(name, _)| name == driver) || built_in.any(|name| name == driver)
    }

    /// The list as the agent loads it.
    pub fn for_agent(&self) -> Vec<u8> {
        let patched: Vec<_> = self
            .0
            .iter()
            .map(|(_, image)| shim::patch_module(image))
            .collect();
        let modules = self
            .0
            .iter()
            .zip(&patched)
            .map(|((name, image), patched)| Module {
                // Without this, each frame that is sent would cost an interrupt.
                parameters: if name == "virtio_net" {
                    "napi_tx=0"
                } else {
                    ""
                },
                image: patched.as_ref().unwrap_or(image),
            });
        crate::encode(&modules.collect::<Vec<_>>())
    }
}

fn add(
    name: &str,
    left: &mut HashMap<String, PathBuf>,
    read: &impl Fn(&Path) -> io::Result<Vec<u8>>,
    list: &mut Vec<(String, Vec<u8>)>,
) -> Result<(), GuestError> {
    let Some(path) = left.remove(&name.replace('-', "_")) else {
        return Ok(());
    };
    let damaged = |cause| GuestError::Module {
        path: path.clone(),
        cause,
    };
    let image = read(&path)
        .and_then(|file| unpack(&path, &file))
        .map_err(damaged)?;
    let depends =
        depends(&image).ok_or_else(|| damaged(io::Error::other("it is not a kernel module")))?;
    depends
        .split(',')
        .try_for_each(|needed| add(needed, left, read, list))?;
    list.push((name.into(), image));
    Ok(())
}

fn module_name(path: &Path) -> Option<String> {
    let (name, packing) = path.file_name()?.to_str()?.split_once(".ko")?;
    ["", ".gz", ".xz", ".zst"]
        .contains(&packing)
        .then(|| name.replace('-', "_"))
}

fn unpack(path: &Path, file: &[u8]) -> io::Result<Vec<u8>> {
    let decoder: Box<dyn Read> = match path.extension().unwrap_or_default().as_encoded_bytes() {
        b"gz" => Box::new(flate2::bufread::GzDecoder::new(file)),
        b"xz" => Box::new(lzma_rust2::XzReader::new(file, false)),
        b"zst" => Box::new(zstd::Decoder::with_buffer(file)?),
        _ => Box::new(file),
    };
    let mut image = Vec::new();
    decoder
        .take(MAX_UNPACKED)
        .read_to_end(&mut image)
        .map(|_| image)
}

fn depends(image: &[u8]) -> Option<&str> {
    let info = object::File::parse(image)
        .ok()?
        .section_by_name(".modinfo")?
        .data()
        .ok()?;
    str::from_utf8(
        info.split(|&byte| byte == 0)
            .find_map(|field| field.strip_prefix(b"depends="))?,
    )
    .ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;

    use super::*;

    fn module(depends: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let source =
            format!(".section .modinfo\n.asciz \"license=x\"\n.asciz \"depends={depends}\"\n");
        fs::write(folder.path().join("m.s"), source).unwrap();
        assert!(
            Command::new("cc")
                .args(["-c", "m.s"])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        fs::read(folder.path().join("m.o")).unwrap()
    }

    #[test]
    fn modules_are_found_beside_their_kernel_and_follow_what_they_depend_on() {
        let root = tempfile::tempdir().unwrap();
        let kernel = root.path().join("boot/vmlinux");
        let tree = root.path().join("usr/lib/modules/9.9-x/kernel");
        let image = [&[0; 0x300][..], b"Linux version 9.9-x (me)\0"].concat();
        fs::create_dir_all(kernel.parent().unwrap())
            .and(fs::create_dir_all(&tree))
            .unwrap();
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(&module("ring-core,built_in")).unwrap();
        fs::write(&kernel, &image).unwrap();
        fs::write(tree.join("virtio_net.ko.gz"), packed.finish().unwrap()).unwrap();
        fs::write(tree.join("ring-core.ko"), module("virtio_net")).unwrap();
        fs::write(tree.join("virtio_blk.ko"), module("ring-core")).unwrap();
        fs::write(tree.join("unwanted.ko"), "junk").unwrap();

        let names: Vec<_> = Modules::near(&kernel, &image)
            .unwrap()
            .0
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        assert_eq!(names, ["ring-core", "virtio_net", "virtio_blk"]);

        fs::write(tree.join("ext4.ko.xz"), "junk").unwrap();
        assert!(
            Modules::near(&kernel, &image)
                .unwrap_err()
                .to_string()
                .contains("ext4.ko.xz")
        );
    }
}
