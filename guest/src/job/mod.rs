//! A command, and the files that go into the guest with it.

mod format;
mod item;
mod loader;
mod needs;
mod paths;
mod plan;
mod request;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use reprise_schema::ImageId;
use reprise_store::Store;

use crate::description::{Bytes, Description, Fallback};
use crate::{GuestError, busybox};
use loader::Loader;
use needs::{Needs, Surroundings};
use paths::{Place, in_guest};
use plan::Plan;
pub use request::{CopySpec, Request};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// What the agent reads first. Every trace stores it.
    pub description: Vec<u8>,
    /// The tar archives that the agent asks for by index, each with its path in the guest.
    pub archives: Vec<(String, ImageId)>,
}

impl Job {
    /// Finds what the request needs on this host, and stores it. Resolve the [`System`](crate::System)
    /// first, since its busybox decides what the guest has already.
    pub fn assemble(store: &Store, request: &Request) -> Result<Self, GuestError> {
        let around = Surroundings {
            applets: busybox::stored_applets(store)?,
            host_path: paths::host_search_path(),
            loader: Loader::new("/etc/ld.so.conf".as_ref()),
        };
        Self::assemble_in(&around, store, request)
    }

    fn assemble_in(around: &Surroundings, store: &Store, request: &Request) -> Result<Self, GuestError> {
        let name = request.command.first().ok_or(GuestError::NoCommand)?;
        let workdir = paths::absolute(&request.workdir)
            .map_err(|_| GuestError::BadGuestPath(request.workdir.clone()))?;
        let mut job = Description {
            command: request.command.iter().map(bytes).collect(),
            env: request.env.iter().map(|(name, value)| (bytes(name), bytes(value))).collect(),
            user: request.user.clone(),
            workdir: bytes(&workdir),
            terminal: request.terminal,
            ..Description::default()
        };

        let mut plan = Plan::new(store.root());
        request.copies.iter().try_for_each(|copy| plan.copy(copy))?;
        let mut needs = Needs::of(plan, around, &job)?;

        let count = |needs: &Needs| needs.plan.items.len() as u32;
        let mut from_host = None;
        if name.as_encoded_bytes().contains(&b'/') {
            job.program = bring_path(&mut needs, name.as_ref(), &workdir)?.map(bytes);
        } else if !needs.guest_finds(name)? {
            from_host = needs.host_finds(name);
        }
        job.archives = count(&needs);
        if let Some(program) = from_host {
            needs.program(&Place::same(&program))?;
            job.fallback = Some(Fallback { program: bytes(program), archives: count(&needs) });
        }

        let archives = needs.plan.items.iter().map(|item| {
            Ok((item.place.guest.display().to_string(), store.put_with(|out| item.archive(out))?))
        });
        Ok(Self {
            description: postcard::to_allocvec(&job).expect("every description can be encoded"),
            archives: archives.collect::<Result<_, GuestError>>()?,
        })
    }
}

fn bytes(text: impl AsRef<OsStr>) -> Bytes {
    text.as_ref().as_encoded_bytes().into()
}

/// Brings a command that is given as a path: one of the copies, or else the host's program. Returns
/// the path to execute, if the one given would not lead there.
fn bring_path(needs: &mut Needs, given: &Path, workdir: &Path) -> Result<Option<PathBuf>, GuestError> {
    let meant = workdir.join(given);
    let guest = match needs.plan.source_of(&meant) {
        Some(_) => Some(in_guest(&meant)),
        None => paths::absolute(given).ok(),
    };
    let Some(place) = guest.and_then(|guest| needs.locate(&guest)) else { return Ok(None) };
    needs.program(&place)?;
    Ok((place.guest != meant).then_some(place.guest))
}
