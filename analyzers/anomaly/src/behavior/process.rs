//! A process that runs the model's program: its symbols, its threads and its critical data.

use std::collections::{BTreeMap, HashMap};

use reprise_pass::bits::gpr::{RAX, RSP};
use reprise_pass::syscalls;
use reprise_pass::{Access, Fault, Guest, Memory, PhysAddr, SystemCall, VirtAddr};

use crate::behavior::data::Watched;
use crate::behavior::deviation::Deviation;
use crate::behavior::model::expression::{Expression, Name};
use crate::behavior::model::{Action, Model};
use crate::behavior::observer::Deed;
use crate::behavior::thread::{Context, Entry, Symbols, Thread};

#[derive(Clone, Default)]
pub struct Process {
    pub symbols: Symbols,
    /// The model's functions, by where they begin.
    pub functions: BTreeMap<VirtAddr, Action>,
    pub threads: HashMap<u32, Thread>,
    /// By their indices in the model.
    pub data: BTreeMap<usize, Watched>,
}

/// One step of one thread.
pub struct Step<'a> {
    pub model: &'a Model,
    pub guest: &'a Guest<'a>,
    pub tid: u32,
    /// What comes of it: components that have ended as they should, a new place that a function
    /// returns to, and whether anything else that must be watched has changed.
    pub ended: Vec<usize>,
    pub returns_to: Option<VirtAddr>,
    pub has_changed: bool,
    /// The critical data that was due and could not be found, by its index in the model, and why.
    pub missing: Vec<(usize, String)>,
    pub deviations: Vec<Deviation>,
}

impl<'a> Step<'a> {
    pub fn new(model: &'a Model, guest: &'a Guest<'a>, tid: u32) -> Self {
        Self {
            model,
            guest,
            tid,
            ended: Vec::new(),
            returns_to: None,
            has_changed: false,
            missing: Vec::new(),
            deviations: Vec::new(),
        }
    }
}

impl Process {
    /// Looks for the symbols that it lacks in all that is mapped, the program first.
    pub fn find_symbols(&mut self, memory: &Memory, step: &mut Step) -> Result<(), Fault> {
        let is_needed = !step.model.symbols.is_empty();
        let Some(mm) = memory.current()?.mm()?.filter(|_| is_needed) else {
            return Ok(());
        };
        for mapping in mm.mappings()? {
            // A file that is no program has none.
            let Some(program) = (mapping.offset()? == 0)
                .then(|| memory.program(mapping).ok())
                .flatten()
            else {
                continue;
            };
            let bias = mapping.start()?.0.wrapping_sub(program.base());
            for (name, linked) in program
                .symbols()
                .filter_map(|(name, at)| Some((str::from_utf8(name).ok()?, at)))
            {
                if step.model.symbols.contains_key(name) && !self.symbols.contains_key(name) {
                    let call = Action("call", name.into());
                    let start = linked.start.wrapping_add(bias);
                    self.symbols
                        .insert(name.into(), start..linked.end.wrapping_add(bias));
                    if step.model.functions.contains(name) {
                        self.functions.insert(VirtAddr(start), call);
                    }
                    step.has_changed = true;
                }
            }
        }
        Ok(())
    }

    /// Begins to watch the data that is `due`, if it can be found.
    pub fn watch(&mut self, due: impl Fn(Option<usize>) -> bool, step: &mut Step) {
        for (index, data) in step
            .model
            .data
            .iter()
            .enumerate()
            .filter(|(_, data)| due(data.after))
        {
            let context = Context {
                model: step.model,
                symbols: &self.symbols,
                guest: step.guest,
                ended: &mut Vec::new(),
                deviations: &mut Vec::new(),
            };
            let size = data.size.or_else(|| match &data.at {
                Expression::Name(Name::Symbol(name)) => self
                    .symbols
                    .get(name)
                    .map(|it| it.end.wrapping_sub(it.start)),
                _ => None,
            });
            match (
                self.threads
                    .entry(step.tid)
                    .or_default()
                    .value(&data.at, &context),
                size,
            ) {
                (Ok(_), Some(0)) => step.missing.push((index, "its symbol has no size".into())),
                (Err(why), _) => step.missing.push((index, why)),
                (Ok(start), Some(size))
                    if data.after.is_some() || !self.data.contains_key(&index) =>
                {
                    self.data
                        .insert(index, Watched::new(start as u64, size, step.guest));
                    step.has_changed = true;
                }
                _ => {}
            }
        }
    }

