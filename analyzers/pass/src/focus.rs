//! Single-stepping the part of a run that the user chose. The rest goes at full speed.

use crate::{
    At, Event, Executed, Finding, Findings, Guest, ProcessFilter, Rings, Subscriptions, Task,
};

/// Options for passes to flatten into their own.
#[derive(Clone, Debug, clap::Args)]
pub struct Scope {
    #[command(flatten)]
    pub processes: ProcessFilter,
    /// Begin at this count of instructions, or at a time since the run began, such as 90s
    #[arg(long, value_name = "AT")]
    from: Option<At>,
    /// End at this count of instructions, or at this time
    #[arg(long, value_name = "AT")]
    to: Option<At>,
    /// Only the code that runs in this mode
    #[arg(long)]
    mode: Option<Mode>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Mode {
    User,
    Kernel,
}

impl Scope {
    /// Whether it names a window or a process.
    pub fn is_chosen(&self) -> bool {
        self.from.is_some() || self.to.is_some() || !self.processes.admits(None)
    }

    fn start(&self) -> At {
        self.from.unwrap_or(At::Count(0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Window {
    Ahead,
    Open,
    Past,
}

/// Follows a [`Scope`] for a pass, which hands it every event.
pub struct Focus {
    scope: Scope,
    window: Window,
    task: Option<Task>,
    stepped: bool,
}

impl Focus {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            window: Window::Ahead,
            task: None,
            stepped: false,
        }
    }

    pub fn subscriptions(&self) -> Subscriptions {
        let open = self.window == Window::Open;
        let instructions = match self.scope.mode {
            _ if !self.is_stepping() => Rings::default(),
            Some(Mode::User) => Rings::USER,
            Some(Mode::Kernel) => Rings::KERNEL,
            None => Rings::BOTH,
        };
        let wake = match self.window {
            Window::Ahead => Some(self.scope.start()),
            Window::Open => self.scope.to,
            Window::Past => None,
        };
        // A task that takes a new name does so in the kernel.
        Subscriptions {
            instructions,
            wake,
            switches: open,
            returns_to_user: open,
            ..Subscriptions::default()
        }
    }

    /// To be called from [`Pass::start`](crate::Pass::start).
    pub fn start(&mut self, guest: &Guest, findings: &mut Findings) {
        self.task = guest.task();
        findings.resubscribe();
    }

    /// Returns the step that `event` tells of, if it does.
    pub fn observe<'a>(
        &mut self,
        event: &Event<'a>,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Option<&'a Executed> {
        let before = (self.window, self.is_stepping());
        match *event {
            Event::Instruction(step) => {
                self.stepped = true;
                return Some(step);
            }
            Event::Wake
                if self.window == Window::Ahead && self.scope.to != Some(self.scope.start()) =>
            {
                self.window = Window::Open;
                self.task = guest.task();
            }
            Event::Wake => self.window = Window::Past,
            Event::Switch(next) => self.task = next.ok().cloned(),
            Event::ReturnToUser => self.task = guest.task(),
            _ => return None,
        }
        if before != (self.window, self.is_stepping()) {
            findings.resubscribe();
        }
        None
    }

    pub fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    /// Warns if no instruction has been in scope, since that looks the same as finding nothing.
    pub fn finish(&self, guest: &Guest, findings: &mut Findings) {
        if !self.stepped {
            let message =
                "--from, --to, --process and --mode select no instruction up to this point";
            findings.report(Finding::unchecked("out-of-scope", guest.at, message.into()));
        }
    }

    fn is_stepping(&self) -> bool {
        self.window == Window::Open && self.scope.processes.admits(self.task())
    }
}
