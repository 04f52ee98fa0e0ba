//! A table of results: for people, or as CSV.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::Value;

use crate::cli::print;
use crate::text;

/// Titled columns. Each cell is a number, a text or nothing.
pub struct Table {
    titles: Vec<String>,
    rows: Vec<Vec<Value>>,
}

/// Makes a row of cells of any types that JSON has.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(serde_json::Value::from($cell)),*] };
}
pub(crate) use row;

impl Table {
    pub fn new(
        titles: impl IntoIterator<Item: ToString>,
        rows: impl IntoIterator<Item = Vec<Value>>,
    ) -> Self {
        Self {
            titles: titles.into_iter().map(|title| title.to_string()).collect(),
            rows: rows.into_iter().collect(),
        }
    }

    /// A row for each struct, with the fields that these titles name.
    pub fn of<const N: usize>(titles: [&str; N], structs: &[impl Serialize]) -> Self {
        let rows = structs.iter().map(|row| {
            let mut fields = serde_json::to_value(row).expect("results are plain data");
            titles.map(|title| fields[title].take()).into()
        });
        Self::new(titles, rows)
    }

    pub fn print(&self, as_csv: bool) {
        let mut out = BufWriter::new(io::stdout().lock());
        print::exit_on_error(
            if as_csv {
                self.csv(&mut out)
            } else {
                self.columns(&mut out)
            }
            .and_then(|()| out.flush()),
        );
    }

    fn lines(&self, show: impl Fn(&Value) -> String) -> impl Iterator<Item = Vec<String>> {
        let titles = self
            .titles
            .iter()
            .map(|title| show(&title.as_str().into()))
            .collect();
        [titles].into_iter().chain(
            self.rows
                .iter()
                .map(move |row| row.iter().map(&show).collect()),
        )
    }

    fn csv(&self, out: impl Write) -> io::Result<()> {
        let show = |cell: &Value| match cell {
            // A spreadsheet would take it for a formula.
            Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", text::line(text))
            }
            Value::String(text) => text::line(text),
            Value::Null => String::new(),
            number => number.to_string(),
        };
        let mut writer = csv::Writer::from_writer(out);
        let cause = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        self.lines(show)
            .try_for_each(|line| writer.write_record(line))
            .map_err(cause)?;
        writer.flush()
    }

    fn columns(&self, mut out: impl Write) -> io::Result<()> {
        let show = |cell: &Value| match (cell, cell.as_u64(), cell.as_f64()) {
            (_, Some(count), _) => text::count(count),
            (_, _, Some(number)) => format!("{number:.4}"),
            _ => text::line(cell.as_str().unwrap_or_default()),
        };
        let mut widths = vec![0; self.titles.len()];
        for line in self.lines(show) {
            widths
                .iter_mut()
                .zip(line)
                .for_each(|(width, cell)| *width = cell.chars().count().clamp(*width, MAX_WIDTH));
        }
        let is_numeric = Vec::from_iter(
            (0..widths.len()).map(|column| self.rows.iter().any(|row| row[column].is_number())),
        );
        self.lines(show).try_for_each(|line| {
            let cells =
                line.iter()
                    .zip(&widths)
                    .zip(&is_numeric)
                    .map(|((cell, &width), &is_numeric)| match is_numeric {
                        true => format!("{cell:>width$}"),
                        false => format!("{cell:width$}"),
                    });
            writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())
        })
    }
}

/// A longer cell is shown whole, and does not widen its column.
const MAX_WIDTH: usize = 80;