    fn advance(&mut self, step: &mut Step, advance: impl FnOnce(&mut Thread, &mut Context)) {
        let mut context = Context {
            model: step.model,
            symbols: &self.symbols,
            guest: step.guest,
            ended: &mut step.ended,
            deviations: &mut step.deviations,
        };
        advance(self.threads.entry(step.tid).or_default(), &mut context);
        let ended = step.ended.clone();
        self.watch(
            |after| after.is_some_and(|after| ended.contains(&after)),
            step,
        );
    }

    /// In user code.
    pub fn reach(&mut self, address: VirtAddr, step: &mut Step) {
        let guest = step.guest;
        let width = step.guest.cpu.bitness() as usize / 8;
        let stack = guest.cpu.gpr[RSP];
        let rax = guest.cpu.gpr[RAX];
        let result = if width == 8 {
            rax as i64
        } else {
            (rax as i32).into()
        };
        self.advance(step, |thread, context| {
            thread.reach(address.0, stack, result, context);
        });
        let Some(call) = self.functions.get(&address).cloned() else {
            return;
        };
        let word = |index: usize| guest.user_word(VirtAddr(stack) + (index * width) as u64, width);
        let arguments = std::array::from_fn(|index| {
            if width == 8 {
                guest.argument(index)
            } else {
                word(index + 1)
            }
        });
        step.returns_to = Some(VirtAddr(word(0)));
        let entry = Entry {
            arguments,
            caller: Some((word(0), stack)),
        };
        self.advance(step, |thread, context| thread.call(&call, entry, context));
    }

    pub fn system_call(&mut self, call: &SystemCall, is_over: bool, step: &mut Step) {
        let name = syscalls::name(call).filter(|&it| step.model.system_calls.contains(it));
        let Some(action) = name.map(|name| Action("syscall", name.into())) else {
            return;
        };
        let entry = Entry {
            arguments: call.args,
            caller: None,
        };
        self.advance(step, |thread, context| match is_over {
            true => thread.syscall_returns(&action, call.result.unwrap_or(0), context),
            false => thread.call(&action, entry, context),
        });
    }

    pub fn permit(&self, deed: &Deed, tid: u32, model: &Model) -> Option<Deviation> {
        match self.threads.get(&tid) {
            Some(thread) => thread.permit(deed, model),
            None => Thread::default().permit(deed, model),
        }
    }

    /// A thread is about to run user code.
    pub fn resume(&mut self, step: &mut Step) {
        let followed = Vec::from_iter(
            self.data
                .iter_mut()
                .map(|(&index, data)| (index, data.follow(step.guest))),
        );
        for (index, (has_moved, written)) in followed {
            step.has_changed |= has_moved;
            let deviation =
                written.and_then(|it| self.written(index, it, Some(step.tid), step.model));
            step.deviations.extend(deviation);
        }
    }

    pub fn watches(&self, address: PhysAddr) -> bool {
        let mut spans = self.data.values().flat_map(Watched::spans);
        spans.any(|span| span.contains(&address))
    }

    /// `tid` is the thread that made it, if that is one of this process's.
    pub fn store(&mut self, access: &Access, tid: Option<u32>, model: &Model) -> Vec<Deviation> {
        let hits = Vec::from_iter(
            self.data
                .iter_mut()
                .filter_map(|(&index, data)| Some((index, data.store(access)?))),
        );
        hits.into_iter()
            .filter_map(|(index, offset)| self.written(index, offset, tid, model))
            .collect()
    }

    fn written(
        &self,
        index: usize,
        offset: usize,
        tid: Option<u32>,
        model: &Model,
    ) -> Option<Deviation> {
        let data = &model.data[index];
        let outsider = Thread::default();
        let thread = tid
            .and_then(|tid| self.threads.get(&tid))
            .unwrap_or(&outsider);
        if tid.is_some() && data.writers.iter().any(|&writer| thread.is_in(writer)) {
            return None;
        }
        let writers = Vec::from_iter(
            data.writers
                .iter()
                .map(|&writer| format!("`{}`", model.components[writer].name)),
        );
        let expected = if writers.is_empty() {
            format!("no store to `{}`", data.name)
        } else {
            format!("stores to `{}` only by {}", data.name, writers.join(" or "))
        };
        let who = if tid.is_some() {
            "the process"
        } else {
            "another process or a device"
        };
        Some(thread.deviation(
            format!("{who} wrote byte {offset} of `{}`", data.name),
            expected,
        ))
    }
}
