//! The calls that one thread has made and that have not returned.

use reprise_pass::bits::gpr::{RAX, RSP};
use reprise_pass::syscalls::{Commas, Value};
use reprise_pass::{Finding, Findings, Guest, Severity, Task, VirtAddr, limit};

use crate::calls::chrome::Chrome;
use crate::calls::prototypes;
use crate::calls::sites::{self, Kind, Site};

limit!(
    static DEPTH = "call-depth",
    1 << 14,
    "nested calls in one thread",
    "`calls` lists the outer half as never returning",
);
const INDENT_SHOWN: usize = 16;
/// In 64-bit code.
const IN_REGISTERS: usize = 6;

#[derive(Clone)]
struct Frame {
    site: Site,
    task: Task,
    at: u64,
    /// Where the return address is, and what it is.
    slot: u64,
    caller: VirtAddr,
    words: [u64; IN_REGISTERS],
    arguments: Vec<Value>,
    /// It has been told of, because another call began inside it.
    is_announced: bool,
}

#[derive(Clone, Default)]
pub struct Thread(Vec<Frame>);

/// Where calls go once they are over.
pub struct Log<'a, 'f> {
    pub guest: &'a Guest<'a>,
    pub findings: &'a mut Findings<'f>,
    pub chrome: Option<&'a mut Chrome>,
}

impl Frame {
    fn text(&self) -> String {
        format!("{}({})", self.site.name, Commas(&self.arguments))
    }

    fn finding(&self, kind: &'static str, depth: usize, text: &str) -> Finding {
        let message = format!("{:1$}{text}", "", 2 * depth.min(INDENT_SHOWN));
        let finding =
            Finding::new(kind, Severity::Info, self.at, message).by(Some(&self.task), self.caller);
        finding.with("name", &*self.site.name).with("depth", depth)
    }
}

fn width(guest: &Guest) -> u64 {
    u64::from(guest.cpu.bitness() / 8)
}

impl Thread {
    /// The same calls, in the child that it has just made.
    pub fn fork(&self, child: &Task, at: u64) -> Self {
        Self(
            self.0
                .iter()
                .map(|frame| Frame {
                    task: child.clone(),
                    at,
                    ..frame.clone()
                })
                .collect(),
        )
    }

    /// Returns where the call will come back to.
    pub fn enter(&mut self, site: &Site, task: &Task, log: &mut Log) -> VirtAddr {
        let guest = log.guest;
        let width = width(log.guest);
        let (slot, caller) = match site.kind {
            Kind::Call => (
                guest.cpu.gpr[RSP].wrapping_sub(width),
                guest.cpu.rip.wrapping_add(sites::LENGTH),
            ),
            _ => (
                guest.cpu.gpr[RSP],
                guest.user_word(VirtAddr(guest.cpu.gpr[RSP]), width as usize),
            ),
        };
        let caller = VirtAddr(caller);
        // Those have been left by `longjmp` or an exception. A tail call has its caller's slot and
        // address.
        self.unwind(
            |frame| frame.slot < slot || frame.slot == slot && frame.caller != caller,
            None,
            log,
        );
        // One call may pass several sites, and pass one again after an interrupt.
        if self
            .0
            .last()
            .is_some_and(|top| (top.slot, &top.site.name) == (slot, &site.name))
        {
            return caller;
        }
        if !DEPTH.allows(self.0.len() + 1) {
            Self(self.0.drain(..self.0.len().div_ceil(2)).collect()).abandon(log);
        }
        let depth = self.0.len();
        if let Some(outer) = self.0.last_mut().filter(|outer| !outer.is_announced) {
            outer.is_announced = true;
            log.findings.report(outer.finding(
                "entered",
                depth - 1,
                &format!("{} ...", outer.text()),
            ));
        }
        let word = |place: usize| match place.checked_sub(if width == 8 { IN_REGISTERS } else { 0 })
        {
            Some(above) => {
                guest.user_word(VirtAddr(slot) + (1 + above as u64) * width, width as usize)
            }
            None => guest.argument(place),
        };
        let words = std::array::from_fn(word);
        let arguments = prototypes::arguments(&site.name, guest, word);
        let site = site.clone();
        let task = task.clone();
        self.0.push(Frame {
            site,
            task,
            at: guest.at,
            slot,
            caller,
            words,
            arguments,
            is_announced: false,
        });
        caller
    }

    /// The thread has come to an address that some call returns to.
    pub fn come_to(&mut self, address: VirtAddr, log: &mut Log) {
        let stack = log.guest.cpu.gpr[RSP];
        let left = self.0.iter().rev().take_while(|frame| frame.slot < stack);
        if let Some(slot) = left
            .filter(|frame| frame.caller == address)
            .map(|frame| frame.slot)
            .last()
        {
            self.unwind(|frame| frame.slot < slot, None, log);
            let result = log.guest.cpu.gpr[RAX] & u64::MAX >> (64 - 8 * width(log.guest));
            self.unwind(|frame| frame.slot == slot, Some(result), log);
        }
    }

    pub fn abandon(&mut self, log: &mut Log) {
        self.unwind(|_| true, None, log);
    }

    fn unwind(&mut self, is_over: impl Fn(&Frame) -> bool, result: Option<u64>, log: &mut Log) {
        while let Some(frame) = self.0.pop_if(|frame| is_over(frame)) {
            let name = &*frame.site.name;
            let guest = log.guest;
            let returned = result.and_then(|word| prototypes::result(name, guest, word));
            let ending = match (&returned, result) {
                (Some(value), _) => format!(" = {value}"),
                (None, Some(_)) => String::new(),
                (None, None) => " never returns".into(),
            };
            let whole = frame.text() + &ending;
            let text = if frame.is_announced {
                &format!("... {name}{ending}")
            } else {
                &whole
            };
            let finding = frame
                .finding("call", self.0.len(), text)
                .with("args", frame.words)
                .with("result", result);
            let finding = finding
                .with("decoded", frame.arguments)
                .with("returned", returned);
            log.findings
                .report(finding.with("returned_at", result.map(|_| guest.at)));
            if let Some(chrome) = &mut log.chrome {
                chrome.add(
                    &frame.task,
                    name,
                    [frame.at, guest.at.max(frame.at)],
                    &whole,
                );
                chrome
                    .is_full()
                    .then(|| chrome.take(guest.at))
                    .flatten()
                    .into_iter()
                    .for_each(|file| log.findings.report(file));
            }
        }
    }
}
