//! Taking note of a send as it enters the kernel's socket layer.

use std::ops::Range;
use std::rc::Rc;

use reprise_pass::network::{Request, Work};
use reprise_pass::structures::{FileId, Inode, Sock, Socket, TaskStruct};
use reprise_pass::syscalls::Io;
use reprise_pass::{Fault, Finding, Findings, Guest, Memory, VirtAddr, readable};

use super::Services;
use super::scanner::Search;
use super::send::SendRequest;
use super::sockets::OpenSocket;
use crate::site::Site;

/// Where the bytes of a send come from.
#[derive(Default)]
struct Source {
    buffers: Vec<Range<u64>>,
    file: Option<(String, FileId)>,
    is_flag_file: bool,
}

impl Services {
    pub(super) fn begin_send(
        &mut self,
        guest: &Guest,
        memory: &Memory,
        findings: &mut Findings,
    ) -> Result<(), Fault> {
        self.files.refresh(memory, &mut self.search.values);
        let task = memory.current()?;
        let inode = Inode::of_socket(memory, VirtAddr(guest.argument(0)))?;
        let sock = Sock::of(inode)?;
        let socket = sock.describe()?;
        let open = self.sends.call_of(task.address);
        let io = open.and_then(|open| {
            let message = Io::message(&open.call, guest, open.count);
            message.map(Io::Move).or_else(|| Io::of(&open.call, guest))
        });
        // The kernel sends a file a few pages at a time.
        if matches!(io, Some(Io::Relay { .. })) && open.is_some_and(|open| open.send.is_some()) {
            return Ok(());
        }
        let site = self.site(task, guest);
        if let Some(interface) = sock.virtual_interface()?
            && self.judge.is_first("send-unseen")
        {
            let message = format!(
                "data sent through the interface {interface} is not searched for flags, unless it \
                 reaches the network card unchanged"
            );
            let finding = Finding::unchecked("send-unseen", site.at, message);
            findings.report(finding.of(site.task.as_ref()));
        }

        let placement = match socket {
            Socket::Internet {
                protocol: Socket::TCP,
                ..
            } if sock.is_stream()? => self.tracker.place(&socket, sock.next_sequence()?),
            _ => None,
        };
        let source = self.source_of(io, task, inode)?;
        let thread = task.describe()?;
        let born = self.born_at(thread.pid);
        let connection = self.tracker.of_socket(&socket);
        let session = connection.map(|(connection, _)| connection.session);
        let answered = connection.filter(|&(_, side)| side == 1);
        let answered = answered.and_then(|(it, _)| self.requests.of_session(it.session));
        let work = self.requests.of_thread(thread.tid);
        let is_waiting =
            |it: &Rc<Request>| Some(it.session) != session && self.outgoing.may_reply(it.session);
        let is_hop = match connection {
            Some((_, 0)) => matches!(self.requests.work(thread.tid), Work::Job(_)),
            Some(_) => answered.is_none() && work.is_some_and(is_waiting),
            None => false,
        };
        let Some(state) = self.sockets.get(inode, &socket)? else {
            return Ok(());
        };
        if let Some(request) = answered {
            note_brought(state, request, &mut self.search);
        }
        let send = Rc::new(SendRequest {
            site,
            program: task.leader()?.describe()?.comm,
            born,
            time: guest.time(),
            socket: Rc::clone(&state.identity),
            request: answered.or(work).cloned(),
            is_hop,
            buffers: source.buffers,
            relays: source.file,
            relays_flag_file: source.is_flag_file,
            placement,
            is_placed: placement.is_some().into(),
        });
        self.sends.add(task.address, &send);
        self.outgoing.queue(send);
        Ok(())
    }

    /// The call that the running thread is in, or else its place in the kernel.
    pub(super) fn site(&self, task: TaskStruct, guest: &Guest) -> Site {
        match self.sends.call_of(task.address) {
            Some(open) => Site::of(&open.call),
            None => Site::new(guest.at, VirtAddr(guest.cpu.rip), guest),
        }
    }

    /// `io` is what the thread's call does. A send on another socket than that names is io_uring's.
    fn source_of(
        &mut self,
        io: Option<Io>,
        task: TaskStruct,
        socket: Inode,
    ) -> Result<Source, Fault> {
        let is_socket = |fd| match task.file(fd)? {
            Some(file) => Ok::<_, Fault>(file.inode()?.address == socket.address),
            None => Ok(false),
        };
        let mut source = Source::default();
        match io {
            Some(Io::Move(moved)) if !moved.inward && is_socket(moved.fd)? => {
                source.buffers = moved.buffers;
            }
            Some(Io::Relay { from, to, .. }) if is_socket(to)? => {
                if let Some(file) = task.file(from)?
                    && file.inode()?.is_regular()?
                {
                    let id = file.inode()?.id()?;
                    source.is_flag_file = self.files.contains(id);
                    source.file = Some((task.path_of(file)?, id));
                }
            }
            _ => {}
        }
        Ok(source)
    }
}

/// Notes the flags in a request, which its client then knows already.
fn note_brought(socket: &mut OpenSocket, request: &Rc<Request>, search: &mut Search) {
    let text = readable(request).unwrap_or_default();
    let is_same =
        |(last, length): &(Rc<Request>, usize)| Rc::ptr_eq(last, request) && *length == text.len();
    if !socket.searched.as_ref().is_some_and(is_same) {
        let flags = search.find_all(&text, true).into_iter().map(|it| it.flag);
        socket.identity.brought.borrow_mut().extend(flags);
        socket.searched = Some((Rc::clone(request), text.len()));
    }
}
