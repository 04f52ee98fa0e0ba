//! Making one file of a trace, or of a window of it, that replays without the store.

use std::collections::BTreeSet;
use std::time::Instant;

use reprise_evidence::{Bookmarks, Packing, PrivateKey};
use reprise_pass::{Exceeded, Finding, Limit, Options};
use reprise_replayer::At;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::handle::Reprise;
use crate::output::{Inputs, Output};
use crate::passes;
use crate::replay::Position;
use crate::trace::Trace;

/// What to pack. The default is the whole trace, unsigned.
#[derive(Default)]
pub struct PackOptions {
    pub from: Option<At>,
    pub to: Option<At>,
    /// The key to sign with.
    pub key: Option<PrivateKey>,
}

/// What went into a pack.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PackSummary {
    /// The file's size in bytes.
    pub size: u64,
    pub pages: u64,
    pub from: Position,
    pub to: Position,
    /// Whether the pack replays to its end without a gap.
    pub verified: bool,
    /// The public key of its signature.
    pub signer: Option<String>,
    /// A sentence for each limit that a pass reached. The pack may lack what lies beyond one.
    #[serde(skip)]
    pub limits: BTreeSet<String>,
}

impl Reprise<'_> {
    /// Writes a pack, whole or not at all. It holds whatever secrets the guest saw, or had in the
    /// memory that it used.
    pub fn pack(
        &self,
        trace: &Trace,
        output: &Output,
        options: &PackOptions,
    ) -> Result<PackSummary> {
        let start = Instant::now();
        let bookmarks_path = Bookmarks::path_for(trace.path());
        output.check(&Inputs::of([trace.path(), &bookmarks_path]))?;
        let notes = reprise_pass::kernel_notes(trace, &self.store).inspect_err(|why| {
            (self.progress)(&format!("the pack will not name processes, because {why}"))
        });
        let packing = Packing {
            from: options.from,
            to: options.to,
            key: options.key.as_ref(),
            kernel_notes: notes.as_deref().ok(),
            bookmarks: &Bookmarks::open(trace.path(), trace)?.all()?,
        };

        // Every pass runs, so that the pack holds whatever any of them reads.
        let all = [passes::all(), &[reprise_listings::files::PASS]].concat();
        let mut runner = self.pass_runner().with_options(Options::packing());
        let mut limits = BTreeSet::new();
        let mut note_limit = |_, finding: Finding| {
            if finding.kind == "limit" {
                limits.insert(finding.message);
            }
        };
        let (packed, size) = output.write(|file| -> Result<_> {
            let packed = runner.watch(trace, &all, &mut note_limit, |replayer, passes| {
                packing.write(replayer, trace, passes, file)
            });
            let packed = packed.map_err(|source| Error::Pack {
                name: trace.name().into(),
                source: source.into(),
            })?;
            Ok((packed, file.metadata().map_err(output.write_error())?.len()))
        })?;
        for limit in Limit::take_reached() {
            limits.insert(Exceeded(limit).to_string());
        }
        tracing::info!(trace = trace.name(), size, time = ?start.elapsed(), "packed");

        Ok(PackSummary {
            size,
            pages: packed.pages,
            from: Position::new(packed.instructions[0], packed.nanoseconds[0]),
            to: Position::new(packed.instructions[1], packed.nanoseconds[1]),
            verified: packed.verified,
            signer: options.key.as_ref().map(|key| key.public().to_string()),
            limits,
        })
    }
}
