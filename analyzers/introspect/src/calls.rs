//! Pairing each system call with its result.
//!
//! A call is seen at the instruction that makes it. Its result is read as the kernel begins its way
//! out, before a signal's delivery can replace it. In a guest that is not understood, the result is
//! whatever RAX holds when the same stack is next returned to.
//!
//! A call of a [hosted ABI](crate::HostedAbi) is carried out by the process's loader, with calls to
//! Linux that are not shown. The last of those leaves the result for the program.

use std::rc::Rc;

use reprise_base::limit;
use reprise_pc::VirtAddr;
use reprise_pc::cpu::bits::gpr::{R8, R9, R10, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use reprise_pc::cpu::paging;
use reprise_replayer::View;
use reprise_replayer::hooks::{Gate, Hook, Hooks};
use rustc_hash::FxHashMap;

use crate::{Linux, LoaderCall, Location, Memory, Task};

/// Every call returns through this, unless the kernel has it inline. It takes the saved registers,
/// among which RAX is at `SAVED_RAX`.
const EXIT_FUNCTION: &str = "syscall_exit_to_user_mode";
/// This takes them too, and delivers any signal. A call that does not pass through it comes back to
/// user mode with its result.
const EXIT_WORK: &str = "exit_to_user_mode_loop";
const SAVED_RAX: u64 = 80;

limit!(
    /// A thread has at most one.
    static OPEN_CALLS = "open-calls",
    1 << 16,
    "system calls in progress at once",
    "the results of the calls in progress are not seen",
);

/// The convention by which a system call was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    X86_64,
    I386,
    /// That of a program which a contest session [hosts](crate::HostedAbi).
    Decree,
}

/// A system call, as it was made and as it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Instructions retired before the one that made the call, and that one's address.
    pub at: u64,
    pub pc: VirtAddr,
    /// Where `pc` was then, if that was asked for. The call itself may unmap it.
    pub location: Option<Location>,
    pub task: Option<Task>,
    pub abi: Abi,
    pub number: u32,
    pub args: [u64; 6],
    /// From -4095 to -1, an error; in DECREE, anything but 0. `None` if the call never returned.
    pub result: Option<i64>,
    /// The bytes that DECREE's `transmit` or `receive` moved, which it may do and yet fail.
    pub moved: Option<u32>,
}

impl SystemCall {
    /// `exit` and `exit_group`.
    fn is_final(&self) -> bool {
        matches!(
            (self.abi, self.number),
            (Abi::X86_64, 60 | 231) | (Abi::I386, 1 | 252)
        )
    }

    fn set_result(&mut self, rax: u64) {
        self.result = Some(match (self.abi, rax as i32) {
            (Abi::X86_64 | Abi::Decree, _) => rax as i64,
            (Abi::I386, error @ -4095..0) => error.into(),
            (Abi::I386, value) => (value as u32).into(),
        });
    }
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Made,
    /// It has returned, or is known never to.
    Over,
}

/// What RAX will hold when the caller next leaves the kernel.
#[derive(Clone, Copy)]
enum Awaited {
    Result,
    Moved,
    Nothing,
}

/// Turns the hooks of the emulator into [`SystemCall`]s.
pub struct CallTracker<'a> {
    linux: Option<(&'a Linux, VirtAddr)>,
    /// Whether a call may return without coming to that address.
    needs_returns: bool,
    /// By the caller: its task, or else its address space and stack.
    open: FxHashMap<(u64, u64), (Rc<SystemCall>, Awaited)>,
    /// Whether calls get their `location`.
    pub locates: bool,
}

impl<'a> CallTracker<'a> {
    pub fn new(linux: Option<&'a Linux>) -> Self {
        let find = |name| linux.and_then(|linux| Some((linux, linux.symbol(name)?)));
        let exit = find(EXIT_FUNCTION);
        Self {
            linux: exit.or_else(|| find(EXIT_WORK)),
            needs_returns: exit.is_none(),
            open: FxHashMap::default(),
            locates: false,
        }
    }

    /// Adds the hooks that [`CallTracker::observe`] must be shown.
    pub fn subscribe(&self, hooks: &mut Hooks) {
        hooks.system_calls = true;
        hooks.returns_to_user |= self.needs_returns;
        hooks
            .addresses
            .extend(self.linux.map(|(_, exit_function)| exit_function));
    }

    /// Returns the calls that have now come to a new stage.
    pub fn observe(&mut self, hook: Hook, view: &View) -> Vec<(Stage, Rc<SystemCall>)> {
        let cpu = view.cpu;
        let current = |memory: &Memory| memory.current().ok().map(|task| (task.address.0, 0));
        let answered = match (hook, self.linux) {
            (Hook::SystemCall { gate, from }, _) => return self.enter(gate, from, view),
            (Hook::Address(address), Some((linux, exit_function))) if address == exit_function => {
                let memory = Memory::new(linux, view.ram, view.disk);
                current(&memory).zip(memory.get(VirtAddr(cpu.gpr[RDI]) + SAVED_RAX).ok())
            }
            (Hook::ReturnToUser, Some((linux, _))) if self.needs_returns => {
                current(&Memory::new(linux, view.ram, view.disk)).zip(Some(cpu.gpr[RAX]))
            }
            (Hook::ReturnToUser, None) => Some(((cpu.cr3, cpu.gpr[RSP]), cpu.gpr[RAX])),
            _ => None,
        };
        answered
            .and_then(|(caller, rax)| Some((Stage::Over, self.leave(caller, rax)?)))
            .into_iter()
            .collect()
    }

