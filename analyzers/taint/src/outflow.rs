//! Reporting the labelled bytes that reach a descriptor, a system call's argument or the
//! instruction pointer.

use reprise_flow::pieces::{self, Piece};
use reprise_flow::{How, Lookups, OffsetLabel, State};
use reprise_pass::bits::gpr::{R8, R9, R10, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use reprise_pass::structures::Opened;
use reprise_pass::syscalls;
use reprise_pass::syscalls::Value;
use reprise_pass::{Abi, Fault, Finding, Guest, Severity, SystemCall, VirtAddr, offsets};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::details::{ArgumentDetails, FlowDetails, JumpDetails, Process, WriteDetails};
use crate::inflow::Context;
use crate::origins::Summary;
use crate::route::{Route, Routes};
use crate::transfer::{self, End, Site};

/// Of what was written, so much is shown.
const SAMPLE: usize = 48;
const STRING_SHOWN: usize = 4096;
/// With more, all are forgotten, and each is reported again.
const SITES_CACHED: usize = 1 << 16;
/// Linux takes no longer string in any call: MAX_ARG_STRLEN.
const LONGEST_STRING: usize = 128 << 10;
/// `execve` fails if its words and their pointers take more than three quarters of an 8 MiB stack.
const LONGEST_COMMAND: usize = 6 << 20;

/// Reports where labelled bytes go.
#[derive(Default)]
pub struct Outflow {
    pub routes: Routes,
    /// For each process, instruction and argument, the numbers that were last reported.
    sites: FxHashMap<(u32, VirtAddr, String), Option<std::ops::Range<u32>>>,
}

fn state<'a>(context: &'a Context) -> &'a State<OffsetLabel> {
    &context
        .labels
        .engine
        .as_ref()
        .expect("nothing flows before the first label")
        .state
}

fn add_labels(summary: &mut Summary, context: &Context, pieces: &[Piece]) {
    let state = state(context);
    for piece in pieces {
        if state.shadow.any(piece.start.0, piece.length) {
            summary.add(
                piece.offset,
                &state.shadow.get(piece.start.0, piece.length),
                &state.table,
            );
        }
    }
}

/// What is reported of the bytes that one call moves.
#[derive(Default)]
pub struct Payload {
    pub summary: Summary,
    data: Option<Value>,
}

impl Payload {
    pub fn of(context: &Context, pieces: &[Piece]) -> Self {
        let mut payload = Self::default();
        payload.add(context, pieces);
        payload
    }

    /// Takes further bytes, while they are still where `pieces` says.
    pub fn add(&mut self, context: &Context, pieces: &[Piece]) {
        if context.labels.engine.is_some() {
            add_labels(&mut self.summary, context, pieces);
        }
        if self.data.is_none() && !self.summary.offsets.is_empty() {
            self.data = Some(sample(context, pieces, &self.summary));
        }
    }
}

/// From the first labelled byte on.
fn sample(context: &Context, pieces: &[Piece], summary: &Summary) -> Value {
    let run = summary.offsets.first().cloned().unwrap_or_default();
    let pieces = pieces
        .iter()
        .filter(|piece| piece.offset + piece.length as u64 > run.start);
    let bytes = pieces.flat_map(|piece| {
        (piece.offset..).zip(
            context
                .guest
                .ram
                .slice(piece.start, piece.length)
                .unwrap_or_default(),
        )
    });
    let end = summary.offsets.last().map_or(0, |last| last.end);
    let bytes = bytes
        .skip_while(|&(offset, _)| offset < run.start)
        .take_while(|&(offset, _)| offset < end);
    Value::Bytes {
        bytes: bytes.take(SAMPLE).map(|(_, &byte)| byte).collect(),
        cut: end - run.start > SAMPLE as u64,
    }
}

