//! One client's connection, and what it can read.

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
use super::wire::{Wire, copy};
use crate::monitor::Monitor;
use crate::{Direction, Result, Stops, Subject};

const EFAULT: u8 = 14;

pub(super) struct Client<'s, 'a> {
    pub server: &'s mut Server<'a>,
    pub wire: Wire,
    /// As it was when the client came, which is when it learns what registers there are.
    subject: Subject,
    pub description: String,
    /// As of the last time that it was opened.
    pub maps: String,
    /// As they were last listed.
    threads: Vec<(u32, String)>,
    pub stops: Stops,
    /// The thread that `Hc` has named, and the one that `vCont` has.
    pub chosen: Option<u32>,
    pub named: Option<u32>,
    /// The move that is asked for, and the thread that steps.
    pub motion: (Direction, Option<u32>),
    /// Whether that is to end where it begins.
    pub stays: bool,
}

pub(super) fn id(number: u32) -> Tid {
    Tid::new(number as usize).unwrap_or(Tid::MIN)
}

impl<'s, 'a> Client<'s, 'a> {
    pub fn new(server: &'s mut Server<'a>, connection: OwnedFd) -> Self {
        let (description, maps, threads, stops, chosen, named, stays) = Default::default();
        let subject = server.session.subject.clone();
        let wire = Wire::new(connection);
        let motion = (Direction::Forward, None);
        let mut client = Self {
            server,
            wire,
            subject,
            description,
            maps,
            threads,
            stops,
            chosen,
            named,
            motion,
            stays,
        };
        client.description = client
            .registers(0)
            .map(|registers| registers.description())
            .unwrap_or_default();
        client
    }

    /// Returns the reply. It is one packet, since GDB reads no second after a Ctrl-C.
    pub fn monitor(&mut self, command: &[u8]) -> String {
        let Self {
            server:
                Server {
                    session,
                    interrupt,
                    harmless,
                    ..
                },
            wire,
            stops,
            stays,
            ..
        } = self;
        interrupt.store(false, Ordering::Relaxed);
        let interrupt = &mut || interrupt.load(Ordering::Relaxed) || wire.take_interrupt();
        let lines = Monitor {
            session,
            stops,
            stays,
            interrupt,
        }
        .run(&String::from_utf8_lossy(command));
        let output: String = lines.iter().map(|line| harmless(line) + "\n").collect();
        if output.is_empty() {
            "OK".into()
        } else {
            hex::encode(output)
        }
    }

    /// After a monitor command, the client may ask for a thread that is no longer there.
    fn registers(&mut self, thread: u32) -> Result<RegisterFile> {
        let session = &mut self.server.session;
        let registers = session
            .registers(thread)
            .or_else(|_| session.registers(session.thread))?;
        Ok(RegisterFile::new(
            &self.subject,
            &registers,
            [session.at, session.view],
        ))
    }
}

/// Declares the extensions that it has.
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
        match self
            .server
            .session
            .read(VirtAddr(address), buffer)
            .map_err(drop)?
        {
            0 => Ok(copy(
                self.server
                    .symbols
                    .1
                    .code_at(address)
                    .ok_or(TargetError::Errno(EFAULT))?,
                0,
                buffer.len(),
                buffer,
            )),
            read => Ok(read),
        }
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
            .for_each(|&(thread, _)| list(id(thread)));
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
            .find(|&&(tid, _)| id(tid) == thread)
            .map_or("", |(_, name)| name);
        Ok(copy(
            (self.server.harmless)(name).as_bytes(),
            0,
            buffer.len(),
            buffer,
        ))
    }
}

/// Only so does the stub tell a client the process's ID.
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
        Ok(id(self.subject.process().map_or(1, |process| process.pid)))
    }
}
