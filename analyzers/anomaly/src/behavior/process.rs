//! A process that runs the model's program: its symbols, its threads and its critical data.

use std::collections::{BTreeMap, HashMap};

use reprise_pass::bits::gpr::{RAX, RSP};
use reprise_pass::syscalls;
use reprise_pass::{Access, Fault, Guest, Memory, SystemCall, VirtAddr};

use crate::behavior::data::Watched;
use crate::behavior::model::expression::{Expression, Name};
use crate::behavior::model::{Deed, Model};
use crate::behavior::thread::{Deviation, Entry, Setting, Symbols, Thread};

#[derive(Clone, Default)]
pub struct Process {
    pub symbols: Symbols,
    /// The model's functions, by where they begin.
    pub functions: BTreeMap<VirtAddr, Deed>,
    pub threads: HashMap<u32, Thread>,
    /// By their places in the model.
    pub data: BTreeMap<usize, Watched>,
}

/// One step of one thread.
pub struct Turn<'a> {
    pub model: &'a Model,
    pub guest: &'a Guest<'a>,
    pub tid: u32,
    /// What comes of it: components that have ended as they should, a new place that a function
    /// returns to, and whether anything else that must be watched has changed.
    pub ended: Vec<usize>,
    pub returns_to: Option<VirtAddr>,
    pub has_changed: bool,
    /// The critical data that was due and could not be found, by its place in the model, and why.
    pub unfound: Vec<(usize, String)>,
}

