//! Paths on the two sides.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::{env, io};

use crate::description::MERGED;

/// Where something is on the host, and where the guest looks for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPair {
    pub host: PathBuf,
    pub guest: PathBuf,
}

impl PathPair {
    pub fn same(path: &Path) -> Self {
        Self {
            host: path.into(),
            guest: path.into(),
        }
    }

    pub fn join(&self, rest: impl AsRef<Path>) -> Self {
        Self {
            host: join(&self.host, rest.as_ref()),
            guest: join(&self.guest, rest.as_ref()),
        }
    }
}

/// Unlike `Path::join`, adds no slash for an empty `rest`.
pub fn join(path: &Path, rest: &Path) -> PathBuf {
    path.components().chain(rest.components()).collect()
}

/// A host path made absolute, following only the links that a `..` comes after.
pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    let mut whole = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        whole.push(part);
        if part == Component::ParentDir {
            whole = whole.canonicalize()?;
        }
    }
    Ok(whole)
}

/// Where an absolute path leads in a guest whose only links are those into /usr.
pub fn in_guest(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = real.pop(),
            Component::Normal(name)
                if real == Path::new("/") && MERGED.iter().any(|merged| name == *merged) =>
            {
                real.extend([Path::new("usr"), name.as_ref()]);
            }
            _ => real.push(part),
        }
    }
    real
}

pub fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn host_search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guests_usr_is_merged() {
        for (path, real) in [
            ("/bin/sh", "/usr/bin/sh"),
            ("/lib/../share", "/usr/share"),
            ("/opt/lib/.", "/opt/lib"),
        ] {
            assert_eq!(in_guest(path.as_ref()), Path::new(real));
        }
    }
}
