//! Adds to a plan what its programs need in order to start: libraries and interpreters.
//!
//! What the host lacks is left out, and the guest then complains just as the host would have.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use reprise_store::Store;

use super::format::{Elf, Format};
use super::glibc;
use super::loader::Loader;
use super::paths::{self, PathPair, in_guest, is_program};
use super::plan::Plan;
use crate::description::Description;
use crate::{GuestError, busybox};

/// What the host and the guest have before anything is copied.
pub struct Environment {
    pub applets: Vec<String>,
    pub host_path: Vec<PathBuf>,
    pub loader: Loader,
}

impl Environment {
    pub fn here(store: &Store) -> Result<Self, GuestError> {
        Ok(Self {
            applets: busybox::stored_applets(store)?,
            host_path: paths::host_search_path(),
            loader: Loader::new("/etc/ld.so.conf".as_ref()),
        })
    }
}

/// Follows programs to their interpreters and libraries, and adds those to a plan.
pub struct Needs<'a> {
    pub plan: Plan,
    around: &'a Environment,
    guest_path: Vec<PathBuf>,
    library_path: Option<OsString>,
    followed: HashSet<PathPair>,
    /// Whether the guest is an image, where the host's interpreters must not hide its own.
    is_image: bool,
}

impl<'a> Needs<'a> {
    /// Completes a plan that holds the user's copies.
    pub fn of(plan: Plan, around: &'a Environment, job: &Description) -> Result<Self, GuestError> {
        let nodes = plan.items.iter().flat_map(|item| &item.nodes);
        let files: Vec<_> = nodes
            .filter(|(_, metadata)| metadata.is_file())
            .map(|(place, _)| place.clone())
            .collect();
        let named: Vec<_> = plan.items.iter().map(|item| item.place.clone()).collect();
        let workdir = Path::new(OsStr::from_bytes(&job.workdir));
        let guest_path = env::split_paths(OsStr::from_bytes(job.search_path()))
            .map(|folder| workdir.join(folder))
            .collect();
        let library_path = job
            .variable("LD_LIBRARY_PATH")
            .map(|list| OsStr::from_bytes(list).into());

        let mut needs = Self {
            plan,
            around,
            guest_path,
            library_path,
            followed: HashSet::new(),
            is_image: job.disk,
        };
        for file in files {
            needs.follow(&file, &[])?;
            if named.contains(&file) {
                needs.follow_env(&file)?;
            }
        }
        Ok(needs)
    }

    /// Brings a program that is meant to be run, with all that it needs.
    pub fn program(&mut self, wanted: &PathPair) -> Result<(), GuestError> {
        let real = self.add_file(wanted)?;
        self.follow_env(&real)
    }

