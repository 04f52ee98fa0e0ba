//! Labelling the bytes of sources as they come in.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use reprise_decree::{FLAG_PAGE, Role};
use reprise_pass::structures::{File, Inode, Opened, Socket, TaskStruct, Version};
use reprise_pass::syscalls::Move;
use reprise_pass::{
    Access, At, DecreeTask, Fault, Finding, Findings, Guest, PAGE_SIZE, PhysAddr, ProcessFilter,
    Severity, Task, VirtAddr, limit,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::details::SourceDetails;
use crate::engine::Engine;
use crate::origins::Origins;
use crate::rules::Reach;
use crate::source::Source;
use crate::transfer::{self, Piece, by_page};

limit!(
    static MAPPED = "taint-file",
    4 << 30,
    "bytes of a source file that is mapped or spliced",
    "`taint` gives the rest of its cached pages no labels",
);

/// A source's place in the list, and its socket or process if it has several.
type Key = (usize, u64);

/// All the labels that there are.
pub struct Labels {
    pub reach: Reach,
    /// There is none until the first label.
    pub engine: Option<Engine>,
    pub origins: Origins,
}

#[derive(Default)]
pub struct Inflow {
    pub sources: Vec<Source>,
    /// Each with its place in [`Origins`], and how many bytes it has brought.
    streams: FxHashMap<Key, (usize, u64)>,
    stdin: Option<Opened>,
    /// The files whose cached pages have labels, by their inodes.
    cached: FxHashMap<VirtAddr, (usize, Version)>,
    /// The sources in memory whose time has come.
    due: BTreeSet<usize>,
    /// For those, the pages that have yet to be mapped.
    awaited: FxHashMap<Key, Vec<Range<u64>>>,
    read: FxHashSet<usize>,
}

/// An event's setting.
pub struct Scene<'a, 'f> {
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
                    .labels(stream, offset.wrapping_add(piece.place), piece.length);
            engine.state.shadow.set(piece.start.0, &labels);
        }
    }
}

