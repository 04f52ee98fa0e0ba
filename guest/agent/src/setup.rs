//! Giving a command its files, its folder and its user.

use rustix::fs::{Gid, Uid, chown};
use rustix::process::chdir;

use crate::disk::SPARE_PROGRAMS;
use crate::error::AgentError;
use crate::job::Description;
use crate::unpack::{self, Reader};
use crate::user::User;
use crate::{files, launch, path};

/// Prepares the guest for one job. The caller [unpacks](Self::unpack) each archive that is
/// [wanted](Self::wanted), and then calls [`finish`](Self::finish).
pub struct JobSetup {
    job: Description,
    next: usize,
    workdir_is_new: bool,
}

impl JobSetup {
    pub fn new(job: Description) -> Self {
        Self {
            workdir_is_new: !files::exists(&job.workdir[..]),
            job,
            next: 0,
        }
    }

    /// The number of the next archive that the guest needs.
    pub fn wanted(&mut self) -> Option<u32> {
        loop {
            if self.next == self.job.archives.len() {
                self.find_program();
            }
            let provides = &self.job.archives.get(self.next)?.provides;
            if provides.is_empty() || !provides.iter().all(|path| files::exists(&path[..])) {
                return Some(self.next as u32);
            }
            self.next += 1;
        }
    }

    pub fn unpack(&mut self, archive: impl Reader) -> Result<(), AgentError> {
        let replaces = self.job.archives[self.next].provides.is_empty();
        self.next += 1;
        unpack::archive(archive, b"/", replaces)
    }

    /// Enters the job's folder, and finds its user, whom its files may define.
    pub fn finish(self) -> Result<(Description, User), AgentError> {
        let user = self
            .job
            .user
            .as_deref()
            .map_or(Ok(User::root()), User::find)?;
        let workdir = self.job.workdir.as_slice();
        let enter = || {
            files::create_dir_all(workdir)?;
            if self.workdir_is_new && user.uid != 0 {
                let uid = Uid::from_raw_unchecked(user.uid);
                let gid = Gid::from_raw_unchecked(user.gid);
                chown(workdir, Some(uid), Some(gid))?;
            }
            chdir(workdir)
        };
        enter().map_err(|cause| AgentError::Workdir {
            path: path::display(workdir),
            cause: cause.into(),
        })?;
        Ok((self.job, user))
    }

    /// The guest's own program comes first, then busybox's, and then the host's.
    fn find_program(&mut self) {
        let job = &mut self.job;
        let (None, Some(name)) = (&job.program, job.command.first()) else {
            return;
        };
        if launch::is_present(job, name) {
            return;
        }
        if !name.contains(&b'/') && launch::is_on_path(SPARE_PROGRAMS, name) {
            job.program = Some(path::join(SPARE_PROGRAMS, name));
        } else if let Some(fallback) = job.fallback.take() {
            // A program such as python3 looks itself up by its first argument.
            let folder = path::parent(&fallback.program).unwrap_or_default();
            if !path::split_list(job.search_path()).any(|listed| path::is_same(listed, folder)) {
                job.command[0].clone_from(&fallback.program);
            }
            job.program = Some(fallback.program);
            job.archives.extend(fallback.archives);
        }
    }
}
