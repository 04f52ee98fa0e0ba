//! One page for a whole event. It holds its data as JSON, which its script shows as text and never
//! as markup.

mod command;
mod entry;
mod row;
mod story;
mod timeline;

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use entry::Entry;
use reprise_pass::PassInfo;
use row::IncidentRow;
use serde::Serialize;
use sha2::{Digest, Sha256};
use story::Reader;

use crate::{Database, EventError, Result};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
/// The script's modules, each after those that it imports.
const MODULES: [&str; 10] = [
    include_str!("script/data.js"),
    include_str!("script/dom.js"),
    include_str!("script/address.js"),
    include_str!("script/filters.js"),
    include_str!("script/summaries.js"),
    include_str!("script/points.js"),
    include_str!("script/story.js"),
    include_str!("script/traces.js"),
    include_str!("script/incidents.js"),
    include_str!("script/main.js"),
];

/// Turns text that may be a guest's into one line with no control characters.
type Sanitize = fn(&str) -> String;

/// What the page says of the whole event.
#[derive(Serialize)]
struct About<'a> {
    title: String,
    /// Each distinct set of checks that a trace was judged by.
    checks: Vec<String>,
    remarks: &'a [String],
    /// How many rows of the referee's table are left out.
    more_incidents: u64,
}

/// Writes the page, and says how many traces it covers. `vetting` has the passes whose options
/// `reprise debug` takes.
pub fn report(
    database: &Database,
    title: &str,
    vetting: &[PassInfo],
    sanitize: Sanitize,
    out: &mut dyn Write,
) -> Result<u64> {
    let script = script();
    let hash = |text| BASE64_STANDARD.encode(Sha256::digest(text));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'",
        hash(STYLE),
        hash(&script)
    );
    let page = PAGE
        .replace("@policy@", &policy)
        .replace("@style@", STYLE)
        .replace("@script@", &script);
    let (head, tail) = page
        .split_once("@data@")
        .expect("the page has a place for it");

    let mut traces = List::begin(out, &format!("{head}{{\"traces\":"));
    let checks = database.with(|connection| {
        let reader = Reader {
            connection,
            sanitize,
        };
        Entry::each(&reader, vetting, |entry| traces.add(&entry))
    })?;
    let count = traces.end()?;

    let mut incidents = List::begin(out, ",\"incidents\":");
    let more_incidents = database.with(|connection| {
        let reader = Reader {
            connection,
            sanitize,
        };
        IncidentRow::each(&reader, |row| incidents.add(&row))
    })?;
    incidents.end()?;

    let about = script_safe_json(&About {
        title: sanitize(title),
        checks,
        remarks: &database.remarks,
        more_incidents,
    });
    write!(out, ",\"about\":{about}}}{tail}")
        .and_then(|()| out.flush())
        .map_err(EventError::Report)?;
    Ok(count)
}

/// All the modules as one, since the page may load nothing. Each import is on one line.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    Vec::from_iter(lines.filter(|line| !line.starts_with("import "))).join("\n")
}

/// A JSON array that is written an item at a time.
struct List<'a> {
    out: &'a mut dyn Write,
    written: io::Result<()>,
    count: u64,
}

impl<'a> List<'a> {
    fn begin(out: &'a mut dyn Write, before: &str) -> Self {
        Self {
            written: write!(out, "{before}["),
            out,
            count: 0,
        }
    }

    fn add(&mut self, item: &impl Serialize) {
        if self.written.is_ok() {
            let comma = if self.count == 0 { "" } else { "," };
            self.written = write!(self.out, "{comma}\n{}", script_safe_json(item));
            self.count += 1;
        }
    }

    /// Says how many items it has.
    fn end(self) -> Result<u64> {
        self.written
            .and_then(|()| write!(self.out, "]"))
            .map_err(EventError::Report)?;
        Ok(self.count)
    }
}

/// JSON that cannot end the element that holds it.
fn script_safe_json(value: &impl Serialize) -> String {
    serde_json::to_string(value)
        .expect("it is plain data")
        .replace('<', "\\u003c")
}
