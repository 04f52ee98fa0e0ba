//! The calls that one thread has made and that have not returned.

use std::rc::Rc;

use reprise_pass::bits::gpr::{RAX, RSP};
use reprise_pass::stack::{CallStack, OpenCall};
use reprise_pass::syscalls::{Commas, Value};
use reprise_pass::{Finding, Findings, Guest, Severity, Task, VirtAddr, finding_kinds, limit};
use schemars::JsonSchema;
use serde::Serialize;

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
/// How many arguments 64-bit code passes in registers.
const IN_REGISTERS: usize = 6;

finding_kinds!("calls": "entered" => Entered, "call" => Call);

#[derive(Serialize, JsonSchema)]
struct Entered<'a> {
    /// The function's name.
    name: &'a str,
    /// How many of the thread's listed calls are open around this one.
    depth: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FunctionCall")]
struct Call<'a> {
    #[serde(flatten)]
    entered: Entered<'a>,
    /// The first six arguments, as raw words.
    args: [u64; IN_REGISTERS],
    /// The arguments, as the function's prototype has them.
    decoded: Vec<serde_json::Value>,
    /// The raw result, unless it never returns.
    result: Option<u64>,
    /// The result as the prototype has it, unless there is none.
    returned: Option<serde_json::Value>,
    /// The position at which it returned.
    returned_at: Option<u64>,
}

/// What is noted of a call as it begins.
#[derive(Clone)]
struct Invocation {
    name: Rc<str>,
    task: Task,
    at: u64,
    words: [u64; IN_REGISTERS],
    arguments: Vec<Value>,
    /// It has had an `entered` finding, because another call began inside it.
    is_announced: bool,
}

#[derive(Clone, Default)]
pub struct Thread(CallStack<Invocation>);

/// Where calls are reported.
pub struct Output<'a, 'f> {
    pub guest: &'a Guest<'a>,
    pub findings: &'a mut Findings<'f>,
    pub chrome: Option<&'a mut Chrome>,
}

impl Invocation {
    fn text(&self) -> String {
        format!("{}({})", self.name, Commas(&self.arguments))
    }
}

/// A finding about a call, indented by its depth.
fn finding(call: &OpenCall<Invocation>, kind: &'static str, depth: usize, text: &str) -> Finding {
    let message = format!("{:1$}{text}", "", 2 * depth.min(INDENT_SHOWN));
    Finding::new(kind, Severity::Info, call.data.at, message)
        .by(Some(&call.data.task), call.return_address)
}

fn width(guest: &Guest) -> u64 {
    u64::from(guest.cpu.bitness() / 8)
}

impl Thread {
    /// The same calls, in the child that it has just made.
    pub fn fork(&self, child: &Task, at: u64) -> Self {
        let mut copy = self.clone();
        for call in copy.0.iter_mut() {
            call.data.task = child.clone();
            call.data.at = at;
        }
        copy
    }

    /// The thread has come to a site. Returns where the call will come back to.
    pub fn enter(&mut self, site: &Site, task: &Task, output: &mut Output) -> VirtAddr {
        let guest = output.guest;
        let width = width(guest);
        let stack_pointer = guest.cpu.gpr[RSP];
        let (slot, return_address) = match site.kind {
            Kind::Call => (
                stack_pointer.wrapping_sub(width),
                VirtAddr(guest.cpu.rip) + sites::LENGTH,
            ),
            Kind::Function | Kind::Stub => (
                stack_pointer,
                VirtAddr(guest.user_word(VirtAddr(stack_pointer), width as usize)),
            ),
        };
        while let Some(call) = self.0.pop_replaced(slot, return_address) {
            self.report(call, None, output);
        }
        // One call may pass several sites, and pass one again after an interrupt.
        let innermost = self.0.innermost_mut();
        if innermost.is_some_and(|call| call.slot == slot && call.data.name == site.name) {
            return return_address;
        }
        if !DEPTH.allows(self.0.depth() + 1) {
            Self(self.0.split_off_outer_half()).abandon(output);
        }
        self.announce(output.findings);
        let in_registers = if width == 8 { IN_REGISTERS } else { 0 };
        let word = |index: usize| match index.checked_sub(in_registers) {
            Some(above) => {
                guest.user_word(VirtAddr(slot) + (1 + above as u64) * width, width as usize)
            }
            None => guest.argument(index),
        };
        let data = Invocation {
            name: Rc::clone(&site.name),
            task: task.clone(),
            at: guest.at,
            words: std::array::from_fn(word),
            arguments: prototypes::arguments(&site.name, guest, word),
            is_announced: false,
        };
        self.0.push(OpenCall {
            slot,
            return_address,
            data,
        });
        return_address
    }

    /// Reports the calls that have returned, now that the thread is at this address.
    pub fn reach(&mut self, address: VirtAddr, output: &mut Output) {
        let cpu = output.guest.cpu;
        let Some(slot) = self.0.returned_slot(address, cpu.gpr[RSP]) else {
            return;
        };
        let result = cpu.gpr[RAX] & u64::MAX >> (64 - cpu.bitness());
        while let Some(call) = self.0.pop_below(slot + 1) {
            let result = (call.slot == slot).then_some(result);
            self.report(call, result, output);
        }
    }

    /// Reports every open call as never returning.
    pub fn abandon(&mut self, output: &mut Output) {
        while let Some(call) = self.0.pop() {
            self.report(call, None, output);
        }
    }

    /// Reports the innermost call as entered, once.
    fn announce(&mut self, findings: &mut Findings) {
        let depth = self.0.depth().saturating_sub(1);
        if let Some(call) = self
            .0
            .innermost_mut()
            .filter(|call| !call.data.is_announced)
        {
            call.data.is_announced = true;
            let text = format!("{} ...", call.data.text());
            let details = Entered {
                name: &call.data.name,
                depth,
            };
            findings.report(finding(call, "entered", depth, &text).with_details(details));
        }
    }

    /// For a call that has just been popped. It has a `result` if it returned.
    fn report(&self, call: OpenCall<Invocation>, result: Option<u64>, output: &mut Output) {
        let guest = output.guest;
        let name = &*call.data.name;
        let returned = result.and_then(|word| prototypes::result(name, guest, word));
        let ending = match (&returned, result) {
            (Some(value), _) => format!(" = {value}"),
            (None, Some(_)) => String::new(),
            (None, None) => " never returns".into(),
        };
        let whole = call.data.text() + &ending;
        let text = if call.data.is_announced {
            &format!("... {name}{ending}")
        } else {
            &whole
        };
        let depth = self.0.depth();
        let finding = finding(&call, "call", depth, text).with_details(Call {
            entered: Entered { name, depth },
            args: call.data.words,
            decoded: call.data.arguments.into_iter().map(Into::into).collect(),
            result,
            returned: returned.map(Into::into),
            returned_at: result.map(|_| guest.at),
        });
        output.findings.report(finding);
        if let Some(chrome) = &mut output.chrome {
            let span = call.data.at..guest.at.max(call.data.at);
            chrome.add(&call.data.task, name, span, &whole);
            if chrome.is_full()
                && let Some(file) = chrome.take(guest.at)
            {
                output.findings.report(file);
            }
        }
    }
}
