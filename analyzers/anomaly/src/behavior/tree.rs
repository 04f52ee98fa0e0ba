//! The processes that a model covers, and which part of it speaks for each.

use std::collections::BTreeMap;

use reprise_pass::Task;

use crate::behavior::deviation::Deviation;
use crate::behavior::model::Model;
use crate::behavior::observer::{Actor, Deed, PROCESSES, Program};
use crate::behavior::process::Process;

#[derive(Clone)]
pub enum Role {
    /// It runs the model's `program`, and moves through the components.
    Main(Process),
    /// It runs the peer or the child that has this index.
    Companion(usize),
    /// It runs a program that it should not have, and of which the model knows nothing.
    Stray,
}

impl Role {
    /// Says how a deed of one of its threads deviates, if it does.
    pub fn permit(&self, deed: &Deed, tid: u32, model: &Model) -> Option<Deviation> {
        let own = match self {
            Self::Main(process) => return process.permit(deed, tid, model),
            &Self::Companion(index) => Some(&model.companions[index]),
            Self::Stray => None,
        };
        if let Some(own) = own.filter(|it| it.prohibit.covers(deed)) {
            return Some(Deviation::prohibited(deed, None, own.program.text()));
        }
        let is_allowed = match own {
            Some(own) => own.allow.covers(deed),
            // It has deviated already. What the service does anyway would add nothing to that.
            None => model.allows_somewhere(deed),
        };
        let whole = &model.components[0];
        if is_allowed {
            None
        } else if whole.prohibit.covers(deed) {
            Some(Deviation::prohibited(deed, None, &whole.name))
        } else {
            (!deed.action.is_call()).then(|| Deviation::of_deed(deed, None, None))
        }
    }
}

#[derive(Clone)]
pub struct Member {
    pub role: Role,
    /// The path of its script or its executable.
    pub program: String,
    /// The process that ran what it should not have, if this is that or descends from it.
    pub strayed_at: Option<u32>,
    pub has_deviated: bool,
    /// The session for which the service was started, as over SSH. That is no client of its own.
    pub started_for: Option<u64>,
}

/// What has come of a process's loading a program.
#[derive(PartialEq, Eq)]
pub enum Admission {
    Followed,
    /// It is the service's, and the model does not say what it may do.
    Unchecked,
    /// It has nothing to do with the service.
    Outside,
}

/// By their IDs.
#[derive(Default)]
pub struct Tree(BTreeMap<u32, Member>);

impl Tree {
    pub fn get(&mut self, pid: u32) -> Option<&mut Member> {
        self.0.get_mut(&pid)
    }

    pub fn has(&self, pid: u32) -> bool {
        self.0.contains_key(&pid)
    }

    pub fn main_process(&mut self, pid: u32) -> Option<&mut Process> {
        match &mut self.get(pid)?.role {
            Role::Main(process) => Some(process),
            _ => None,
        }
    }

    pub fn main_processes(&self) -> impl Iterator<Item = &Process> {
        self.0.values().filter_map(|member| match &member.role {
            Role::Main(process) => Some(process),
            _ => None,
        })
    }

    pub fn main_processes_mut(&mut self) -> impl Iterator<Item = (u32, &mut Process)> {
        let members = self.0.iter_mut();
        members.filter_map(|(&pid, member)| match &mut member.role {
            Role::Main(process) => Some((pid, process)),
            _ => None,
        })
    }

    /// A process runs `program`. It `is_descended` from the service if it or its parent was followed.
    pub fn admit(
        &mut self,
        actor: Actor,
        program: &Program,
        is_descended: bool,
        model: &Model,
    ) -> Admission {
        let pid = actor.task.pid;
        let (strayed_at, started_for) = match self.0.remove(&pid) {
            Some(before) => (before.strayed_at, before.started_for),
            None => (None, actor.work.request().map(|it| it.session)),
        };
        let role_for = |path| match model.program.has(path) {
            true => Some(Role::Main(Process::default())),
            false => model.companion(path, is_descended).map(Role::Companion),
        };
        let role = program.paths().find_map(role_for);
        let Some(role) = role.or(strayed_at.map(|_| Role::Stray)) else {
            return match is_descended {
                true => Admission::Unchecked,
                false => Admission::Outside,
            };
        };
        let member = Member {
            role,
            program: program.path().into(),
            strayed_at,
            has_deviated: strayed_at.is_some(),
            started_for,
        };
        self.keep(pid, member);
        Admission::Followed
    }

    /// A new thread is in no component, and a new process is where its parent was.
    pub fn fork(&mut self, parent: &Task, child: &Task) {
        let Some(member) = self.0.get(&parent.pid).filter(|_| child.pid != parent.pid) else {
            return;
        };
        let mut member = member.clone();
        if let Role::Main(process) = &mut member.role {
            let thread = process.threads.remove(&parent.tid).unwrap_or_default();
            process.threads = [(child.tid, thread)].into();
        }
        self.keep(child.pid, member);
    }

    pub fn exit(&mut self, task: &Task, is_last: bool) {
        if is_last {
            self.0.remove(&task.pid);
        } else if let Some(process) = self.main_process(task.pid)
            && process.threads.len() > 1
        {
            process.threads.remove(&task.tid);
        }
    }

    fn keep(&mut self, pid: u32, member: Member) {
        if PROCESSES.allows(self.0.len() + 1) {
            self.0.insert(pid, member);
        }
    }
}