impl Process {
    /// Looks for the symbols that it lacks in all that is mapped, the program first.
    pub fn find_symbols(&mut self, memory: &Memory, turn: &mut Turn) -> Result<(), Fault> {
        let Some(mm) = memory.current()?.mm()? else {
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
                if turn.model.symbols.contains_key(name) && !self.symbols.contains_key(name) {
                    let call = Deed("call", name.into());
                    let start = linked.start.wrapping_add(bias);
                    self.symbols
                        .insert(name.into(), start..linked.end.wrapping_add(bias));
                    self.functions.extend(
                        turn.model
                            .calls
                            .contains(&call)
                            .then_some((VirtAddr(start), call)),
                    );
                    turn.has_changed = true;
                }
            }
        }
        Ok(())
    }

    /// Begins to watch the data that is `due`, if it can be found.
    pub fn watch(&mut self, due: impl Fn(Option<usize>) -> bool, turn: &mut Turn) {
        for (place, data) in turn
            .model
            .data
            .iter()
            .enumerate()
            .filter(|(_, data)| due(data.after))
        {
            let setting = Setting {
                model: turn.model,
                symbols: &self.symbols,
                guest: turn.guest,
                ended: &mut Vec::new(),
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
                    .entry(turn.tid)
                    .or_default()
                    .value(&data.at, &setting),
                size,
            ) {
                (Ok(_), Some(0)) => turn.unfound.push((place, "its symbol has no size".into())),
                (Err(why), _) => turn.unfound.push((place, why)),
                (Ok(start), Some(size))
                    if data.after.is_some() || !self.data.contains_key(&place) =>
                {
                    self.data
                        .insert(place, Watched::new(start as u64, size, turn.guest));
                    turn.has_changed = true;
                }
                _ => {}
            }
        }
    }

    fn step(
        &mut self,
        turn: &mut Turn,
        step: impl FnOnce(&mut Thread, &mut Setting) -> Result<(), Deviation>,
    ) -> Result<(), Deviation> {
        let mut setting = Setting {
            model: turn.model,
            symbols: &self.symbols,
            guest: turn.guest,
            ended: &mut turn.ended,
        };
        step(self.threads.entry(turn.tid).or_default(), &mut setting)?;
        let ended = turn.ended.clone();
        self.watch(
            |after| after.is_some_and(|after| ended.contains(&after)),
            turn,
        );
        Ok(())
    }

    /// In user code.
    pub fn reach(&mut self, address: VirtAddr, turn: &mut Turn) -> Result<(), Deviation> {
        let guest = turn.guest;
        let width = turn.guest.cpu.bitness() as usize / 8;
        let stack = guest.cpu.gpr[RSP];
        let rax = guest.cpu.gpr[RAX];
        let result = if width == 8 {
            rax as i64
        } else {
            (rax as i32).into()
        };
        self.step(turn, |thread, setting| {
            thread.comes_to(address.0, stack, result, setting)
        })?;
        let Some(call) = self.functions.get(&address).cloned() else {
            return Ok(());
        };
        let word = |place: usize| guest.user_word(VirtAddr(stack) + (place * width) as u64, width);
        let arguments = std::array::from_fn(|place| {
            if width == 8 {
                guest.argument(place)
            } else {
                word(place + 1)
            }
        });
        turn.returns_to = Some(VirtAddr(word(0)));
        self.step(turn, |thread, setting| {
            thread.call(
                &call,
                Entry {
                    arguments,
                    caller: Some((word(0), stack)),
                },
                setting,
            )
        })
    }

    pub fn system_call(
        &mut self,
        call: &SystemCall,
        is_over: bool,
        turn: &mut Turn,
    ) -> Result<(), Deviation> {
        let deed = Deed("syscall", syscalls::name(call).unwrap_or_default().into());
        match (is_over, call.result) {
            _ if !turn.model.calls.contains(&deed) => Ok(()),
            (false, _) => self.step(turn, |it, setting| {
                it.call(
                    &deed,
                    Entry {
                        arguments: call.args,
                        caller: None,
                    },
                    setting,
                )
            }),
            (true, result) => self.step(turn, |it, setting| {
                it.syscall_returns(&deed, result.unwrap_or(0), setting)
            }),
        }
    }

    pub fn permit(&mut self, deed: &Deed, turn: &Turn) -> Result<(), Deviation> {
        self.threads
            .entry(turn.tid)
            .or_default()
            .permit(deed, turn.model)
    }

    /// A thread is about to run user code.
    pub fn resume(&mut self, turn: &mut Turn) -> Result<(), Deviation> {
        let followed = Vec::from_iter(
            self.data
                .iter_mut()
                .map(|(&place, data)| (place, data.follow(turn.guest))),
        );
        followed
            .into_iter()
            .try_for_each(|(place, (has_moved, written))| {
                turn.has_changed |= has_moved;
                written.map_or(Ok(()), |offset| {
                    self.written(place, offset, Some(turn.tid), turn.model)
                })
            })
    }

    /// `tid` is the thread that made it, if that is one of this process's.
    pub fn store(
        &mut self,
        access: &Access,
        tid: Option<u32>,
        model: &Model,
    ) -> Result<(), Deviation> {
        let hits = Vec::from_iter(
            self.data
                .iter_mut()
                .filter_map(|(&place, data)| Some((place, data.store(access)?))),
        );
        hits.into_iter()
            .try_for_each(|(place, offset)| self.written(place, offset, tid, model))
    }

    fn written(
        &self,
        place: usize,
        offset: usize,
        tid: Option<u32>,
        model: &Model,
    ) -> Result<(), Deviation> {
        let data = &model.data[place];
        let outsider = Thread::default();
        let thread = tid
            .and_then(|tid| self.threads.get(&tid))
            .unwrap_or(&outsider);
        if tid.is_some() && data.writers.iter().any(|&writer| thread.is_in(writer)) {
            return Ok(());
        }
        let writers = Vec::from_iter(
            data.writers
                .iter()
                .map(|&writer| format!("`{}`", model.components[writer].name)),
        );
        let expected = if writers.is_empty() {
            "no store".into()
        } else {
            format!("stores only by {}", writers.join(" or "))
        };
        let who = if tid.is_some() {
            "it"
        } else {
            "another process or a device"
        };
        Err(thread.deviation(
            format!("{who} wrote byte {offset} of `{}`", data.name),
            expected,
        ))
    }
}
