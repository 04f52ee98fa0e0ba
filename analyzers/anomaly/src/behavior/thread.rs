//! Where one thread is among the model's components, and what it may do there.
//!
//! A thread that deviates goes on as if it had not, so that its later requests are judged afresh.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use reprise_pass::{Guest, VirtAddr};

use crate::behavior::deviation::Deviation;
use crate::behavior::model::expression::{Expression, Name, Scope};
use crate::behavior::model::{Action, Checks, Component, Model};
use crate::behavior::observer::Deed;

/// Of the calls that a deviation says were expected.
const CALLS_SHOWN: usize = 4;

pub type Symbols = HashMap<String, Range<u64>>;

/// How a function or a system call was entered.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub arguments: [u64; 6],
    /// For a function: where it returns to, and its stack pointer.
    pub caller: Option<(u64, u64)>,
}

/// A component that is running.
#[derive(Clone, Default)]
struct Activation {
    component: usize,
    entry: Entry,
    /// Its own, and those of the components that have ended within it.
    ports: BTreeMap<(usize, String), i64>,
    /// The last of those.
    last: Option<usize>,
}

/// The components that are running, from the whole program inwards.
#[derive(Clone)]
pub struct Thread(Vec<Activation>);

/// What a thread's step is judged by.
pub struct Context<'a> {
    pub model: &'a Model,
    pub symbols: &'a Symbols,
    pub guest: &'a Guest<'a>,
    /// It gets each component that ends as it should.
    pub ended: &'a mut Vec<usize>,
    pub deviations: &'a mut Vec<Deviation>,
}

struct Values<'a> {
    thread: &'a Thread,
    context: &'a Context<'a>,
    result: i64,
}

impl Scope for Values<'_> {
    fn value(&self, name: &Name) -> Result<i64, String> {
        match name {
            &Name::Argument(index) => Ok(self.thread.top().entry.arguments[index] as i64),
            Name::Result => Ok(self.result),
            Name::Port(component, port) => {
                let found = self
                    .thread
                    .0
                    .iter()
                    .rev()
                    .find_map(|it| it.ports.get(&(*component, port.clone())));
                found.copied().ok_or_else(|| {
                    format!(
                        "`{}` has not produced `{port}`",
                        self.context.model.components[*component].name
                    )
                })
            }
            Name::Symbol(name) => self
                .context
                .symbols
                .get(name)
                .map(|it| it.start as i64)
                .ok_or_else(|| format!("`{name}` is not loaded")),
        }
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.context.guest.read_user(VirtAddr(address), buffer) == buffer.len()
    }
}

impl Default for Thread {
    fn default() -> Self {
        Self(vec![Activation::default()])
    }
}

fn one_of(mut things: impl Iterator<Item = String>) -> Option<String> {
    let mut shown = Vec::from_iter(things.by_ref().take(CALLS_SHOWN));
    shown.extend(things.next().map(|_| "...".into()));
    Some(shown.join(" or ")).filter(|list| !list.is_empty())
}

impl Thread {
    fn top(&self) -> &Activation {
        &self.0[self.0.len() - 1]
    }

    pub fn is_in(&self, component: usize) -> bool {
        self.0.iter().any(|running| running.component == component)
    }

