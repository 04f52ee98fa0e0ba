//! Medians with their spread, in Markdown tables.

use std::fmt;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// The median, and in brackets the least and the most.
pub fn range(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let least = values[0];
    let most = values[values.len() - 1];
    format!("{:.2} ({least:.2} to {most:.2})", median(values))
}

pub fn table<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    columns: &[&str],
    rows: impl IntoIterator<Item = (&'a str, Vec<String>)>,
) -> fmt::Result {
    writeln!(
        f,
        "\n| {title} | {} |\n|---|{}",
        columns.join(" | "),
        "---:|".repeat(columns.len())
    )?;
    rows.into_iter()
        .try_for_each(|(label, cells)| writeln!(f, "| {label} | {} |", cells.join(" | ")))
}