impl Inflow {
    pub fn new(sources: Vec<Source>) -> Self {
        let first = sources
            .iter()
            .enumerate()
            .filter(|&(place, source)| !sources[..place].contains(source));
        Self {
            sources: first.map(|(_, source)| source.clone()).collect(),
            ..Self::default()
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &Source> {
        self.sources
            .iter()
            .enumerate()
            .filter(|(place, _)| !self.read.contains(place))
            .map(|(_, source)| source)
    }

    /// After a gap.
    pub fn forget_memory(&mut self) {
        self.cached.clear();
    }

    fn label(
        &mut self,
        scene: &mut Scene,
        key: Key,
        name: Option<String>,
        offset: Option<u64>,
        pieces: &[Piece],
    ) {
        if !self.streams.contains_key(&key) {
            let source = self.sources[key.0].to_string();
            let Some(stream) = scene.labels.origins.open(source.clone(), name.clone()) else {
                return;
            };
            self.streams.insert(key, (stream, 0));
            self.read.insert(key.0);
            let message = format!("labels begin on {}", scene.labels.origins.name(stream));
            let finding = Finding::new("source", Severity::Info, scene.guest.at, message)
                .of(Some(&scene.task));
            scene.findings.report(finding.with_details(SourceDetails {
                source,
                stream: name,
            }));
        }
        let (stream, count) = self.streams[&key];
        scene
            .labels
            .apply(scene.guest, stream, offset.unwrap_or(count), pieces);
    }

    /// The source that an open file is, and its socket's inode if it has one.
    pub fn source_of(&self, scene: &Scene, fd: u32, file: File) -> Result<Option<Key>, Fault> {
        let mut known = None;
        let mut opened = || {
            known
                .get_or_insert_with(|| scene.current.opened(file))
                .clone()
        };
        for (place, source) in self.sources.iter().enumerate() {
            let instance = match source {
                Source::File(path) if path.ends_with(file.name()?) => {
                    matches!(opened()?, Opened::Path(its) if Path::new(&its) == path).then_some(0)
                }
                Source::Port(port) => match opened()? {
                    Opened::Socket(inode, Socket::Internet { local, .. })
                        if local.port() == *port =>
                    {
                        Some(inode)
                    }
                    _ => None,
                },
                Source::Stdin => match scene.current.role()? {
                    Some(role) => (role != Role::Pov && fd == 0).then_some(0),
                    None => (self.stdin == Some(opened()?) && scene.task.pid != Task::AGENT_PID)
                        .then_some(0),
                },
                _ => None,
            };
            if let Some(instance) = instance {
                return Ok(Some((place, instance)));
            }
        }
        Ok(None)
    }

    pub fn read(
        &mut self,
        scene: &mut Scene,
        file: File,
        moved: &Move,
        length: u64,
    ) -> Result<(), Fault> {
        let Some(key) = self.source_of(scene, moved.fd, file)? else {
            return Ok(());
        };
        let (name, offset) = match (&self.sources[key.0], scene.current.opened(file)?) {
            (Source::Port(_), Opened::Socket(_, socket)) => (Some(socket.to_string()), None),
            _ => (None, moved.position.or(transfer::start_in(file, length)?)),
        };
        self.label(
            scene,
            key,
            name,
            offset,
            &transfer::in_buffers(scene.guest, &moved.buffers, length),
        );
        if let Some((_, count)) = self.streams.get_mut(&key).filter(|_| !moved.peeks) {
            *count += length;
        }
        Ok(())
    }

    /// A file is about to be mapped, or to be read by the kernel on its own.
    pub fn lend(&mut self, scene: &mut Scene, fd: u32) -> Result<(), Fault> {
        let Some(file) = scene.current.file(fd)? else {
            return Ok(());
        };
        let Some(key @ (place, _)) = self.source_of(scene, fd, file)? else {
            return Ok(());
        };
        let inode = file.inode()?;
        let entry = (place, inode.version()?);
        if inode.is_regular()? && self.cached.insert(inode.address, entry) != Some(entry) {
            self.label(
                scene,
                key,
                None,
                Some(0),
                &transfer::in_file(inode, 0..MAPPED.clamp(inode.size()?))?,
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
                    .and_then(|&(place, _)| self.streams.get(&(place, 0)))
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
                        place: 0,
                        start,
                        length,
                    })),
                );
            }
        }
    }

    /// The run's standard input is what the agent's first child begins with.
    pub fn exec(&mut self, scene: &Scene) -> Result<(), Fault> {
        let is_command = !scene.current.is_kernel_thread()?
            && scene.current.parent()?.describe()?.pid == Task::AGENT_PID;
        if self.stdin.is_none()
            && is_command
            && scene.guest.linux.is_some_and(|linux| !linux.in_contest)
        {
            self.stdin = scene
                .current
                .file(0)?
                .map(|file| scene.current.opened(file))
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
            .filter(|(place, _)| !self.due.contains(place));
        let times = times.filter_map(|(place, source)| match source {
            Source::Memory { at, .. } => Some((at.unwrap_or(At::Count(0)), place)),
            _ => None,
        });
        times.min_by_key(|(at, _)| match *at {
            At::Count(count) => (false, count.into()),
            At::Time(time) => (true, time.as_nanos()),
        })
    }

    pub fn woken(&mut self, scene: &mut Scene) -> Result<(), Fault> {
        while let Some((at, place)) = self.wake() {
            self.due.insert(place);
            if let Source::Memory {
                process: process @ None,
                range,
                ..
            } = &mut self.sources[place]
            {
                *process = (!VirtAddr(range.start).is_kernel()).then(|| scene.task.pid.to_string());
            }
            if self.wake().is_none_or(|(next, _)| next != at) {
                break;
            }
        }
        self.resume(scene)
    }

    pub fn awaits_memory(&self) -> bool {
        let awaits = |place: &usize| {
            !self.read.contains(place) || self.awaited.values().any(|pages| !pages.is_empty())
        };
        self.sources.contains(&Source::FlagPage) || self.due.iter().any(awaits)
    }

    /// Labels what the running process has mapped of the sources in memory.
    pub fn resume(&mut self, scene: &mut Scene) -> Result<(), Fault> {
        for place in 0..self.sources.len() {
            let (range, pid) = match &self.sources[place] {
                Source::FlagPage if matches!(scene.current.role()?, Some(Role::Challenge(_))) => (
                    FLAG_PAGE.start.into()..FLAG_PAGE.end.into(),
                    Some(scene.task.pid),
                ),
                Source::Memory { process, range, .. }
                    if self.due.contains(&place)
                        && ProcessFilter::of(process.clone()).admits(Some(&scene.task)) =>
                {
                    (range.clone(), process.as_ref().map(|_| scene.task.pid))
                }
                _ => continue,
            };
            let key = (place, pid.unwrap_or(0).into());
            let name = pid.map(|pid| format!("{} {pid}", scene.task.comm));
            // Every process shares the page of zeros.
            let zeros = scene.guest.memory().and_then(|memory| {
                memory
                    .physical(memory.linux().variable("empty_zero_page").ok()?)
                    .ok()
            });
            let mut pieces = Vec::new();
            self.awaited
                .entry(key)
                .or_insert_with(|| by_page(range.clone()).collect())
                .retain(|part| {
                    let start = scene
                        .guest
                        .physical(VirtAddr(part.start))
                        .filter(|it| Some(it.frame()) != zeros.map(PhysAddr::frame));
                    let place = part.start - range.start;
                    let length = (part.end - part.start) as usize;
                    pieces.extend(start.map(|start| Piece {
                        place,
                        start,
                        length,
                    }));
                    start.is_none()
                });
            if !pieces.is_empty() {
                self.label(scene, key, name, Some(0), &pieces);
                scene.findings.resubscribe();
            }
        }
        Ok(())
    }
}
