//! A session of the contest, as its DECREE processes show it.

mod conclusion;
mod flag_page;
mod usage;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;

use flag_page::FlagPage;
use reprise_decree::{Call, Claim, Errno, Role};
use reprise_pass::structures::TaskStruct;
use reprise_pass::{
    DecreeCall, DecreeTask, Fault, Finding, Guest, PAGE_SIZE, PhysAddr, SystemCall, Task, VirtAddr,
    WaitStatus, Walk, Watchlist,
};
use usage::Usage;

use crate::crashes::Crash;
use crate::layout::FLAG_PAGE;
use crate::site::Site;
use crate::traffic::{Peer, Traffic, Transfer, filled_before_fault, read_user};

/// How many instructions before a crash or a leak are examined.
pub const WINDOW: u64 = 150_000_000;
/// The descriptors below it are the connection.
const NULL_DEVICE: u32 = 2;
/// The descriptor on which a PoV talks to the referee.
const REFEREE: u32 = 3;

struct Program {
    role: Role,
    flag_page: Option<PhysAddr>,
    usage: Usage,
}

/// What an executable PoV and the referee said to each other.
#[derive(Default)]
struct Exchange {
    asked: Vec<u8>,
    answered: Vec<u8>,
    /// A transmit that is under way. The referee may stop the PoV before it returns.
    asking: Vec<u8>,
}

#[derive(Default)]
pub struct Session {
    /// The programs that are running, by process ID.
    programs: BTreeMap<u32, Program>,
    /// The process IDs of the set, and where the first of them began.
    set: Vec<u32>,
    began: Option<u64>,
    exchange: Option<Exchange>,
    /// How many bytes the set has taken from its connection.
    received: u64,
    pub flag_page: FlagPage,
    pub crashes: Vec<Crash>,
    exhaustion: Vec<Finding>,
}

impl Session {
    /// Begins to follow a process, if it is a DECREE program.
    pub fn admit(&mut self, task: TaskStruct, guest: &Guest) -> Result<(), Fault> {
        let (Some(role), Some(mm), pid) = (task.role()?, task.mm()?, task.describe()?.pid) else {
            return Ok(());
        };
        if self.programs.contains_key(&pid) || self.set.len() > Role::MAX_CHALLENGES {
            return Ok(());
        }
        let mut flag_page = None;
        if role == Role::Pov {
            self.exchange.get_or_insert_default();
        } else {
            self.began.get_or_insert(guest.at);
            self.set.push(pid);
            flag_page =
                Walk::new(guest.ram, mm.page_table()?.0, VirtAddr(FLAG_PAGE.start)).target();
            if let Some(Ok(contents)) = flag_page.map(|page| guest.ram.slice(page, PAGE_SIZE)) {
                self.flag_page.learn(contents);
            }
        }
        self.programs.insert(
            pid,
            Program {
                role,
                flag_page,
                usage: Usage::new(guest),
            },
        );
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        !self.programs.is_empty()
    }

    pub fn role_of(&self, task: &Task) -> Option<Role> {
        self.programs.get(&task.pid).map(|program| program.role)
    }

    pub fn flag_pages(&self) -> Arc<Watchlist> {
        let pages = self
            .programs
            .values()
            .filter_map(|program| program.flag_page)
            .filter(|_| self.flag_page.is_watched());
        Arc::new(pages.map(|page| page..page + PAGE_SIZE as u64).collect())
    }

    pub fn enter(&mut self, call: &SystemCall, guest: &Guest) -> Option<()> {
        let program = self.programs.get_mut(&call.task.as_ref()?.pid)?;
        program.usage.enter(guest);
        let Call::Transmit {
            fd, buffer, count, ..
        } = call.decree()?
        else {
            return None;
        };
        let buffer = buffer.into()..u64::from(buffer) + u64::from(count);
        match (program.role, fd) {
            (Role::Pov, REFEREE) => self.exchange.as_mut()?.asking = read_user(&buffer, guest),
            (Role::Challenge(_), ..NULL_DEVICE) if self.flag_page.may_be_in(&buffer) => {
                self.flag_page.note_transmit(
                    &Site::of(call),
                    buffer.start,
                    &read_user(&buffer, guest),
                );
            }
            _ => {}
        }
        Some(())
    }

    pub fn leave(&mut self, call: &SystemCall, guest: &Guest, traffic: &mut Traffic) -> Option<()> {
        let program = self.programs.get_mut(&call.task.as_ref()?.pid)?;
        let result = call.result?;
        let moved = u64::from(call.moved.unwrap_or(0));
        let transfer = match call.decree() {
            Some(Call::Receive {
                fd, buffer, count, ..
            }) => Some((true, fd, buffer, count)),
            Some(Call::Transmit {
                fd, buffer, count, ..
            }) => Some((false, fd, buffer, count)),
            _ => None,
        };
        // A read at the end of the file succeeds, and is as futile.
        let failed = result != 0 || transfer.is_some_and(|(.., count)| count > 0 && moved == 0);
        program.usage.leave(
            failed,
            matches!(transfer, Some((true, ..))) && moved == 1,
            guest,
        );

        let (inward, fd, buffer, count) = transfer?;
        let buffer = match u64::from(buffer) {
            start if inward && moved == 0 && result == Errno::Fault as i64 => {
                filled_before_fault(&(start..start + u64::from(count)), guest)
            }
            start => start..start + moved,
        };
        match (program.role, fd) {
            (Role::Pov, REFEREE) => {
                let exchange = self.exchange.as_mut()?;
                let (said, more) = match inward {
                    true => (&mut exchange.answered, read_user(&buffer, guest)),
                    false => (&mut exchange.asked, std::mem::take(&mut exchange.asking)),
                };
                said.extend(
                    more.iter()
                        .take((moved as usize).min(Claim::MAX_SIZE - said.len())),
                );
            }
            (Role::Challenge(_), fd) if fd != NULL_DEVICE && !buffer.is_empty() => {
                let peer = match fd {
                    ..NULL_DEVICE => Peer::Connection("the connection".into(), self.received),
                    _ => Peer::Local,
                };
                self.received += if inward && fd < NULL_DEVICE { moved } else { 0 };
                traffic.log(Transfer::new(
                    call,
                    guest,
                    inward,
                    buffer,
                    count.into(),
                    peer,
                ));
            }
            _ => {}
        }
        Some(())
    }

    pub fn exit(&mut self, task: &Task, status: WaitStatus, guest: &Guest) {
        let timed_out = status
            .signal()
            .is_some_and(|signal| signal.to_string() == "SIGALRM");
        let exhaustion = self
            .programs
            .remove(&task.pid)
            .and_then(|program| program.usage.judge(task, timed_out, guest));
        self.exhaustion.extend(exhaustion);
    }
}
