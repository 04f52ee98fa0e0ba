//! Seeing each operation of an io_uring, and pairing it with its results.
//!
//! No system call need be made for either, so both are seen inside the kernel. A new request and its
//! entry go to the opcode's `prep` function, whichever thread has taken the entry. A result is
//! posted in a batch, or alone by a worker thread, or as one of a multishot request's many.

use std::rc::Rc;

use reprise_base::limit;
use reprise_pc::VirtAddr;
use rustc_hash::FxHashMap;

use super::{Completion, Operation, Submission};
use crate::structures::{Ring, RingRequest, Structure};
use crate::{Abi, Event, Fault, Guest, Linux, Memory, Result};

limit!(
    static OPEN = "open-operations",
    1 << 17,
    "io_uring operations in progress at once",
    "the results of the operations in progress are not seen",
);

const SUBMIT: &str = "io_submit_sqes";
const CQE_F_BUFFER: u32 = 1 << 0;
const CQE_F_MORE: u32 = 1 << 1;

/// A function of the kernel, by what it is about to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Function {
    /// Takes entries from a ring. The others are sought only once it has run.
    Submit,
    Prepare,
    /// Chooses one of the provided buffers for a request.
    Select,
    /// Makes an iterator over a buffer. That follows a choice, which the request may not keep.
    Import,
    /// Posts the ring's batch of results.
    Flush,
    /// Posts one request's. Newer kernels have it inline.
    Post,
    /// Drops a worker's reference to a request, which is the last if the request is complete.
    FreeWork,
    /// Posts a result that is not the last: given the request, or in older kernels its ring and its
    /// user data.
    PostMore,
    PostMoreByData,
}

pub enum Progress {
    Submitted(Rc<Operation>),
    Completed(Completion),
    /// [`IoRings::addresses`] has changed.
    Resubscribe,
}

/// Turns the events at some addresses of the kernel into [`Operation`]s.
#[derive(Default)]
pub struct IoRings {
    functions: FxHashMap<VirtAddr, Function>,
    /// By opcode.
    preparers: Vec<VirtAddr>,
    /// By the address of each request.
    open: FxHashMap<VirtAddr, Open>,
    /// The newest of those for each ring and user data.
    by_data: FxHashMap<(VirtAddr, u64), VirtAddr>,
    /// The request for which each thread is choosing a buffer, by the thread's address.
    selecting: FxHashMap<VirtAddr, VirtAddr>,
}

#[derive(Clone)]
struct Open {
    operation: Rc<Operation>,
    ring: VirtAddr,
    /// The provided buffer that was last chosen for it.
    selected: Option<u64>,
}

impl IoRings {
    pub fn new(linux: Option<&Linux>) -> Self {
        let submit = linux.and_then(|linux| linux.symbol(SUBMIT));
        Self {
            functions: submit
                .map(|it| (it, Function::Submit))
                .into_iter()
                .collect(),
            ..Self::default()
        }
    }

