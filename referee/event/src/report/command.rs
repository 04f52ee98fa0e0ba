//! The `reprise debug` command that opens a trace at a point.

use std::path::Path;

use reprise_pass::{Finding, PassInfo, Task, VirtAddr};
use rusqlite::{Connection, OptionalExtension};

use crate::database::{Fault, Row, path_of};

/// What the upgrade from version 1 has for the name of a file, which that version did not keep.
const UNNAMED_FILE: &str = "(a file)";

/// It names one file for each part of the trace, the first being `first`. The debugger vets the
/// trace again, so it gets the options of the `vetting` passes too.
pub fn debug_command(
    connection: &Connection,
    trace: Row,
    first: &Path,
    vetting: &[PassInfo],
) -> Result<String, Fault> {
    let query = "SELECT min(path_bytes) FROM files
                 WHERE trace = ?1 AND place > (SELECT min(place) FROM files WHERE trace = ?1)
                 GROUP BY place ORDER BY place";
    let mut paths = vec![first.to_owned()];
    for later in connection
        .prepare_cached(query)?
        .query_map([trace], |row| row.get(0))?
    {
        paths.push(path_of(later?));
    }
    let mut words = vec!["reprise debug".to_string()];
    words.extend(
        paths
            .iter()
            .map(|path| shell_word(path.as_os_str().as_encoded_bytes())),
    );
    for pass in vetting {
        let options = options(connection, trace, pass.name)?;
        words.extend(options.iter().map(|word| shell_word(word.as_bytes())));
    }
    Ok(words.join(" "))
}

/// The options by which a pass judged the trace: those of a run that raised an alert, if any did.
fn options(connection: &Connection, trace: Row, pass: &str) -> Result<Vec<String>, Fault> {
    let query = "
        SELECT typed FROM (
            SELECT pass, iif(verdict = 'alert', 0, 2) AS rank
            FROM asked JOIN results USING (trace, pass) WHERE trace = ?1
            UNION ALL
            SELECT pass, 1 FROM kept WHERE trace = ?1
        ) JOIN passes ON id = pass WHERE name = ?2 ORDER BY rank, pass DESC";
    let typed: Option<String> = connection
        .prepare_cached(query)?
        .query_row((trace, pass), |row| row.get(0))
        .optional()?;
    let words = typed
        .and_then(|typed| shlex::split(&typed))
        .filter(|words| !words.iter().any(|word| word == UNNAMED_FILE));
    // The first is the pass's name.
    Ok(words.into_iter().flatten().skip(1).collect())
}

/// The options that follow a process, or else the machine.
///
/// A process has no states in the kernel, so the debugger goes back to the last instruction that it
/// ran. The machine has a state at every position.
pub fn view(pid: Option<u32>) -> String {
    pid.map_or(" --machine".into(), |pid| format!(" -p {pid}"))
}

/// The [`view`] that shows what a finding is about.
pub fn view_of(finding: &Finding) -> String {
    let is_about_process = match finding.pc {
        Some(pc) => !VirtAddr(pc).is_kernel(),
        // The others name whichever task was running, which may have been in the kernel for long.
        None => matches!(&*finding.kind, "verdict" | "inquest" | "root-cause"),
    };
    view(
        finding
            .pid
            .filter(|&pid| is_about_process && pid != Task::AGENT_PID),
    )
}

/// Any bytes, as harmless text that a shell reads back exactly.
fn shell_word(bytes: &[u8]) -> String {
    let is_printable = bytes.iter().all(|byte| matches!(byte, b' '..=b'~'));
    let printable = str::from_utf8(bytes).ok().filter(|_| is_printable);
    match printable.and_then(|text| shlex::try_quote(text).ok()) {
        Some(word) => word.into(),
        None => format!("$'{}'", bytes.escape_ascii()),
    }
}