    /// Whether the guest finds this name on its PATH. A copy that does is made ready to run.
    pub fn guest_finds(&mut self, name: &OsStr) -> Result<bool, GuestError> {
        for guest in self
            .guest_path
            .clone()
            .into_iter()
            .map(|folder| without_parents(&folder.join(name)))
        {
            if let Some(host) = self.plan.source_of(&guest).filter(|host| is_program(host)) {
                return self.program(&PathPair { host, guest }).map(|()| true);
            }
            if self.is_applet(&guest) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn host_finds(&self, name: &OsStr) -> Option<PathBuf> {
        let found = self
            .around
            .host_path
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| is_program(path))?;
        paths::absolute(&found).ok()
    }

    /// The copy at this path of the guest, or else the host's file at the same path.
    pub fn locate(&self, guest: &Path) -> Option<PathPair> {
        let host = self.plan.source_of(guest).unwrap_or_else(|| guest.into());
        (guest.is_absolute() && host.is_file()).then(|| PathPair {
            host,
            guest: without_parents(guest),
        })
    }

    fn is_applet(&self, guest: &Path) -> bool {
        let guest = in_guest(guest);
        // Any guest has a shell, its initrd's if not busybox's.
        let name = guest.strip_prefix("/usr/bin").ok().and_then(Path::to_str);
        name.is_some_and(|name| {
            name == "sh" || self.around.applets.iter().any(|applet| applet == name)
        })
    }

    fn add_file(&mut self, wanted: &PathPair) -> Result<PathPair, GuestError> {
        let real = self.plan.mirror(wanted)?;
        self.follow(&real, &[]).map(|()| real)
    }

    /// `inherited` is the RPATH of the objects through which this one is loaded.
    fn follow(&mut self, file: &PathPair, inherited: &[PathPair]) -> Result<(), GuestError> {
        if !self.followed.insert(file.clone()) {
            return Ok(());
        }
        let interpreter =
            match Format::of(&file.host).map_err(GuestError::unreadable(&file.host))? {
                Format::Elf(elf) => {
                    self.libraries(&elf, file, inherited)?;
                    elf.interpreter
                }
                Format::Script(words) if is_program(&file.host) => words
                    .first()
                    .map(PathBuf::from)
                    .filter(|path| !self.is_applet(path)),
                _ => None,
            };
        interpreter
            .and_then(|path| self.locate(&path))
            .map_or(Ok(()), |place| self.add_file(&place).map(drop))
    }

    /// Serves `#!/usr/bin/env NAME`. It changes what NAME means in the guest, so it is done only
    /// for scripts that the user named, and not for all that lie in some folder.
    fn follow_env(&mut self, file: &PathPair) -> Result<(), GuestError> {
        let Ok(Format::Script(words)) = Format::of(&file.host) else {
            return Ok(());
        };
        let is_name = |word: &&OsString| {
            word.to_str()
                .is_some_and(|word| !word.starts_with('-') && !word.contains('='))
        };
        let (Some(env), Some(name)) = (words.first(), words.iter().skip(1).find(is_name)) else {
            return Ok(());
        };
        // Marking the name ends the circle of a script that is its own interpreter.
        let is_wanted = !self.is_image && Path::new(env).ends_with("env") && is_program(&file.host);
        if !is_wanted
            || !self.followed.insert(PathPair::same(name.as_ref()))
            || self.guest_finds(name)?
        {
            return Ok(());
        }
        let Some(host) = self.host_finds(name) else {
            return Ok(());
        };
        let is_listed = self
            .guest_path
            .iter()
            .any(|folder| folder.join(name) == host);
        let guest = if is_listed {
            host.clone()
        } else {
            Path::new("/usr/local/bin").join(name)
        };
        self.program(&PathPair { host, guest })
    }

    fn libraries(
        &mut self,
        elf: &Elf,
        file: &PathPair,
        inherited: &[PathPair],
    ) -> Result<(), GuestError> {
        let loader = &self.around.loader;
        let expand =
            |list: Option<&OsString>| loader.expand(list.map(OsString::as_os_str), file, elf.abi);
        // RUNPATH overrides RPATH, comes later, and is not handed down.
        let rpath = [
            &expand(elf.rpath.as_ref().filter(|_| elf.runpath.is_none())),
            inherited,
        ]
        .concat();
        let mut folders = if elf.runpath.is_none() {
            rpath.clone()
        } else {
            Vec::new()
        };
        folders.extend(expand(self.library_path.as_ref()));
        folders.extend(expand(elf.runpath.as_ref()));
        folders.extend(loader.system_folders(elf.abi));

        let fits = |place: &PathPair| {
            place.host.is_file()
                && matches!(Format::of(&place.host), Ok(Format::Elf(found)) if found.abi == elf.abi)
        };
        let loaded_later = match elf.needed.iter().any(|name| name == glibc::LIBC) {
            true => glibc::libraries(
                elf,
                self.plan.source_of(glibc::NSSWITCH.as_ref()).as_deref(),
            ),
            false => Vec::new(),
        };
        for name in elf.needed.iter().chain(&loaded_later) {
            let candidate = |folder: &PathPair| {
                let PathPair { host, guest } = folder.join(name);
                PathPair {
                    host: self.plan.source_of(&guest).unwrap_or(host),
                    guest: without_parents(&guest),
                }
            };
            if let Some(library) = folders
                .iter()
                .map(candidate)
                .find(fits)
                .or_else(|| self.locate(name.as_ref()))
            {
                let real = self.plan.mirror(&library)?;
                // Unlike a program's, a library's $ORIGIN is where it was found, links and all.
                self.follow(&library, &rpath)?;
                if name == glibc::LIBC && glibc::converts_charsets(elf) {
                    self.add_charsets(&real)?;
                }
            }
        }
        Ok(())
    }

    /// Adds glibc's converters of character sets, which need nothing but the C library and each
    /// other.
    fn add_charsets(&mut self, libc: &PathPair) -> Result<(), GuestError> {
        let folder = libc.host.with_file_name(glibc::CHARSETS);
        if folder.is_dir() {
            self.plan.mirror(&PathPair::same(&folder)).map(drop)
        } else {
            Ok(())
        }
    }
}

/// An archive cannot name a path with `..` in it.
fn without_parents(guest: &Path) -> PathBuf {
    if guest.iter().any(|part| part == "..") {
        in_guest(guest)
    } else {
        guest.into()
    }
}
