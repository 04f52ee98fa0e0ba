//! Which of the host's files go where in the guest.
//!
//! Unless the user names a place, a file goes to its real path, with every link resolved. Each
//! other path that it is wanted at becomes an alias: a link straight to the real one. That is right
//! however the two sides link their folders, since the agent skips an alias that already leads to
//! its target.

use std::path::{Path, PathBuf};

use super::item::Item;
use super::paths::{self, PathPair, in_guest};
use super::request::CopySpec;
use crate::GuestError;

/// The items to be copied so far.
pub struct Plan {
    /// In the order of unpacking, so later ones win.
    pub items: Vec<Item>,
    /// The store may lie inside a copied folder, and is never copied into itself.
    store: PathBuf,
}

impl Plan {
    pub fn new(store: &Path) -> Self {
        Self {
            items: Vec::new(),
            store: store.canonicalize().unwrap_or_default(),
        }
    }

    pub fn copy(&mut self, CopySpec { host, guest }: &CopySpec) -> Result<(), GuestError> {
        let Some(guest) = guest else {
            let path = paths::absolute(host).map_err(GuestError::unreadable(host))?;
            return self.mirror(&PathPair::same(&path)).map(drop);
        };
        let real = host.canonicalize().map_err(GuestError::unreadable(host))?;
        // As with cp, a final slash puts a file into that folder.
        let into_folder = guest.as_os_str().as_encoded_bytes().ends_with(b"/") && !real.is_dir();
        let name = host.file_name().filter(|_| into_folder).unwrap_or_default();
        self.add(PathPair {
            host: real,
            guest: paths::join(guest, name.as_ref()),
        })
        .map(drop)
    }

    /// Makes `wanted.host` appear at `wanted.guest`, and returns the real place of it.
    pub fn mirror(&mut self, wanted: &PathPair) -> Result<PathPair, GuestError> {
        let host = wanted
            .host
            .canonicalize()
            .map_err(GuestError::unreadable(&wanted.host))?;
        let carrier = self.items.iter().rposition(|Item { place, .. }| {
            let is_near = in_guest(&wanted.guest).starts_with(in_guest(&place.guest));
            host.starts_with(&place.host) && (place.guest == place.host || is_near)
        });
        let index = carrier.map_or_else(|| self.add(PathPair::same(&host)), Ok)?;
        let item = &mut self.items[index];
        let real = item.place.join(
            host.strip_prefix(&item.place.host)
                .expect("the item holds it"),
        );
        item.wanted.insert(wanted.guest.clone());
        if real.guest != wanted.guest {
            item.aliases
                .insert(wanted.guest.clone(), real.guest.clone());
        }
        Ok(real)
    }

    /// The host's file behind a path in the guest, if the plan puts one there.
    pub fn source_of(&self, guest: &Path) -> Option<PathBuf> {
        let guest = in_guest(guest);
        let beneath =
            |root: &Path, path: &Path| path.strip_prefix(in_guest(root)).ok().map(Path::to_owned);
        self.items.iter().rev().find_map(|item| {
            let aliased = item
                .aliases
                .iter()
                .find_map(|(alias, target)| Some(paths::join(target, &beneath(alias, &guest)?)));
            let rest = beneath(
                &item.place.guest,
                &in_guest(aliased.as_ref().unwrap_or(&guest)),
            )?;
            Some(item.place.join(rest).host).filter(|host| host.exists())
        })
    }

    fn add(&mut self, place: PathPair) -> Result<usize, GuestError> {
        self.items.push(Item::scan(place, &self.store)?);
        Ok(self.items.len() - 1)
    }
}
