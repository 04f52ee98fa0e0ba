//! Starting contest sessions: turning a [`Setup`], and perhaps a [`Throw`], into a run of a guest.

use std::fs::File;
use std::time::Duration;

use reprise_decree::{Launch, Role};
use reprise_guest::{Contest, Job, LOADER};
use reprise_recorder::{Base, EmulatorCache, Recorder, Run};
use tracing::debug;

use crate::supervisor::Supervisor;
use crate::{CgcError, Executable, Pov, Session, Setup, Throw};

/// How long after the session's time limit the guest may take to stop its programs.
const GRACE: Duration = Duration::from_secs(5);

/// Runs one session after another. Code that the JIT has translated for one serves the next.
pub struct SessionRunner<'a> {
    recorder: Recorder<'a>,
    base: Base,
    cache: EmulatorCache,
}

impl<'a> SessionRunner<'a> {
    /// Every session starts from `base`, a guest that has already booted.
    pub fn new(recorder: Recorder<'a>, base: Base) -> Self {
        Self {
            recorder,
            base,
            cache: EmulatorCache::default(),
        }
    }

    /// Starts a session whose client is the caller. It is recorded to `trace`, if that is given.
    pub fn start(&mut self, setup: &Setup, trace: Option<File>) -> Result<Session<'_>, CgcError> {
        self.start_with(setup, None, trace)
    }

    /// Like [`start`](Self::start), but also copies a throw's PoV into the guest, and runs it there
    /// if it is a program.
    pub(crate) fn start_with(
        &mut self,
        setup: &Setup,
        throw: Option<&Throw>,
        trace: Option<File>,
    ) -> Result<Session<'_>, CgcError> {
        let &Setup {
            ref challenges,
            seed,
            limit,
            skip,
            max_transmit,
            max_receive,
            ..
        } = setup;
        setup.check()?;
        // A PoV in XML is played by the referee, so only one that is a program is launched.
        let pov_program = throw
            .filter(|throw| matches!(throw.pov, Pov::Program))
            .map(|throw| (&throw.file, throw.pov_seed));
        let challenge_command = |(index, program)| {
            loader_command(
                program,
                Launch {
                    role: Role::Challenge(index),
                    seed,
                    skip,
                    max_transmit,
                    max_receive,
                },
            )
        };
        let pov_command = |(program, seed)| {
            loader_command(
                program,
                Launch {
                    role: Role::Pov,
                    seed,
                    skip: 0,
                    // Zero means no limit.
                    max_transmit: 0,
                    max_receive: 0,
                },
            )
        };
        let contest = Contest {
            challenges: (0..).zip(challenges).map(challenge_command).collect(),
            pov: pov_program.map(pov_command),
        };
        let programs = challenges
            .iter()
            .chain(pov_program.map(|(program, _)| program));
        // The files to copy into the guest. They include the PoV, even if it is XML.
        let archives = challenges
            .iter()
            .chain(throw.map(|throw| &throw.file))
            .map(|file| (file.path.clone(), file.archive))
            .collect();
        // The challenges' names come first, and then the PoV's if it is a program.
        let names: Vec<_> = programs.map(|program| program.name.clone()).collect();
        let run = Run {
            snapshot: self.base.snapshot,
            disks: Vec::new(),
            job: Job::contest(contest, archives),
            timeout: Some(limit.saturating_add(GRACE)),
            kernel: self.base.kernel.clone(),
            command: names[..challenges.len()].into(),
            metadata: [setup.notes(), throw.map(Throw::notes).unwrap_or_default()].concat(),
        };
        debug!(programs = ?names, ?limit, ids = setup.rules.is_some(), "starting a session");
        // A dialogue is a run in which the guest and the caller take turns.
        let dialogue = self.recorder.dialogue(&mut self.cache, run, trace)?;
        Ok(Session::new(
            Supervisor::new(dialogue, names, challenges.len(), limit),
            setup.rules.clone(),
        ))
    }
}

/// The command line that runs `program` under the DECREE loader.
fn loader_command(program: &Executable, launch: Launch) -> Vec<Vec<u8>> {
    [LOADER.into(), program.path.clone()]
        .into_iter()
        .chain(launch.arguments())
        .map(String::into_bytes)
        .collect()
}
