//! Labelling the bytes of sources as they come in.

use std::collections::BTreeSet;
use std::ops::Range;

use reprise_decree::{FLAG_PAGE, Role};
use reprise_flow::pieces::{self, Piece, by_page};
use reprise_flow::{Engine, OffsetLabel, Reach};
use reprise_pass::files::NamedFiles;
use reprise_pass::structures::{File, FileId, Inode, Opened, Socket, TaskStruct, Version};
use reprise_pass::{
    Access, At, DecreeTask, Fault, Finding, Findings, Guest, PAGE_SIZE, PhysAddr, ProcessFilter,
    Severity, Task, VirtAddr, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::details::SourceDetails;
use crate::origins::Origins;
use crate::source::Source;

limit!(
    static MAPPED = "taint-file",
    4 << 30,
    "bytes of a source file that is mapped or spliced",
    "`taint` does not label the rest of that file's cached pages",
);

/// A source's index in the list, and its file, socket or process if it has several.
pub type Key = (usize, u64);

/// All the labels that there are.
pub struct Labels {
    pub reach: Reach,
    /// There is none until the first label.
    pub engine: Option<Engine<OffsetLabel>>,
    pub origins: Origins,
}

/// The sources, and how far each has been read.
#[derive(Default)]
pub struct Inflow {
    pub sources: Vec<Source>,
    /// Its globs are those of the sources that are files, in the same order.
    pub files: NamedFiles,
    files_read: FxHashSet<FileId>,
    /// Each with its index in [`Origins`], and how many bytes it has brought.
    streams: FxHashMap<Key, (usize, u64)>,
    stdin: Option<Opened>,
    /// The files whose cached pages have labels, by their inodes.
    cached: FxHashMap<VirtAddr, (Key, Version)>,
    /// The sources in memory whose time has come.
    due: BTreeSet<usize>,
    /// For those, the pages that have yet to be mapped.
    awaited: FxHashMap<Key, Vec<Range<u64>>>,
    read: FxHashSet<usize>,
}

/// What the handler of one event works with.
pub struct Context<'a, 'f> {
    pub guest: &'a Guest<'a>,
    pub current: TaskStruct<'a>,
    pub task: Task,
    pub labels: &'a mut Labels,
    pub findings: &'a mut Findings<'f>,
}

impl Labels {
    fn apply(&mut self, guest: &Guest, stream: usize, offset: u64, pieces: &[Piece]) {
        let engine = self
            .engine
            .get_or_insert_with(|| Engine::new(guest.ram, self.reach));
        for piece in pieces {
            let labels =
                self.origins
                    .labels(stream, offset.wrapping_add(piece.offset), piece.length);
            engine.state.shadow.set(piece.start.0, &labels);
        }
    }
}

impl Inflow {
    pub fn new(sources: Vec<Source>) -> Self {
        let first = sources
            .iter()
            .enumerate()
            .filter(|&(index, source)| !sources[..index].contains(source));
        let sources = Vec::from_iter(first.map(|(_, source)| source.clone()));
        let globs = sources.iter().filter_map(|source| match source {
            Source::File(glob) => Some(glob.clone()),
            _ => None,
        });
        Self {
            files: NamedFiles::new(globs),
            sources,
            ..Self::default()
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &Source> {
        // A file that several sources name has the labels of the first.
        let mut named = self.files.named.iter();
        let is_unread = move |&(index, source): &(usize, &Source)| match source {
            Source::File(_) if let Some(named) = named.next() => {
                !named.files.iter().any(|id| self.files_read.contains(id))
            }
            _ => !self.read.contains(&index),
        };
        self.sources
            .iter()
            .enumerate()
            .filter(is_unread)
            .map(|(_, source)| source)
    }

    /// After a gap.
    pub fn forget_memory(&mut self) {
        self.cached.clear();
    }

    /// With no `offset`, the pieces come after all that the stream has brought.
    pub fn label(
        &mut self,
        context: &mut Context,
        key: Key,
        name: Option<String>,
        offset: Option<u64>,
        pieces: &[Piece],
    ) {
        if !self.streams.contains_key(&key) {
            let source = self.sources[key.0].to_string();
            let Some(stream) = context.labels.origins.open(source.clone(), name.clone()) else {
                return;
            };
            self.streams.insert(key, (stream, 0));
            self.read.insert(key.0);
            let message = format!("started labelling {}", context.labels.origins.name(stream));
            let finding = Finding::new("source", Severity::Info, context.guest.at, message)
                .of(Some(&context.task));
            context.findings.report(finding.with_details(SourceDetails {
                source,
                stream: name,
            }));
        }
        let (stream, count) = self.streams[&key];
        context
            .labels
            .apply(context.guest, stream, offset.unwrap_or(count), pieces);
    }

    /// The source that an open file is, if it is about to be read or just has been.
    pub fn source_of(
        &mut self,
        context: &Context,
        fd: u32,
        file: File,
    ) -> Result<Option<Key>, Fault> {
        let matched = self.files.identify(file, context.current)?;
        self.files_read.extend(matched.map(|it| it.id));
        let mut globs = 0..;
        let mut known = None;
        let mut opened = || {
            known
                .get_or_insert_with(|| context.current.opened(file))
                .clone()
        };
        for (index, source) in self.sources.iter().enumerate() {
            let instance = match source {
                Source::File(glob) => {
                    let own = globs.next();
                    let matched = matched.filter(|it| Some(it.glob) == own);
                    matched.map(|it| {
                        if glob.is_pattern() {
                            it.number as u64
                        } else {
                            0
                        }
                    })
                }
                Source::Port(port) => match opened()? {
                    Opened::Socket(inode, Socket::Internet { local, .. })
                        if local.port() == *port =>
                    {
                        Some(inode)
                    }
                    _ => None,
                },
                Source::Stdin => match context.current.role()? {
                    Some(role) => (role != Role::Pov && fd == 0).then_some(0),
                    None => (self.stdin == Some(opened()?) && context.task.pid != Task::AGENT_PID)
                        .then_some(0),
                },
                _ => None,
            };
            if let Some(instance) = instance {
                return Ok(Some((index, instance)));
            }
        }
        Ok(None)
    }

    /// Which of its source's streams an open file is, if that has several.
    pub fn stream_name(
        &self,
        context: &Context,
        key: Key,
        file: File,
    ) -> Result<Option<String>, Fault> {
        Ok(match &self.sources[key.0] {
            _ if self.streams.contains_key(&key) => None,
            Source::File(glob) if glob.is_pattern() => Some(context.current.path_of(file)?),
            Source::Port(_) if let Opened::Socket(_, socket) = context.current.opened(file)? => {
                Some(socket.to_string())
            }
            _ => None,
        })
    }

    /// Counts bytes that a stream has brought.
    pub fn advance(&mut self, key: Key, length: u64) {
        if let Some((_, count)) = self.streams.get_mut(&key) {
            *count += length;
        }
    }

    /// A file is about to be mapped, or to be read by the kernel on its own.
    pub fn label_page_cache(&mut self, context: &mut Context, fd: u32) -> Result<(), Fault> {
        let Some(file) = context.current.file(fd)? else {
            return Ok(());
        };
        let Some(key) = self.source_of(context, fd, file)? else {
            return Ok(());
        };
        let inode = file.inode()?;
        let entry = (key, inode.version()?);
        if inode.is_regular()? && self.cached.insert(inode.address, entry) != Some(entry) {
            self.label(
                context,
                key,
                self.stream_name(context, key, file)?,
                Some(0),
                &pieces::in_file(inode, 0..MAPPED.clamp(inode.size()?))?,
            );
        }
        Ok(())
    }

    /// What a device stores has no label, unless it is the disk's part of such a file.
    pub fn transferred(&mut self, labels: &mut Labels, guest: &Guest, store: &Access) {
        for part in by_page(store.physical.0..store.span().end.0) {
            let start = PhysAddr(part.start);
            let length = (part.end - part.start) as usize;
            labels
                .engine
                .iter_mut()
                .for_each(|engine| engine.state.shadow.clear(start.0, length));
            if let Some(memory) = guest.memory().filter(|_| !self.cached.is_empty())
                && let Ok((inode, index)) = Inode::owner(&memory, start)
                && let Some(&(stream, _)) = self
                    .cached
                    .get(&inode.address)
                    .filter(|&&(_, version)| inode.version() == Ok(version))
                    .and_then(|(key, _)| self.streams.get(key))
            {
                let offset = index
                    .wrapping_mul(PAGE_SIZE as u64)
                    .wrapping_add(start.offset() as u64);
                let length = inode
                    .size()
                    .unwrap_or(0)
                    .saturating_sub(offset)
                    .min(length as u64) as usize;
                labels.apply(
                    guest,
                    stream,
                    offset,
                    &Vec::from_iter((length > 0).then_some(Piece {
                        offset: 0,
                        start,
                        length,
                    })),
                );
            }
        }
    }

    /// The run's standard input is what the agent's first child begins with.
    pub fn exec(&mut self, context: &Context) -> Result<(), Fault> {
        let is_command = !context.current.is_kernel_thread()?
            && context.current.parent()?.describe()?.pid == Task::AGENT_PID;
        if self.stdin.is_none()
            && is_command
            && context.guest.linux.is_some_and(|linux| !linux.hosts_abi)
        {
            self.stdin = context
                .current
                .file(0)?
                .map(|file| context.current.opened(file))
                .transpose()?;
        }
        Ok(())
    }

    /// The next time that a source names.
    pub fn wake(&self) -> Option<(At, usize)> {
        let times = self
            .sources
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.due.contains(index));
        let times = times.filter_map(|(index, source)| match source {
            Source::Memory { at, .. } => Some((at.unwrap_or(At::Count(0)), index)),
            _ => None,
        });
        times.min_by_key(|(at, _)| match *at {
            At::Count(count) => (false, count.into()),
            At::Time(time) => (true, time.as_nanos()),
        })
    }

    pub fn woken(&mut self, context: &mut Context) -> Result<(), Fault> {
        while let Some((at, index)) = self.wake() {
            self.due.insert(index);
            if let Source::Memory {
                process: process @ None,
                range,
                ..
            } = &mut self.sources[index]
            {
                *process =
                    (!VirtAddr(range.start).is_kernel()).then(|| context.task.pid.to_string());
            }
            if self.wake().is_none_or(|(next, _)| next != at) {
                break;
            }
        }
        self.resume(context)
    }

    pub fn awaits_memory(&self) -> bool {
        let awaits = |index: &usize| {
            !self.read.contains(index) || self.awaited.values().any(|pages| !pages.is_empty())
        };
        self.sources.contains(&Source::FlagPage) || self.due.iter().any(awaits)
    }

    /// Labels what the running process has mapped of the sources in memory.
    pub fn resume(&mut self, context: &mut Context) -> Result<(), Fault> {
        for index in 0..self.sources.len() {
            let (range, pid) = match &self.sources[index] {
                Source::FlagPage if matches!(context.current.role()?, Some(Role::Challenge(_))) => {
                    (
                        FLAG_PAGE.start.into()..FLAG_PAGE.end.into(),
                        Some(context.task.pid),
                    )
                }
                Source::Memory { process, range, .. }
                    if self.due.contains(&index)
                        && ProcessFilter::of(process.clone()).admits(Some(&context.task)) =>
                {
                    (range.clone(), process.as_ref().map(|_| context.task.pid))
                }
                _ => continue,
            };
            let key = (index, pid.unwrap_or(0).into());
            let name = pid.map(|pid| format!("{} {pid}", context.task.comm));
            // Every process shares the page of zeros.
            let zeros = context.guest.memory().and_then(|memory| {
                memory
                    .physical(memory.linux().variable("empty_zero_page").ok()?)
                    .ok()
            });
            let mut pieces = Vec::new();
            self.awaited
                .entry(key)
                .or_insert_with(|| by_page(range.clone()).collect())
                .retain(|part| {
                    let start = context
                        .guest
                        .physical(VirtAddr(part.start))
                        .filter(|it| Some(it.frame()) != zeros.map(PhysAddr::frame));
                    let offset = part.start - range.start;
                    let length = (part.end - part.start) as usize;
                    pieces.extend(start.map(|start| Piece {
                        offset,
                        start,
                        length,
                    }));
                    start.is_none()
                });
            if !pieces.is_empty() {
                self.label(context, key, name, Some(0), &pieces);
                context.findings.resubscribe();
            }
        }
        Ok(())
    }
}