/// The address and the text of each word in a list such as `argv`, whose pointers have this width.
fn words(guest: &Guest, list: u64, width: usize) -> impl Iterator<Item = (u64, Vec<u8>)> {
    let mut size = 0;
    (0..).step_by(width).map_while(move |offset| {
        let start = guest.user_word(VirtAddr(list) + offset, width);
        let text = string(guest, start).filter(|_| size <= LONGEST_COMMAND)?;
        size += width + text.len() + 1;
        Some((start, text))
    })
}

fn string(guest: &Guest, start: u64) -> Option<Vec<u8>> {
    (start != 0).then(|| guest.user_string(VirtAddr(start), LONGEST_STRING))
}

impl Outflow {
    /// Completes a finding whose message says what has the labels.
    fn report<D: Serialize>(
        &self,
        context: &mut Context,
        mut finding: Finding,
        pc: VirtAddr,
        summary: &Summary,
        details: impl FnOnce(FlowDetails) -> D,
    ) {
        let Some(numbers) = summary.hull() else {
            return;
        };
        let (origins, sources) = context.labels.origins.describe(&summary.numbers);
        let (how, phrase) = match summary.how {
            How::Direct => ("direct", "from"),
            How::LookedUp => ("looked-up", "looked up by"),
            How::Compared => ("compared", "decided by comparing"),
        };
        finding.message += &format!(
            ", {phrase} {}{origins}",
            if summary.is_exact { "" } else { "some of " }
        );
        let Route { hops, is_cut } = self.routes.to(&context.task, numbers);
        if let [before @ .., _] = &hops[..]
            && !before.is_empty()
        {
            let names =
                Vec::from_iter(before.iter().map(|hop| format!("{} {}", hop.comm, hop.pid)));
            let earlier = if is_cut { "..., " } else { "" };
            finding.message += &format!(", via {earlier}{}", names.join(", "));
        }
        let through = hops.into_iter().map(|hop| Process {
            pid: hop.pid,
            comm: hop.comm,
        });
        let details = details(FlowDetails {
            sources,
            how,
            exact: summary.is_exact,
            through: through.collect(),
            through_cut: is_cut,
        });
        let finding = finding.by(Some(&context.task), pc).with_details(details);
        context.findings.report(finding);
    }

    /// Says whether this differs from what the same index last had. Mere hints are told only once.
    fn is_new(&mut self, context: &Context, pc: VirtAddr, what: &str, summary: &Summary) -> bool {
        if self.sites.len() > SITES_CACHED {
            self.sites.clear();
        }
        let hull = summary.hull().filter(|_| summary.how == How::Direct);
        self.sites
            .insert((context.task.pid, pc, what.into()), hull.clone())
            != Some(hull)
    }

    /// The running process has read these bytes from a file, or passed them on from it.
    pub fn received(
        &mut self,
        context: &Context,
        from: End,
        payload: &Payload,
    ) -> Result<(), Fault> {
        if let Some(numbers) = payload.summary.hull() {
            self.routes
                .receive(&context.task, &context.current.opened(from.file)?, numbers);
        }
        Ok(())
    }

    pub fn written(
        &mut self,
        context: &mut Context,
        site: Site,
        End { file, position, .. }: End,
        Payload { summary, data }: Payload,
        length: u64,
    ) -> Result<(), Fault> {
        let Some((numbers, data)) = summary.hull().zip(data) else {
            return Ok(());
        };
        let opened = context.current.opened(file)?;
        let (kind, to) = match &opened {
            Opened::Socket(_, socket) => ("socket", socket.to_string()),
            Opened::Pipe(_) => ("pipe", opened.to_string()),
            _ => ("file", opened.to_string()),
        };
        let message = format!(
            "{data} goes to {to}, as {} of {length}",
            offsets::text(&summary.offsets)
        );
        let finding = Finding::new(kind, Severity::Info, site.at, message);
        let position = position.or(transfer::start_in(file, length)?);
        self.report(context, finding, site.pc, &summary, |flow| WriteDetails {
            to,
            data,
            length,
            labelled: offsets::runs(&summary.offsets),
            position,
            flow,
        });
        self.routes.send(&context.task, &opened, numbers);
        Ok(())
    }

