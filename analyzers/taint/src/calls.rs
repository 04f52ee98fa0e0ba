//! What each system call and each operation of io_uring brings in or sends out.

use reprise_flow::pieces::{self, Piece};
use reprise_pass::structures::{File, Structure};
use reprise_pass::syscalls::{Completion, Io, Move, Operation};
use reprise_pass::{Fault, Finding, Memory, SystemCall};

use crate::inflow::{Context, Inflow};
use crate::outflow::{Outflow, Payload};
use crate::splices::{self, Splices};
use crate::transfer::{self, End, Site};

/// A warning, if bytes were moved that cannot be followed.
type Followed = Result<Option<Finding>, Fault>;

/// All that the pass knows of where bytes enter and leave.
#[derive(Default)]
pub struct Calls {
    pub inflow: Inflow,
    pub outflow: Outflow,
    pub splices: Splices,
}

impl Calls {
    pub fn enter(&mut self, call: &SystemCall, context: &mut Context) -> Result<(), Fault> {
        if context.labels.engine.is_some() {
            self.outflow.arguments(context, call);
        }
        self.begin(call.at, Io::of(call, context.guest).as_ref(), context)
    }

    pub fn submit(&mut self, operation: &Operation, context: &mut Context) -> Result<(), Fault> {
        self.begin(operation.at, operation.io.as_ref(), context)
    }

    fn begin(&mut self, at: u64, io: Option<&Io>, context: &mut Context) -> Result<(), Fault> {
        match io {
            Some(&Io::Map { fd }) => self.inflow.label_page_cache(context, fd),
            Some(&Io::Relay { from, .. }) => {
                self.splices.begin(at, from, context, &mut self.inflow)?;
                self.inflow.label_page_cache(context, from)
            }
            _ => Ok(()),
        }
    }