    fn leave(&mut self, caller: (u64, u64), rax: u64) -> Option<Rc<SystemCall>> {
        let (call, awaited) = self.open.get_mut(&caller)?;
        match std::mem::replace(awaited, Awaited::Nothing) {
            Awaited::Result => {
                Rc::make_mut(call).set_result(rax);
                return self.open.remove(&caller).map(|(call, _)| call);
            }
            Awaited::Moved => Rc::make_mut(call).moved = rax.try_into().ok(),
            Awaited::Nothing => {}
        }
        None
    }

    /// Takes a call that a loader makes. Says whether it belongs to starting or serving its
    /// program.
    fn note_loader_call(&mut self, caller: (u64, u64), part: LoaderCall) -> bool {
        let Some((_, awaited)) = self
            .open
            .get_mut(&caller)
            .filter(|(call, _)| call.abi == Abi::Decree)
        else {
            return part == LoaderCall::Returns;
        };
        *awaited = match part {
            LoaderCall::Moves => Awaited::Moved,
            LoaderCall::Returns => Awaited::Result,
            LoaderCall::Other => Awaited::Nothing,
        };
        true
    }

    /// The call that a task was in when it ended.
    pub fn abandon(&mut self, task: &Task) -> Option<Rc<SystemCall>> {
        self.open.remove(&(task.address.0, 0)).map(|(call, _)| call)
    }

    /// The calls that have not returned, oldest first.
    pub fn finish(&mut self) -> Vec<Rc<SystemCall>> {
        let mut calls: Vec<_> = self.open.drain().map(|(_, (call, _))| call).collect();
        calls.sort_by_key(|call| call.at);
        calls
    }

    fn enter(&mut self, gate: Gate, pc: VirtAddr, view: &View) -> Vec<(Stage, Rc<SystemCall>)> {
        let &View {
            at, cpu, ram, disk, ..
        } = view;
        let read = |address: u64| {
            let mut bytes = [0; 8];
            paging::peek(ram, cpu.cr3, VirtAddr(address), &mut bytes);
            u64::from_le_bytes(bytes)
        };
        let gpr = &cpu.gpr;
        // The fast 32-bit gates overwrite a register each, so the vDSO leaves an argument on the
        // stack.
        let (stack, args) = match gate {
            Gate::Syscall64 => (
                gpr[RSP],
                [RDI, RSI, RDX, R10, R8, R9].map(|register| gpr[register]),
            ),
            Gate::Int80 => (
                read(gpr[RSP].wrapping_add(24)),
                [RBX, RCX, RDX, RSI, RDI, RBP].map(|register| gpr[register]),
            ),
            Gate::Syscall32 => (
                gpr[RSP],
                [
                    gpr[RBX],
                    gpr[RBP],
                    gpr[RDX],
                    gpr[RSI],
                    gpr[RDI],
                    read(gpr[RSP] & 0xffff_ffff),
                ],
            ),
            Gate::Sysenter => (
                gpr[RBP],
                [
                    gpr[RBX],
                    gpr[RCX],
                    gpr[RDX],
                    gpr[RSI],
                    gpr[RDI],
                    read(gpr[RBP] & 0xffff_ffff),
                ],
            ),
        };
        let memory = self.linux.map(|(linux, _)| Memory::new(linux, ram, disk));
        let number = gpr[RAX] as u32;
        let task = memory.and_then(|memory| memory.task());
        let hosted = memory
            .filter(Memory::in_hosted_program)
            .and_then(|memory| memory.linux.hosted_abi);
        let caller = task
            .as_ref()
            .map_or((cpu.cr3, stack), |task| (task.address.0, 0));
        let by_program = hosted.is_some_and(|abi| pc.0 < abi.program_end);
        if let Some(abi) = hosted
            && !by_program
            && gate == Gate::Syscall64
            && self.note_loader_call(caller, (abi.loader_call)(number))
        {
            return Vec::new();
        }
        let abi = match gate {
            Gate::Syscall64 => Abi::X86_64,
            Gate::Int80 if by_program => Abi::Decree,
            _ => Abi::I386,
        };
        let args = args.map(|arg| {
            if abi == Abi::X86_64 {
                arg
            } else {
                arg & 0xffff_ffff
            }
        });
        let location = memory
            .filter(|_| self.locates)
            .and_then(|memory| memory.symbolize(pc).ok()?);
        let call = Rc::new(SystemCall {
            at: at - 1,
            pc,
            location,
            task,
            abi,
            number,
            args,
            result: None,
            moved: None,
        });

        let replaced = self.open.remove(&caller).map(|(call, _)| call);
        let lost = if OPEN_CALLS.allows(self.open.len() + 1) {
            Vec::new()
        } else {
            self.finish()
        };
        let lost = lost
            .into_iter()
            .chain(replaced)
            .map(|call| (Stage::Over, call));
        let mut stages: Vec<_> = lost.chain([(Stage::Made, Rc::clone(&call))]).collect();
        if call.is_final() {
            stages.push((Stage::Over, call));
        } else {
            // Seccomp stops each of a hosted program's calls, to trap it or to kill.
            self.open.insert(
                caller,
                (
                    call,
                    if by_program {
                        Awaited::Nothing
                    } else {
                        Awaited::Result
                    },
                ),
            );
        }
        stages
    }
}
