//! One client's connection, and gdbstub's callbacks for reading registers, memory and threads.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

use gdbstub::common::{Pid, Tid};
use gdbstub::target::ext::auxv::AuxvOps;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{MultiThreadBase, MultiThreadResumeOps};
use gdbstub::target::ext::breakpoints::BreakpointsOps;
use gdbstub::target::ext::exec_file::ExecFileOps;
use gdbstub::target::ext::extended_mode::{
    Args, AttachKind, CurrentActivePid, CurrentActivePidOps, ExtendedMode, ExtendedModeOps,
    ShouldTerminate,
};
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::libraries::LibrariesSvr4Ops;
use gdbstub::target::ext::target_description_xml_override::TargetDescriptionXmlOverrideOps;
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};
use reprise_pc::VirtAddr;

use super::Server;
use super::registers::{RegisterFile, Values, X86};
use super::transport::{Transport, copy};
use crate::monitor::Monitor;
use crate::{Direction, Result, Stops, Subject};

const EFAULT: u8 = 14;

/// The state of one connection, which is gdbstub's `Target`.
pub(super) struct Client<'s, 'a> {
    pub server: &'s mut Server<'a>,
    pub transport: Transport,
    /// The subject when the client connected. That decides which registers it expects.
    subject: Subject,
    /// The `target.xml` that describes those registers.
    pub description: String,
    /// The contents of `/proc/PID/maps` when the client last opened it.
    pub maps: String,
    /// Each thread's ID and name, as they were last listed.
    threads: Vec<(u32, String)>,
    pub stops: Stops,
    /// The thread that the last `Hc` packet chose.
    pub hc_thread: Option<u32>,
    /// The thread that the last `vCont` packet asked to continue.
    pub vcont_thread: Option<u32>,
    /// The direction of the move that is asked for.
    pub direction: Direction,
    /// The thread to step, or `None` to continue.
    pub stepping: Option<u32>,
    /// Whether the next move ends where it begins, as `monitor stay` asks.
    pub stay_put: bool,
}

pub(super) fn thread_id(number: u32) -> Tid {
    Tid::new(number as usize).unwrap_or(Tid::MIN)
}

impl<'s, 'a> Client<'s, 'a> {
    pub fn new(server: &'s mut Server<'a>, connection: OwnedFd) -> Self {
        let mut client = Self {
            subject: server.session.subject.clone(),
            server,
            transport: Transport::new(connection),
            description: String::new(),
            maps: String::new(),
            threads: Vec::new(),
            stops: Stops::default(),
            hc_thread: None,
            vcont_thread: None,
            direction: Direction::Forward,
            stepping: None,
            stay_put: false,
        };
        client.description = client
            .registers(0)
            .map(|registers| registers.description())
            .unwrap_or_default();
        client
    }

    /// Runs a monitor command, and returns the body of the reply. That is one packet, since GDB
    /// reads no second one after a Ctrl-C.
    pub fn monitor(&mut self, command: &[u8]) -> String {
        let Self {
            server:
                Server {
                    session,
                    interrupt,
                    sanitize,
                    ..
                },
            transport,
            stops,
            stay_put,
            ..
        } = self;
        interrupt.store(false, Ordering::Relaxed);
        let interrupt = &mut || interrupt.load(Ordering::Relaxed) || transport.take_interrupt();
        let lines = Monitor {
            session,
            stops,
            stay_put,
            interrupt,
        }
        .run(&String::from_utf8_lossy(command));
        let output: String = lines.iter().map(|line| sanitize(line) + "\n").collect();
        if output.is_empty() {
            "OK".into()
        } else {
            hex::encode(output)
        }
    }

    /// Falls back on the thread that stopped, since after a monitor command the client may ask for
    /// one that is no longer there.
    fn registers(&mut self, thread: u32) -> Result<RegisterFile> {
        let session = &mut self.server.session;
        let registers = session
            .registers(thread)
            .or_else(|_| session.registers(session.thread))?;
        Ok(RegisterFile::new(
            &self.subject,
            &registers,
            [session.at, session.subject_number],
        ))
    }
}

/// Implements the methods by which a target tells gdbstub that it has an extension.
macro_rules! support {
    ($($method:ident: $ops:ty,)*) => {$(
        fn $method(&mut self) -> Option<$ops> {
            Some(self)
        }
    )*};
}
pub(super) use support;

impl Target for Client<'_, '_> {
    type Arch = X86;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, X86, Infallible> {
        BaseOps::MultiThread(self)
    }

    support! {
        support_auxv: AuxvOps<'_, Self>,
        support_breakpoints: BreakpointsOps<'_, Self>,
        support_exec_file: ExecFileOps<'_, Self>,
        support_extended_mode: ExtendedModeOps<'_, Self>,
        support_host_io: HostIoOps<'_, Self>,
        support_libraries_svr4: LibrariesSvr4Ops<'_, Self>,
        support_target_description_xml_override: TargetDescriptionXmlOverrideOps<'_, Self>,
    }
}

impl MultiThreadBase for Client<'_, '_> {
    fn read_registers(&mut self, values: &mut Values, thread: Tid) -> TargetResult<(), Self> {
        *values = self.registers(thread.get() as u32).map_err(drop)?.values();
        Ok(())
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        let Server {
            session, symbols, ..
        } = self.server;
        let read = session.read(VirtAddr(address), buffer).map_err(drop)?;
        if read > 0 {
            return Ok(read);
        }
        // It may be in a library that is not loaded yet.
        let code = symbols.code_at(address).ok_or(TargetError::Errno(EFAULT))?;
        Ok(copy(code, 0, buffer.len(), buffer))
    }

    fn write_registers(&mut self, _: &Values, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, _: u64, _: &[u8], _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        let session = &mut self.server.session;
        self.threads = session
            .threads()
            .unwrap_or_else(|_| vec![(session.thread, String::new())]);
        self.threads
            .iter()
            .for_each(|&(thread, _)| list(thread_id(thread)));
        Ok(())
    }

    support! {
        support_resume: MultiThreadResumeOps<'_, Self>,
        support_thread_extra_info: ThreadExtraInfoOps<'_, Self>,
    }
}

impl ThreadExtraInfo for Client<'_, '_> {
    fn thread_extra_info(&self, thread: Tid, buffer: &mut [u8]) -> Result<usize, Infallible> {
        let name = self
            .threads
            .iter()
            .find(|&&(tid, _)| thread_id(tid) == thread)
            .map_or("", |(_, name)| name);
        Ok(copy(
            (self.server.sanitize)(name).as_bytes(),
            0,
            buffer.len(),
            buffer,
        ))
    }
}

/// gdbstub tells a client the process's ID only in extended mode. Nothing else of it is supported.
impl ExtendedMode for Client<'_, '_> {
    fn run(&mut self, _: Option<&[u8]>, _: Args) -> TargetResult<Pid, Self> {
        Err(TargetError::NonFatal)
    }

    fn attach(&mut self, _: Pid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn query_if_attached(&mut self, _: Pid) -> TargetResult<AttachKind, Self> {
        Ok(AttachKind::Attach)
    }

    fn kill(&mut self, _: Option<Pid>) -> TargetResult<ShouldTerminate, Self> {
        Ok(ShouldTerminate::Yes)
    }

    fn restart(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    support! {
        support_current_active_pid: CurrentActivePidOps<'_, Self>,
    }
}

impl CurrentActivePid for Client<'_, '_> {
    fn current_active_pid(&mut self) -> Result<Pid, Infallible> {
        Ok(thread_id(
            self.subject.process().map_or(1, |process| process.pid),
        ))
    }
}