    pub fn leave(&mut self, call: &SystemCall, context: &mut Context, memory: &Memory) -> Followed {
        let length = call.result.unwrap_or(0).max(0) as u64;
        let spliced = self.splices.end(call.at, length);
        let files = &mut self.inflow.files;
        if let Some(result @ 0..) = call.result.filter(|_| !files.is_empty()) {
            files.follow_names(call, context.guest, memory);
            if let Some(Io::Open { .. }) = Io::of(call, context.guest)
                && let Some(file) = context.current.file(result as u32)?
            {
                files.identify(file, context.current)?;
            }
        }
        let site = Site {
            at: call.at,
            pc: call.pc,
        };
        for (io, length) in transfer::of(call, context.guest) {
            match io {
                Io::Move(moved) if let Some(file) = context.current.file(moved.fd)? => {
                    self.moved(site, file, &moved, length, context)?;
                }
                Io::Relay { to, .. } if let Some(target) = context.current.file(to)? => {
                    return self.relayed(site, (&io, target), length, spliced, context);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn complete(
        &mut self,
        completion: &Completion,
        context: &mut Context,
        memory: &Memory,
    ) -> Followed {
        let operation = &*completion.operation;
        let site = Site {
            at: operation.at,
            pc: operation.pc,
        };
        let length = completion.length().unwrap_or(0);
        let spliced = self.splices.end(site.at, length);
        let file = completion.file.map(|file| File::at(memory, file));
        match (completion.io(), file) {
            (Some(Io::Move(mut moved)), Some(file)) => {
                // An entry always has an offset, which a pipe or a socket ignores.
                let has_positions = file.inode()?.is_regular()?;
                moved.position = moved.position.filter(|_| has_positions);
                self.moved(site, file, &moved, length, context)?;
                Ok(None)
            }
            (Some(io), Some(target)) => self.relayed(site, (&io, target), length, spliced, context),
            _ if length == 0 && (completion.result.is_some() || operation.io.is_none()) => Ok(None),
            _ => {
                let message = format!(
                    "data moved by io_uring's `{}` is neither labelled nor listed, so some bytes \
                     may be missed",
                    operation.entry.opcode().name
                );
                Ok(Some(
                    Finding::unchecked("unfollowed", site.at, message)
                        .by(Some(&context.task), site.pc),
                ))
            }
        }
    }

    fn moved(
        &mut self,
        site: Site,
        file: File,
        moved: &Move,
        length: u64,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let end = End {
            fd: moved.fd,
            file,
            position: moved.position,
        };
        let guest = context.guest;
        let pieces = || pieces::in_buffers(guest, &moved.buffers, length);
        if moved.inward {
            self.label(end, (length, moved.peeks), pieces, context)?;
        }
        if context.labels.engine.is_none() {
            return Ok(());
        }
        let payload = Payload::of(context, &pieces());
        match moved.inward {
            true => self.outflow.received(context, end, &payload),
            false => self.outflow.written(context, site, end, payload, length),
        }
    }

    /// Labels bytes that have just come from a file, if that is a source.
    fn label(
        &mut self,
        from: End,
        (length, peeks): (u64, bool),
        pieces: impl FnOnce() -> Vec<Piece>,
        context: &mut Context,
    ) -> Result<(), Fault> {
        if let Some(key) = self.inflow.source_of(context, from.fd, from.file)? {
            let name = self.inflow.stream_name(context, key, from.file)?;
            let offset = from.position.or(transfer::start_in(from.file, length)?);
            self.inflow.label(context, key, name, offset, &pieces());
            self.inflow.advance(key, if peeks { 0 } else { length });
        }
        Ok(())
    }

    /// The bytes never were in the process. They are in a file's cached pages, or were `spliced`
    /// from a pipe, or else are the newest in the pipe that they went to.
    fn relayed(
        &mut self,
        site: Site,
        (io, target): (&Io, File),
        length: u64,
        spliced: Option<Payload>,
        context: &mut Context,
    ) -> Followed {
        let &Io::Relay {
            from: fd,
            to,
            end,
            peeks,
        } = io
        else {
            return Ok(None);
        };
        let Some(file) = context.current.file(fd)? else {
            return Ok(None);
        };
        let start = end.and_then(|end| end.checked_sub(length));
        let from = End {
            fd,
            file,
            position: start.or(transfer::start_in(file, length)?),
        };
        let payload = if let Some(start) = from.position {
            if context.labels.engine.is_none() {
                return Ok(None);
            }
            Payload::of(
                context,
                &pieces::in_file(file.inode()?, start..start.saturating_add(length))?,
            )
        } else if let Some(payload) = spliced {
            if let Some(key) = self.inflow.source_of(context, fd, file)? {
                self.inflow.advance(key, length);
            }
            payload
        } else if let Some(contents) = target.pipe_contents()?
            && let Some(older) = splices::size(&contents).checked_sub(length)
        {
            let pieces = splices::part_of(&contents, older..u64::MAX, 0);
            self.label(from, (length, peeks), || pieces.clone(), context)?;
            Payload::of(context, &pieces)
        } else {
            return self.unknown_splice(site, from, target, context);
        };
        self.outflow.received(context, from, &payload)?;
        let to = End {
            fd: to,
            file: target,
            position: None,
        };
        self.outflow.written(context, site, to, payload, length)?;
        Ok(None)
    }

    fn unknown_splice(
        &mut self,
        site: Site,
        from: End,
        target: File,
        context: &Context,
    ) -> Followed {
        let opened = context.current.opened(from.file)?;
        let matters = self.outflow.routes.has_carried(&opened)
            || self
                .inflow
                .source_of(context, from.fd, from.file)?
                .is_some();
        let message = format!(
            "bytes are spliced from {opened} to {}, and which of them have labels is not known",
            context.current.opened(target)?
        );
        Ok(matters.then(|| {
            Finding::unchecked("spliced", site.at, message).by(Some(&context.task), site.pc)
        }))
    }
}
