//! [`Reprise`], the value that every job starts from. Each job's methods are in its own module.

use reprise_emulator::{Backend, host};
use reprise_pass::{Analyzer, Kernels};
use reprise_replayer::{Progress, Replayer};
use reprise_store::Store;

use crate::error::Result;

/// A store of images, and the settings that all jobs share.
///
/// It belongs to one thread. To work on several traces at once, make one on each.
pub struct Reprise<'a> {
    pub(crate) store: Store,
    pub(crate) backend: Backend,
    pub(crate) kernels: Kernels,
    pub(crate) progress: &'a dyn Fn(&str),
    should_cancel: &'a dyn Fn(Progress) -> bool,
}

impl<'a> Reprise<'a> {
    /// Uses the command's store: `$REPRISE_HOME`, or `~/.local/share/reprise`.
    pub fn open() -> Result<Self> {
        Ok(Self::with_store(Store::open_default()?))
    }

    /// On a CPU with two kinds of core, this keeps the calling thread to one kind from now on.
    pub fn with_store(store: Store) -> Self {
        host::keep_to_one_kind_of_core();
        Self {
            store,
            backend: Backend::Jit,
            kernels: Kernels::default(),
            progress: &|_| {},
            should_cancel: &|_| false,
        }
    }

    /// Chooses between the JIT, which is the default, and the far slower reference interpreter.
    pub fn with_backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Has `progress` called with a sentence for the user at each slow step, such as a first boot.
    pub fn on_progress(self, progress: &'a dyn Fn(&str)) -> Self {
        Self { progress, ..self }
    }

    /// Has each replay ask `should_cancel` every few million instructions, and fail once it says
    /// yes.
    pub fn cancel_when(self, should_cancel: &'a dyn Fn(Progress) -> bool) -> Self {
        Self {
            should_cancel,
            ..self
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// A replayer with these settings, for a job that needs no passes.
    pub(crate) fn replayer(&self) -> Replayer<'_> {
        let mut replayer = Replayer::new(&self.store, self.backend);
        replayer.gives_up = self.should_cancel;
        replayer
    }

    /// The same, for a job that runs passes.
    pub(crate) fn pass_runner(&self) -> Analyzer<'_> {
        Analyzer::new(&self.store, &self.kernels, self.backend).giving_up(self.should_cancel)
    }
}