    /// Those to subscribe to, beside system calls.
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.functions.keys().copied()
    }

    /// Takes any event.
    pub fn observe(&mut self, event: &Event, guest: &Guest) -> Result<Vec<Progress>> {
        match (*event, guest.memory()) {
            (Event::Address(address), Some(memory))
                if let Some(&function) = self.functions.get(&address) =>
            {
                self.reach(function, guest, &memory)
            }
            (Event::SystemCall(call), Some(_))
                if self.functions.is_empty()
                    && call.result >= Some(0)
                    && super::name(call) == Some("io_uring_setup") =>
            {
                Err(Fault::Unknown(SUBMIT))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The operations that are still open, oldest first.
    pub fn finish(&mut self) -> Vec<Completion> {
        self.by_data.clear();
        self.selecting.clear();
        let mut open = Vec::from_iter(self.open.drain().map(|(_, it)| unfinished(it)));
        open.sort_by_key(|it| it.operation.at);
        open
    }

    fn reach(
        &mut self,
        function: Function,
        guest: &Guest,
        memory: &Memory,
    ) -> Result<Vec<Progress>> {
        let first = VirtAddr(guest.argument(0));
        let argument = |index| guest.argument(index) as u32;
        let request = RingRequest::at(memory, first);
        let (requests, more) = match function {
            Function::Submit => return self.find_functions(memory),
            Function::Prepare => return self.submit(request, guest, memory),
            Function::Select => {
                let request = VirtAddr(guest.argument(RingRequest::argument_of_select(memory)));
                self.selecting.insert(memory.current()?.address, request);
                return Ok(Vec::new());
            }
            Function::Import => {
                let request = self.selecting.remove(&memory.current()?.address);
                if let Some(open) = request.and_then(|it| self.open.get_mut(&it)) {
                    open.selected = Some(guest.argument(1));
                }
                return Ok(Vec::new());
            }
            Function::Flush => (Ring::at(memory, first).completed()?, None),
            Function::Post => (vec![request], None),
            Function::FreeWork => {
                let request = RingRequest::of_work(memory, first)?;
                let is_complete = request.references()? == 1;
                (Vec::from_iter(is_complete.then_some(request)), None)
            }
            Function::PostMore => (vec![request], Some([1, 2].map(argument))),
            Function::PostMoreByData => {
                let address = self.by_data.get(&(first, guest.argument(1)));
                let address = address.filter(|_| argument(3) & CQE_F_MORE != 0);
                let request = address.map(|&address| RingRequest::at(memory, address));
                (Vec::from_iter(request), Some([2, 3].map(argument)))
            }
        };
        let completions = requests
            .into_iter()
            .map(|request| self.complete(request, more, memory));
        completions
            .filter_map(Result::transpose)
            .map(|it| it.map(Progress::Completed))
            .collect()
    }

    fn find_functions(&mut self, memory: &Memory) -> Result<Vec<Progress>> {
        let linux = memory.linux;
        let preparers = RingRequest::preparers(memory)?;
        let mut functions =
            FxHashMap::from_iter(preparers.iter().map(|&it| (it, Function::Prepare)));
        functions.insert(
            linux.function("__io_submit_flush_completions")?,
            Function::Flush,
        );
        functions.insert(linux.function("io_wq_put_work")?, Function::FreeWork);
        functions.insert(linux.function("import_ubuf")?, Function::Import);
        functions.insert(linux.function("io_buffer_select")?, Function::Select);
        for name in ["io_req_complete_post", "__io_req_complete_post"] {
            functions.extend(
                linux
                    .entries(name)
                    .into_iter()
                    .map(|it| (it, Function::Post)),
            );
        }
        match linux.symbol("io_req_post_cqe") {
            Some(address) => functions.insert(address, Function::PostMore),
            // From 6.2 to 6.9 multishot results go by other ways, which are not known here.
            None if linux
                .symbol("io_aux_cqe")
                .or(linux.symbol("io_fill_cqe_req_aux"))
                .is_some() =>
            {
                return Err(Fault::Unknown("io_req_post_cqe"));
            }
            None => functions.insert(linux.function("io_post_aux_cqe")?, Function::PostMoreByData),
        };
        self.functions = functions;
        self.preparers = preparers;
        Ok(vec![Progress::Resubscribe])
    }

    fn submit(
        &mut self,
        request: RingRequest,
        guest: &Guest,
        memory: &Memory,
    ) -> Result<Vec<Progress>> {
        let pc = VirtAddr(guest.cpu.rip);
        // One opcode's function may call another's.
        if self.preparers.get(usize::from(request.opcode()?)) != Some(&pc) {
            return Ok(Vec::new());
        }
        let entry = Submission(memory.get(VirtAddr(guest.argument(1)))?);
        let ring = request.ring()?;
        let is_polled = ring.is_polled()?;
        let current = memory.current()?;
        let abi = if current.is_in_32_bit_call()? {
            Abi::I386
        } else {
            Abi::X86_64
        };
        let task = if is_polled {
            current.leader()?
        } else {
            current
        };
        let operation = Rc::new(Operation {
            at: guest.at,
            pc,
            task: task.describe()?,
            is_polled,
            abi,
            entry,
            io: entry.io(abi, guest),
        });

        let mut lost = Vec::from_iter(self.close(request.address).map(unfinished));
        if !OPEN.allows(self.open.len() + 1) {
            lost.extend(self.finish());
        }
        let open = Open {
            operation: Rc::clone(&operation),
            ring: ring.address,
            selected: None,
        };
        self.open.insert(request.address, open);
        self.by_data
            .insert((ring.address, entry.user_data()), request.address);
        let lost = lost.into_iter().map(Progress::Completed);
        Ok(lost.chain([Progress::Submitted(operation)]).collect())
    }

    fn close(&mut self, request: VirtAddr) -> Option<Open> {
        let open = self.open.remove(&request)?;
        self.selecting.retain(|_, it| *it != request);
        let key = (open.ring, open.operation.entry.user_data());
        if self.by_data.get(&key) == Some(&request) {
            self.by_data.remove(&key);
        }
        Some(open)
    }

    /// `more` has the result and its flags, if it is not the last. A request may come here twice,
    /// and the second time it is no longer open.
    fn complete(
        &mut self,
        request: RingRequest,
        more: Option<[u32; 2]>,
        memory: &Memory,
    ) -> Result<Option<Completion>> {
        let open = match more {
            Some(_) => self.open.get(&request.address).cloned(),
            None => self.close(request.address),
        };
        let Some(Open {
            operation,
            selected,
            ..
        }) = open
        else {
            return Ok(None);
        };
        let [result, flags] = match more {
            Some(posted) => posted,
            None => [request.result()?, request.result_flags()?],
        };
        let selected = match operation.entry.opcode().like {
            _ if flags & CQE_F_BUFFER == 0 => None,
            "pread64" | "preadv" => selected,
            "recv" if !operation.entry.is_bundle() => selected,
            _ => None,
        };
        let mut completion = Completion {
            result: Some(result as i32),
            is_last: more.is_none(),
            thread: memory.task().filter(|it| it.pid == operation.task.pid),
            file: None,
            selected,
            operation,
        };
        if completion.length().is_some() {
            completion.file = request.file()?.map(|file| file.address);
        }
        Ok(Some(completion))
    }
}

fn unfinished(open: Open) -> Completion {
    Completion {
        operation: open.operation,
        result: None,
        is_last: true,
        thread: None,
        file: None,
        selected: None,
    }
}