    /// Where the functions of its running components will return to.
    pub fn return_addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.0
            .iter()
            .filter_map(|running| running.entry.caller)
            .map(|(address, _)| VirtAddr(address))
    }

    pub fn value(&self, expression: &Expression, context: &Context) -> Result<i64, String> {
        expression.value(&Values {
            thread: self,
            context,
            result: 0,
        })
    }

    pub fn deviation(&self, what: String, expected: String) -> Deviation {
        Deviation {
            component: Some(self.top().component),
            what,
            expected: Some(expected),
            deed: None,
        }
    }

    /// The components that may begin now.
    fn ready<'a>(
        &self,
        model: &'a Model,
    ) -> impl Iterator<Item = (usize, &'a Component)> + use<'a> {
        let within = Some(self.top().component);
        let last = self.top().last;
        model.components.iter().enumerate().filter(move |(_, it)| {
            it.within == within && (it.after.is_empty() || it.after.contains(&last))
        })
    }

    /// A function or a system call is entered.
    pub fn call(&mut self, call: &Action, entry: Entry, context: &mut Context) {
        let model = context.model;
        let ends = entry.caller.is_some() && self.awaits(call, model);
        if ends {
            self.end(0, context);
        }
        let begins = |it: &Component| it.entry.as_ref() == Some(call);
        let ready = self.ready(model).find(|(_, it)| begins(it));
        if let Some((component, it)) = ready {
            self.begin(component, entry);
            let deviation = self.check(&it.before, 0, "began", context).err();
            return context.deviations.extend(deviation.map(|it| *it));
        }
        // A system call that marks a component may have many other uses.
        let deed = Deed::new(call.clone(), context.guest.at);
        let has_rule = |it: &Component| it.allow.covers(&deed) || it.prohibit.covers(&deed);
        let is_free = ends || entry.caller.is_none() && !model.components.iter().any(has_rule);
        if !is_free && let Some(deviation) = self.permit(&deed, model) {
            context.deviations.push(deviation);
            let within = Some(self.top().component);
            let is_out_of_turn = |it: &Component| it.within == within && begins(it);
            if let Some(component) = model.components.iter().position(is_out_of_turn) {
                self.begin(component, entry);
            }
        }
    }

    fn begin(&mut self, component: usize, entry: Entry) {
        self.0.push(Activation {
            component,
            entry,
            ..Activation::default()
        });
    }

    fn awaits(&self, call: &Action, model: &Model) -> bool {
        let Component { entry, exit, .. } = &model.components[self.top().component];
        exit.as_ref()
            .or(entry.as_ref().filter(|entry| entry.0 == "syscall"))
            == Some(call)
    }

    pub fn syscall_returns(&mut self, call: &Action, result: i64, context: &mut Context) {
        if self.awaits(call, context.model) {
            self.end(result, context);
        }
    }

    /// The thread is at an address that some function returns to.
    pub fn reach(&mut self, address: u64, stack: u64, result: i64, context: &mut Context) {
        let model = context.model;
        let returns = |it: &Activation| {
            model.components[it.component].exit.is_none()
                && it
                    .entry
                    .caller
                    .is_some_and(|(to, below)| to == address && stack > below)
        };
        while self.0.last().is_some_and(returns) {
            self.end(result, context);
        }
        if let Some(depth) = self.0.iter().rposition(returns) {
            let outer = &model.components[self.0[depth].component].name;
            let Component { name, exit, .. } = &model.components[self.top().component];
            let expected = match exit {
                Some(exit) => format!("`{exit}`"),
                None => format!("the return of `{name}`"),
            };
            let deviation = self.deviation(format!("`{outer}` returned"), expected);
            context.deviations.push(deviation);
            self.0.truncate(depth + 1);
            self.leave();
        }
    }

    /// The innermost component that speaks of it decides.
    pub fn permit(&self, deed: &Deed, model: &Model) -> Option<Deviation> {
        let component = Some(self.top().component);
        for running in self.0.iter().rev() {
            let it = &model.components[running.component];
            if it.prohibit.covers(deed) {
                return Some(Deviation::prohibited(deed, component, &it.name));
            } else if it.allow.covers(deed) {
                return None;
            }
        }
        let entries = self.ready(model).filter_map(|(_, it)| it.entry.as_ref());
        let alike = entries.filter(|it| it.0 == deed.action.0);
        let expected = one_of(alike.map(|it| format!("`{it}`")));
        Some(Deviation::of_deed(deed, component, expected))
    }

    fn end(&mut self, result: i64, context: &mut Context) {
        let component = self.top().component;
        let checks = &context.model.components[component].afterwards;
        match self.check(checks, result, "ended", context) {
            Ok(()) => context.ended.push(component),
            Err(deviation) => context.deviations.push(*deviation),
        }
        self.leave();
    }

    /// Leaves the innermost component, whose values its own keeps.
    fn leave(&mut self) {
        if let (Some(ended), Some(outer)) = (self.0.pop(), self.0.last_mut()) {
            let ports = ended.ports.into_iter();
            let own = ports.filter(|((owner, _), _)| *owner == ended.component);
            outer.ports.extend(own);
            outer.last = Some(ended.component);
        }
    }

    fn check(
        &mut self,
        checks: &Checks,
        result: i64,
        how: &str,
        context: &Context,
    ) -> Result<(), Box<Deviation>> {
        let component = self.top().component;
        // If a component begins wrongly, its caller is to blame.
        let blamed = self.0[self.0.len() - 1 - usize::from(how == "began")].component;
        let fail = |why: String, expected: String| {
            Box::new(Deviation {
                component: Some(blamed),
                what: format!(
                    "`{}` {how}, and {why}",
                    context.model.components[component].name
                ),
                expected: Some(expected),
                deed: None,
            })
        };
        for (port, expression) in &checks.ports {
            let value = expression.value(&Values {
                thread: self,
                context,
                result,
            });
            let value = value.map_err(|why| fail(why, format!("a value for `{port}`")))?;
            self.0
                .last_mut()
                .into_iter()
                .for_each(|top| _ = top.ports.insert((component, port.clone()), value));
        }
        let values = Values {
            thread: self,
            context,
            result,
        };
        checks.conditions.iter().try_for_each(|(text, condition)| {
            let why = match (condition.value(&values), condition.sides(&values)) {
                (Ok(0), Some([left, right])) => format!("the two sides were {left} and {right}"),
                (Ok(0), None) => "a condition was false".into(),
                (Ok(_), _) => return Ok(()),
                (Err(why), _) => why,
            };
            Err(fail(why, format!("`{text}`")))
        })
    }
}
