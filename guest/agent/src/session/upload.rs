//! Taking in a session's job and files. Nothing in the guest changes until an archive is whole.

use alloc::vec::Vec;

use rustix::fd::OwnedFd;
use rustix::fs::OFlags;
use rustix::io::{Errno, pread};

use crate::channel::Channel;
use crate::error::{AgentError, Cause, Context};
use crate::job::Description;
use crate::setup::JobSetup;
use crate::unpack::Reader;
use crate::user::User;
use crate::{files, path};

/// Here an archive that is too large is an error. On our heap it would be the end of the guest.
const SPOOL: &str = "/dev/shm";

/// The part of a session's job that is being received.
#[allow(clippy::large_enum_variant, reason = "there is one for each session")]
pub enum Upload {
    Description(Vec<u8>),
    Archive(JobSetup, OwnedFd),
}

/// What follows a part that is complete.
pub enum Next {
    /// The archive with this number.
    Want(u32, Upload),
    Start(Description, User),
}

impl Default for Upload {
    fn default() -> Self {
        Self::Description(Vec::new())
    }
}

impl Upload {
    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), AgentError> {
        match self {
            Self::Description(so_far) => so_far.extend_from_slice(bytes),
            Self::Archive(_, spool) => match files::write_all(spool, bytes) {
                Err(Errno::NOSPC | Errno::NOMEM) => return Err(AgentError::Full(SPOOL.into())),
                outcome => outcome.to("keep an archive")?,
            },
        }
        Ok(())
    }

    /// Acts on a part that is whole. `run` is the job beside which the session runs.
    pub fn complete(self, host: &mut impl Channel, run: &Description) -> Result<Next, AgentError> {
        let mut setup = match self {
            Self::Description(bytes) => {
                let mut job: Description = postcard::from_bytes(&bytes)
                    .map_err(|_| Cause::Malformed)
                    .to("read the job")?;
                job.env.splice(..0, run.env.iter().cloned());
                job.workdir = path::join(&run.workdir, &job.workdir);
                JobSetup::new(job)
            }
            Self::Archive(mut setup, file) => {
                setup.unpack(Spooled {
                    file,
                    window: host.data(),
                })?;
                setup
            }
        };
        let Some(index) = setup.wanted() else {
            return setup.finish().map(|(job, user)| Next::Start(job, user));
        };
        let spool =
            files::open(SPOOL, OFlags::RDWR | OFlags::TMPFILE).to("make a file in /dev/shm")?;
        Ok(Next::Want(index, Self::Archive(setup, spool)))
    }
}

struct Spooled<'a> {
    file: OwnedFd,
    window: &'a mut [u8],
}

impl Reader for Spooled<'_> {
    fn load(&mut self, offset: u64) -> Result<usize, Cause> {
        Ok(pread(&self.file, &mut *self.window, offset)?)
    }

    fn window(&mut self) -> &[u8] {
        self.window
    }
}
