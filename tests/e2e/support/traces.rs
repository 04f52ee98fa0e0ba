//! Looking inside trace files, and tampering with them.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use reprise_pc::cpu::Cpu;
use reprise_replayer::{At, Backend, Goal, ReplayError, Replayer, Stretch};
use reprise_schema::{
    Action, Ending, Entry, Event, Header, Kind, Moment, PointKind, Trace, Writer,
};
use reprise_store::Store;

use super::cli::User;

/// Copies a trace with its hashes made good, passing each entry through `edit`. It keeps any
/// signature.
pub fn rewrite(original: &Path, copy: &Path, edit: impl FnOnce(&mut Vec<Entry>)) {
    let trace = Trace::open(original).unwrap();
    let mut entries = trace.entries().map(Result::unwrap).collect();
    edit(&mut entries);
    let mut writer = Writer::new(File::create(copy).unwrap(), &trace.header).unwrap();
    for entry in entries {
        let written = match entry {
            Entry::Event(event) => writer.append(event),
            Entry::Keyframe(keyframe) => {
                writer.keyframe(keyframe.time, keyframe.state, keyframe.pages)
            }
            Entry::Pages(pages) => writer.pages(&pages),
            Entry::Kernel(notes) => writer.kernel_notes(&notes),
            Entry::Seal(seal) => return writer.seal(|_| seal.signature).unwrap(),
        };
        written.unwrap();
    }
    writer.flush().unwrap();
}

/// Splits a trace of the emu engine at these positions, as the recorder would have. Returns the
/// paths of the parts.
pub fn rotate(store: &Store, original: &Path, positions: &[u64], folder: &Path) -> Vec<PathBuf> {
    let trace = Trace::open(original).unwrap();
    let mut header = Header {
        part: 1,
        metadata: trace.notes().unwrap(),
        ..trace.header.clone()
    };
    let mut paths = Vec::new();
    let mut begin_part = |header: &Header| {
        let path = paths.push_mut(folder.join(format!("run.{:04}.trace", header.part)));
        Writer::new(File::create(path).unwrap(), header).unwrap()
    };
    let mut writer = begin_part(&header);
    let mut events = trace.events().map(Result::unwrap);
    let mut copied = 0;
    let split = |stretch: &mut Stretch| {
        for &position in positions {
            for goal in position.max(stretch.position() + 1).. {
                assert!(
                    stretch
                        .run(Goal::At(At::Count(goal)), &mut |_, _| Ok(()), &mut ())?
                        .is_none()
                );
                if stretch.machine.cpu.settled()? {
                    break;
                }
            }
            let passed = stretch.tally().events;
            events
                .by_ref()
                .take((passed - copied) as usize)
                .for_each(|event| writer.append(event).unwrap());
            copied = passed;
            let time = stretch.next_event().unwrap().time;
            let moment = Moment {
                place: PointKind::Retired,
                count: stretch.position(),
                mark: stretch.machine.mark()?,
                proof: Some(Box::new(stretch.machine.fingerprint()?)),
                action: Action::End(Ending::Rotated),
                packets: Vec::new(),
                peers: Vec::new(),
            };
            writer
                .append(Event {
                    time,
                    kind: Kind::Moment(moment),
                })
                .and_then(|()| writer.flush())
                .unwrap();
            header.part += 1;
            header.previous = Some(writer.link());
            writer = begin_part(&header);
            let pages = stretch.machine.written();
            stretch
                .machine
                .write_keyframe(&mut writer, time, &pages)
                .unwrap();
        }
        Ok::<_, ReplayError>(None)
    };
    Replayer::new(store, Backend::Jit)
        .drive(&trace, split)
        .unwrap();
    events.for_each(|event| writer.append(event).unwrap());
    writer.flush().unwrap();
    paths
}

/// Changes the first event that `change` says it changed.
pub fn alter(original: &Path, copy: &Path, change: impl Fn(&mut Event) -> bool) {
    rewrite(original, copy, |entries| {
        let changed = entries.iter_mut().any(|entry| {
            if let Entry::Event(event) = entry {
                change(event)
            } else {
                false
            }
        });
        assert!(changed, "the trace has no such event");
    });
}

/// Where each frame is in a file, as docs/reference/formats/trace.md has it.
pub fn frames(file: &[u8]) -> Vec<Range<usize>> {
    let frame = |start: usize| {
        Some(start..start + 8 + u32::from_le_bytes(*file[start..].first_chunk()?) as usize + 16)
    };
    std::iter::successors(frame(12), |last| frame(last.end)).collect()
}

/// Checks that the log is within its stated size, and gives the figures.
pub fn check_size(user: &User, trace: &str) -> String {
    let incoming = |event: Event| match event.kind {
        Kind::Input { bytes, .. } => bytes,
        Kind::Moment(moment) => moment.packets.concat(),
        Kind::Alarm { .. } => Vec::new(),
    };
    let incoming: Vec<_> = Trace::open(&user.path(trace))
        .unwrap()
        .events()
        .map(Result::unwrap)
        .flat_map(incoming)
        .collect();
    let compressed = zstd::bulk::compress(&incoming, 3).unwrap().len() as u64;
    let info = user.run(&["info", "--json", trace]).json();
    let [size, keyframes, packets, interrupts, landmarks] = [
        "size",
        "keyframe_bytes",
        "packets",
        "interrupts",
        "landmarks",
    ]
    .map(|field| info[field].as_u64().unwrap());
    let log = size - keyframes;
    let bound = compressed + 16_000 + 64 * packets + 32 * interrupts + 256 * landmarks;
    let figures = format!(
        "{log} bytes of log against a bound of {bound}: {compressed} compressed, {packets} packets, \
         {interrupts} interrupts, {landmarks} landmarks; {keyframes} bytes of keyframes"
    );
    assert!(log <= bound, "{figures}");
    figures
}
