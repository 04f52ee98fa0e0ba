//! What comes of one replay.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use reprise_pass::{Finding, Severity};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tempfile::SpooledTempFile;

use crate::Outcome;

/// The findings of a replay stay in memory up to this many bytes.
const IN_MEMORY: usize = 1 << 20;

/// The result of a [`Job`](crate::Job): how its replay ended, and all that the passes found.
pub struct Answer {
    /// Of the replay itself, whatever the passes found.
    pub outcome: Outcome,
    /// A line of JSON for each.
    pub findings: SpooledTempFile,
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            findings: SpooledTempFile::new(IN_MEMORY),
        }
    }
}

impl Answer {
    pub(crate) fn findings(
        &mut self,
    ) -> io::Result<impl Iterator<Item = io::Result<(String, Finding)>>> {
        self.findings.rewind()?;
        Ok(BufReader::new(&mut self.findings).lines().map(|line| {
            let Line(analyzer, kind, severity, at, task, pc, message, details) =
                serde_json::from_str(&line?)?;
            let mut finding = Finding::new("", severity, at, message);
            finding.kind = kind.into();
            (finding.pid, finding.tid, finding.comm) = task;
            finding.pc = pc;
            finding.details = details;
            Ok((analyzer, finding))
        }))
    }
}

type TaskFields = (Option<u32>, Option<u32>, Option<String>);

/// A finding as it is spooled. Its own JSON would not do, since there a detail could be taken for
/// one of the common fields.
#[derive(Serialize, Deserialize)]
struct Line(
    String,
    String,
    Severity,
    u64,
    TaskFields,
    Option<u64>,
    String,
    Map<String, Value>,
);

/// Collects the findings for an [`Answer`].
pub(crate) struct Spool {
    file: BufWriter<SpooledTempFile>,
    failure: Option<io::Error>,
    pub bytes: u64,
}

impl Spool {
    pub fn new() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(IN_MEMORY)),
            failure: None,
            bytes: 0,
        }
    }

    pub fn add(&mut self, analyzer: &str, finding: Finding) {
        let Finding {
            kind,
            severity,
            at,
            pid,
            tid,
            comm,
            pc,
            message,
            details,
            ..
        } = finding;
        let line = Line(
            analyzer.into(),
            kind.into(),
            severity,
            at,
            (pid, tid, comm),
            pc,
            message,
            details,
        );
        let line = serde_json::to_string(&line).expect("findings are plain data");
        self.bytes += line.len() as u64;
        self.failure = self
            .failure
            .take()
            .or_else(|| writeln!(self.file, "{line}").err());
    }

    pub fn finish(self, outcome: Outcome) -> io::Result<Answer> {
        self.failure.map_or(Ok(()), Err)?;
        Ok(Answer {
            outcome,
            findings: self.file.into_inner()?,
        })
    }
}
