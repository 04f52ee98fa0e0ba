//! A command, and the files that go into the guest with it.
//!
//! A [`Request`] becomes a [`Job`]: a description for the agent, and one tar archive for each file
//! or folder to copy. The user's copies come first, then the libraries and interpreters that they
//! need. Last comes the fallback: the host's own program, for a guest that lacks the command.

mod contest;
mod exec;
mod format;
mod glibc;
mod item;
mod loader;
mod needs;
mod paths;
mod plan;
mod request;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::path::Path;

use reprise_schema::ImageId;
use reprise_store::Store;

use crate::GuestError;
use crate::description::{Archive, Bytes, Description, Fallback};
pub use exec::Exec;
pub use format::{Abi, Elf, Format};
pub use glibc::libraries as glibc_libraries;
use item::Item;
pub use loader::Loader;
use needs::{Environment, Needs};
use paths::{PathPair, in_guest};
use plan::Plan;
pub use request::{CopySpec, Request, Root};

/// A command and its files, ready to be given to the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// What the agent reads first. Every trace stores it.
    pub description: Vec<u8>,
    /// The tar archives that the agent asks for by index, each with its path in the guest.
    pub archives: Vec<(String, ImageId)>,
}

impl Job {
    /// Finds what the request needs on this host, and stores it. Resolve the
    /// [`System`](crate::System) first, since its busybox decides what the guest has already.
    pub fn assemble(store: &Store, request: &Request) -> Result<Self, GuestError> {
        Self::assemble_in(&Environment::here(store)?, store, request)
    }

    fn assemble_in(
        environment: &Environment,
        store: &Store,
        request: &Request,
    ) -> Result<Self, GuestError> {
        let (description, items) = describe(environment, store, request)?;
        let archives = items.iter().map(|item| {
            Ok((
                item.place.guest.display().to_string(),
                store.put_with(|out| item.archive(out))?,
            ))
        });
        Ok(Self {
            description: crate::encode(&description),
            archives: archives.collect::<Result<_, GuestError>>()?,
        })
    }
}

/// Builds the job's description, and lists what goes into each of its archives.
fn describe(
    environment: &Environment,
    store: &Store,
    request: &Request,
) -> Result<(Description, Vec<Item>), GuestError> {
    request.check_agent()?;
    // The host cannot list the files of a disk or of a prepared guest.
    let is_builtin_root = request.root == Root::Builtin;
    let workdir = paths::absolute(&request.workdir)
        .map_err(|_| GuestError::BadGuestPath(request.workdir.clone()))?;
    let mut job = Description {
        command: request.command.iter().map(bytes).collect(),
        env: request
            .env
            .iter()
            .map(|(name, value)| (bytes(name), bytes(value)))
            .collect(),
        // An image has its own idea of root's home and groups.
        user: request
            .user
            .clone()
            .or((!is_builtin_root).then(|| "0".into())),
        workdir: bytes(&workdir),
        terminal: request.terminal,
        disk: request.root == Root::Disk,
        network: request.network,
        address: request.address.unwrap_or_default(),
        prepare: request.prepare,
        hostname: request.hostname.clone(),
        container: request.container,
        ..Description::default()
    };

    let mut plan = Plan::new(store.root());
    request.copies.iter().try_for_each(|copy| plan.copy(copy))?;
    let user_copies = plan.items.len();
    let size = plan
        .items
        .iter()
        .map(Item::size)
        .fold(0, u64::saturating_add);
    if size > request.room {
        return Err(GuestError::NoRoom {
            size,
            room: request.room,
        });
    }
    let mut needs = Needs::of(plan, environment, &job)?;

    // Find the command. If the guest may lack it, the host's program becomes the fallback.
    let mut from_host = None;
    let may_lack_shell = !is_builtin_root && environment.applets.is_empty();
    match request.command.first() {
        Some(given) if given.as_encoded_bytes().contains(&b'/') => {
            match locate(&needs, given.as_ref(), &workdir) {
                Some(place) if is_builtin_root || needs.plan.source_of(&place.guest).is_some() => {
                    needs.program(&place)?;
                    // A script sees the path that is executed as `$0`, so keep the user's spelling
                    // if it names the same place.
                    job.program = (place.guest != workdir.join(given)).then(|| bytes(place.guest));
                }
                place => from_host = place,
            }
        }
        Some(name) if !needs.guest_finds(name)? || (name == "sh" && may_lack_shell) => {
            from_host = needs.host_finds(name).map(|path| PathPair::same(&path))
        }
        _ => {}
    }
    // Items that are added from here on are needed only by the fallback.
    let fallback_start = needs.plan.items.len();
    let from_host = from_host.filter(|_| !request.shipped);
    from_host
        .iter()
        .try_for_each(|place| needs.program(place))?;

    // A disk or a prepared guest may have its own libraries. An archive that lists what it
    // `provides` replaces no file there. The user's copies list nothing, and so always replace.
    let archive = |(index, item): (usize, &Item)| Archive {
        provides: item
            .wanted
            .iter()
            .filter(|_| !is_builtin_root && index >= user_copies)
            .map(bytes)
            .collect(),
    };
    job.archives = needs.plan.items.iter().enumerate().map(archive).collect();
    job.fallback = from_host.map(|place| Fallback {
        program: bytes(place.guest),
        archives: job.archives.split_off(fallback_start),
    });
    Ok((job, needs.plan.items))
}

fn bytes(text: impl AsRef<OsStr>) -> Bytes {
    text.as_ref().as_encoded_bytes().into()
}

/// Finds a command that is given as a path: among the copies, or else on the host.
fn locate(needs: &Needs, given: &Path, workdir: &Path) -> Option<PathPair> {
    let meant = workdir.join(given);
    match needs.plan.source_of(&meant) {
        Some(_) => needs.locate(&in_guest(&meant)),
        None => needs.locate(&paths::absolute(given).ok()?),
    }
}
