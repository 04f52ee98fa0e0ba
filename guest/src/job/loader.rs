//! The folders in which glibc's loader looks for a library.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use super::format::Abi;
use super::paths::{PathPair, in_guest};

/// Where libraries are when the configuration does not say. Those of another ABI are passed over.
const DEFAULTS: [&str; 6] = [
    "/lib64",
    "/usr/lib64",
    "/lib32",
    "/usr/lib32",
    "/lib",
    "/usr/lib",
];
const MAX_INCLUDE_DEPTH: u8 = 8;

/// The host's search path for libraries, and its counterpart in the guest.
pub struct Loader {
    /// The host's configured folders, then the default ones.
    system: Vec<PathBuf>,
    /// For each ABI, a folder that its loader searches unbidden. The guest has no ld.so.cache, so
    /// whatever the host finds through that is linked into this folder.
    homes: [PathBuf; 2],
}

impl Loader {
    pub fn new(configuration: &Path) -> Self {
        let homes = ["/lib/ld-linux.so.2", "/lib64/ld-linux-x86-64.so.2"].map(|loader| {
            fs::canonicalize(loader)
                .ok()
                .and_then(|real| Some(real.parent()?.into()))
                .unwrap_or("/usr/lib".into())
        });
        let mut system = Vec::new();
        read_configuration(configuration, MAX_INCLUDE_DEPTH, &mut system);
        system.extend(homes.iter().cloned().chain(DEFAULTS.map(PathBuf::from)));
        Self { system, homes }
    }

    pub fn system_folders(&self, abi: Abi) -> impl Iterator<Item = PathPair> {
        self.system
            .iter()
            .map(move |folder| self.via_home(folder, abi))
    }

    /// The folders of a list such as RUNPATH, which belongs to the file at `owner`.
    pub fn expand(&self, list: Option<&OsStr>, owner: &PathPair, abi: Abi) -> Vec<PathPair> {
        let expand = |entry: PathBuf| {
            if let Ok(rest) = entry
                .strip_prefix("$ORIGIN")
                .or_else(|_| entry.strip_prefix("${ORIGIN}"))
            {
                let beside = |file: &Path| file.with_file_name(rest);
                PathPair {
                    host: beside(&owner.host),
                    guest: in_guest(&beside(&owner.guest)),
                }
            } else if entry.is_absolute()
                && entry.components().all(|part| part != Component::ParentDir)
            {
                PathPair::same(&entry)
            } else {
                // The guest may lack the folders that this path passes through.
                self.via_home(&entry, abi)
            }
        };
        list.into_iter()
            .flat_map(env::split_paths)
            .map(expand)
            .collect()
    }

    fn via_home(&self, folder: &Path, abi: Abi) -> PathPair {
        PathPair {
            host: folder.into(),
            guest: self.homes[abi as usize].clone(),
        }
    }
}

fn read_configuration(file: &Path, depth: u8, folders: &mut Vec<PathBuf>) {
    for line in fs::read_to_string(file).unwrap_or_default().lines() {
        match *line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
        {
            ["include", ref patterns @ ..] if depth > 0 => {
                let matches =
                    |pattern| glob::glob(&file.with_file_name(pattern).to_string_lossy()).ok();
                for included in patterns.iter().filter_map(matches).flatten().flatten() {
                    read_configuration(&included, depth - 1, folders);
                }
            }
            [folder] if folder.starts_with('/') => folders.push(folder.into()),
            _ => {}
        }
    }
}