    /// For a call that has just been made.
    pub fn arguments(&mut self, context: &mut Context, call: &SystemCall) {
        let guest = context.guest;
        let name = syscalls::name(call).unwrap_or("an unknown call");
        let (width, registers) = match call.abi {
            Abi::X86_64 => (8, [RDI, RSI, RDX, R10, R8, R9]),
            // A 32-bit SYSCALL has its second argument in EBP, and its sixth on the stack.
            _ if guest.cpu.gpr[RCX] as u32 != call.args[1] as u32 => {
                (4, [RBX, RBP, RDX, RSI, RDI, RBP])
            }
            _ => (4, [RBX, RCX, RDX, RSI, RDI, RBP]),
        };
        let mut report =
            |context: &mut Context, index: Option<usize>, value: Value, summary: Summary| {
                if summary.numbers.is_empty() {
                    return;
                }
                let what = index.map_or(format!("the number of {name}"), |index| {
                    format!("argument {} of {name}", index + 1)
                });
                if self.is_new(context, call.pc, &what, &summary) {
                    let finding = Finding::new(
                        "argument",
                        Severity::Info,
                        call.at,
                        format!("{what} is {value}"),
                    );
                    self.report(context, finding, call.pc, &summary, |flow| {
                        ArgumentDetails {
                            name,
                            argument: index.map(|index| index + 1),
                            value,
                            flow,
                        }
                    });
                }
            };
        let register = |context: &Context, number: usize, size| {
            let labels = state(context).general(number);
            Summary::of(&labels[..size], &state(context).table)
        };
        let summary = register(context, RAX, 4);
        report(context, None, Value::Number(call.number.into()), summary);
        let argv = ["execve", "execveat"]
            .iter()
            .position(|&known| known == name)
            .map(|index| index + 1);
        for (index, is_string) in syscalls::arguments(call).enumerate().take(registers.len()) {
            let summary = register(context, registers[index], width);
            report(
                context,
                Some(index),
                Value::word(format_args!("{:#x}", call.args[index])),
                summary,
            );
            let address = call.args[index];
            let own = is_string
                .then(|| string(guest, address))
                .flatten()
                .map(|text| (address, text));
            let listed = (argv == Some(index)).then(|| words(guest, address, width));
            for (start, mut text) in own.into_iter().chain(listed.into_iter().flatten()) {
                let pieces = pieces::in_buffers(
                    guest,
                    std::slice::from_ref(&(start..u64::MAX)),
                    text.len() as u64,
                );
                let mut summary = Summary::default();
                add_labels(&mut summary, context, &pieces);
                let cut = text.len() > STRING_SHOWN;
                text.truncate(STRING_SHOWN);
                report(
                    context,
                    Some(index),
                    Value::Bytes { bytes: text, cut },
                    summary,
                );
            }
        }
    }

    /// A jump through a table, as a `switch` makes, is no alert.
    pub fn jump(
        &mut self,
        context: &mut Context,
        at: u64,
        [pc, target]: [VirtAddr; 2],
        labels: &[OffsetLabel],
    ) {
        let summary = Summary::of(labels, &state(context).table);
        let is_direct = summary.how == How::Direct;
        if (is_direct || context.labels.reach.lookups == Lookups::All)
            && self.is_new(context, pc, "", &summary)
        {
            let site = context
                .guest
                .symbolize(pc)
                .map_or(pc.to_string(), |location| location.to_string());
            let severity = if is_direct {
                Severity::Alert
            } else {
                Severity::Info
            };
            let finding = Finding::new("jump", severity, at, format!("{site} jumps to {target}"));
            self.report(context, finding, pc, &summary, |flow| JumpDetails {
                target: target.0,
                labelled: offsets::runs(&summary.offsets),
                flow,
            });
        }
    }
}
