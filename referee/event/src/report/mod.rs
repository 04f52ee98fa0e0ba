//! One page for a whole event. It holds its data as JSON, which its script shows as text and never
//! as markup.

mod entry;
mod story;

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use entry::Entry;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{Database, EventError, Result};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

/// Turns text that may be a guest's into one line with no control characters.
type Sanitize = fn(&str) -> String;

/// What the page says of the whole event.
#[derive(Serialize)]
struct About<'a> {
    title: String,
    /// Each distinct set of checks that a trace was judged by.
    checks: Vec<String>,
    remarks: &'a [String],
}

/// Writes the page, and says how many traces it covers.
pub fn report(
    database: &Database,
    title: &str,
    sanitize: Sanitize,
    out: &mut dyn Write,
) -> Result<u64> {
    let hash = |text| BASE64_STANDARD.encode(Sha256::digest(text));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'",
        hash(STYLE),
        hash(SCRIPT)
    );
    let page = PAGE
        .replace("@policy@", &policy)
        .replace("@style@", STYLE)
        .replace("@script@", SCRIPT);
    let (head, tail) = page
        .split_once("@data@")
        .expect("the page has a place for it");

    let mut written = write!(out, "{head}{{\"traces\":[");
    let mut count = 0;
    let checks = database.with(|connection| {
        Entry::each(connection, sanitize, |entry| {
            if written.is_ok() {
                written = write!(
                    out,
                    "{}\n{}",
                    if count == 0 { "" } else { "," },
                    script_safe_json(&entry)
                );
                count += 1;
            }
        })
    })?;
    let about = script_safe_json(&About {
        title: sanitize(title),
        checks,
        remarks: &database.remarks,
    });
    written
        .and_then(|()| write!(out, "],\"about\":{about}}}{tail}"))
        .and_then(|()| out.flush())
        .map_err(EventError::Report)?;
    Ok(count)
}

/// JSON that cannot end the element that holds it.
fn script_safe_json(value: &impl Serialize) -> String {
    serde_json::to_string(value)
        .expect("it is plain data")
        .replace('<', "\\u003c")
}
