//! `reprise score`, `cgc rethrow`, and the evaluation of intrusion detection.

mod contest;
mod detectors;
mod files;
pub mod handing_on;
mod intrusion;
mod secrets;
mod traffic;

use std::path::PathBuf;

use crate::support::project;

/// Public data that the project does not hold.
fn public(name: &str) -> PathBuf {
    project("../shared/data").join(name)
}

/// A CSV file as a spreadsheet on a German Windows saves it, beneath a title.
fn as_saved(csv: &str) -> String {
    let (header, rows) = csv.split_once('\n').unwrap();
    let text = format!("Results, final\n\n{}\n{rows},,,\n", header.to_uppercase());
    format!(
        "\u{feff}{}",
        text.replace(',', ";")
            .replace('.', ",")
            .replace('\n', "\r\n")
    )
}
