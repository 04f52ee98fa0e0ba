//! Files of rows, as programs write them and as spreadsheets save them.
//!
//! Neither the separator nor the number of lines before the table is known. So each of the first
//! lines is tried with each separator, until one looks like the header or the first row.

mod numbers;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use numbers::is_grouped;
pub(crate) use numbers::whole_number;

use crate::{Name, Result, ScoreError, input_error};

const MAX_MIB: u64 = 256;
/// How many lines of titles may come first.
const MAX_PREAMBLE: usize = 100;

/// A file whose header or first row has been found.
pub(crate) struct Table<'a> {
    pub path: &'a Path,
    /// The file's text, from that line on.
    text: String,
    lines_before: u64,
    separator: u8,
    /// The columns' titles, in lower case and with underscores. Empty if there is no header.
    pub titles: Vec<String>,
    /// The same titles, as they are written.
    pub headings: Vec<String>,
}

/// One row, with its cells trimmed. Its errors are bare reasons, to which the table adds the line.
pub(crate) struct Row<'a> {
    pub line: u64,
    pub cells: Vec<&'a str>,
    table: &'a Table<'a>,
}

/// Reads a text file, and turns all its line endings into newlines.
pub(crate) fn read(path: &Path) -> Result<String> {
    let text = reprise_base::text(path, MAX_MIB).map_err(|error| input_error(path, error))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes())
}

fn cells(record: &StringRecord, separator: u8) -> Vec<&str> {
    let mut cells = Vec::from_iter(
        record
            .iter()
            .map(str::trim)
            .filter(|cell| separator != b' ' || !cell.is_empty()),
    );
    cells.truncate(
        cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |last| last + 1),
    );
    cells
}

fn title(heading: &str) -> String {
    heading.to_lowercase().replace([' ', '-'], "_")
}

impl<'a> Table<'a> {
    /// Opens a table whose header has at least these titles.
    pub fn with_titles(path: &'a Path, required: &[&str]) -> Result<Self> {
        let has_all = |cells: &[&str]| {
            required
                .iter()
                .all(|&wanted| cells.iter().any(|cell| title(cell) == wanted))
        };
        let lacks = || {
            input_error(
                path,
                format!(
                    "no header line with the columns {} was found near its top",
                    required.join(", ")
                ),
            )
        };
        let (mut table, headings) =
            Self::find(path, &read(path)?, b",;\t| ", has_all).ok_or_else(lacks)?;
        table.titles = headings.iter().map(|cell| title(cell)).collect();
        table.headings = headings;
        let mut earlier = std::collections::HashSet::new();
        match table
            .titles
            .iter()
            .find(|title| !title.is_empty() && !earlier.insert(*title))
        {
            Some(duplicate) => Err(table.input_error(
                table.lines_before + 1,
                format!("two columns are called `{duplicate}`"),
            )),
            None => Ok(table),
        }
    }

    /// Opens a table whose rows begin with a number. Whatever comes before the first is ignored.
    pub fn with_numbered_rows(path: &'a Path) -> Result<Self> {
        let is_row = |cells: &[&str]| match cells {
            [id, next, ..] => {
                let (_, rest) =
                    next.split_at(next.len() - next.trim_start_matches(['+', '-', '.']).len());
                id.parse::<f64>().is_ok()
                    && (rest.starts_with(|letter: char| letter.is_ascii_digit())
                        || next.parse::<f64>().is_ok())
            }
            _ => false,
        };
        let found = Self::find(path, &read(path)?.replace('\t', " "), b",;| ", is_row);
        Ok(found
            .ok_or_else(|| {
                input_error(
                    path,
                    "no line near its top has a session ID followed by a score or a date",
                )
            })?
            .0)
    }

    /// Finds the first line and separator whose cells pass `is_first`. Returns those cells too.
    fn find(
        path: &'a Path,
        text: &str,
        separators: &[u8],
        is_first: impl Fn(&[&str]) -> bool,
    ) -> Option<(Self, Vec<String>)> {
        let mut rest = text;
        for (lines_before, line) in (0..).zip(text.split_inclusive('\n').take(MAX_PREAMBLE)) {
            for &separator in separators {
                let record = reader(line, separator)
                    .records()
                    .flatten()
                    .next()
                    .unwrap_or_default();
                let cells = cells(&record, separator);
                if is_first(&cells) {
                    let table = Self {
                        path,
                        text: rest.into(),
                        lines_before,
                        separator,
                        titles: Vec::new(),
                        headings: Vec::new(),
                    };
                    return Some((table, cells.into_iter().map(String::from).collect()));
                }
            }
            rest = &rest[line.len()..];
        }
        None
    }

    pub fn input_error(&self, line: u64, why: impl Display) -> ScoreError {
        ScoreError::Input(self.at_line(line, why))
    }

    /// Puts the file and line before a message.
    pub fn at_line(&self, line: u64, what: impl Display) -> String {
        format!("{}, line {line}: {what}", self.path.display())
    }

    /// Calls `take` with each row, and skips blank rows, comments and repeats of the header.
    pub fn for_each_row(&self, mut take: impl FnMut(&Row) -> Result<(), String>) -> Result<()> {
        let mut reader = reader(&self.text, self.separator);
        let mut record = StringRecord::new();
        while reader
            .read_record(&mut record)
            .map_err(|error| input_error(self.path, error))?
        {
            // A record's position is that of the empty lines before it.
            let start = record.position().expect("it has been read");
            let empty = self.text.as_bytes()[start.byte() as usize..]
                .iter()
                .take_while(|&&byte| byte == b'\n')
                .count();
            let line = self.lines_before + start.line() + empty as u64;
            let cells = cells(&record, self.separator);
            if cells.first().is_none_or(|first| first.starts_with('#')) || cells == self.headings {
                continue;
            }
            if !self.titles.is_empty() && cells.len() > self.titles.len() {
                let why = format!(
                    "it has {} cells, and the header {}",
                    cells.len(),
                    self.titles.len()
                );
                return Err(self.input_error(line, why));
            }
            take(&Row {
                line,
                cells,
                table: self,
            })
            .map_err(|why| self.input_error(line, why))?;
        }
        Ok(())
    }
}

impl Row<'_> {
    /// The cell in this column. Returns `None` if it is empty, or the table has no such column.
    pub fn optional(&self, title: &str) -> Option<&str> {
        let column = self.table.titles.iter().position(|known| known == title)?;
        self.cells
            .get(column)
            .copied()
            .filter(|cell| !cell.is_empty())
    }

    pub fn text(&self, title: &str) -> Result<&str, String> {
        self.optional(title)
            .ok_or_else(|| format!("it has no {title}"))
    }

    pub fn name(&self, title: &str) -> Result<Name, String> {
        self.text(title).map(Name::from)
    }

    pub fn number(&self, title: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
        let cell = self.text(title)?;
        let (least, most) = range.clone().into_inner();
        let bounds = if most.is_finite() {
            format!("from {least} to {most}")
        } else {
            format!("{least} or more")
        };
        Some(self.real(cell, title)?)
            .filter(|number| range.contains(number))
            .ok_or_else(|| format!("its {title} is {cell}, and must be {bounds}"))
    }

    /// Parses a number. Its decimal point may be a comma, and `%` may follow. `what` names it in
    /// errors.
    pub fn real(&self, cell: &str, what: &str) -> Result<f64, String> {
        if self.table.separator == b',' && cell.contains(',') && is_grouped(cell) {
            return Err(format!(
                "its {what} `{cell}` is ambiguous, as the comma may mark decimals or thousands; \
                 use a decimal point and no commas"
            ));
        }
        let (digits, scale) = cell
            .strip_suffix('%')
            .map_or((cell, 1.0), |digits| (digits.trim(), 100.0));
        let number = digits
            .replace(',', ".")
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite());
        number
            .map(|number| number / scale)
            .ok_or_else(|| format!("its {what} `{cell}` is not a finite number"))
    }

    pub fn is_true(&self, title: &str) -> Result<bool, String> {
        match &*self.text(title)?.to_lowercase() {
            "1" | "1.0" | "true" | "yes" | "success" => Ok(true),
            "0" | "0.0" | "false" | "no" | "failure" => Ok(false),
            other => Err(format!("its {title} `{other}` is neither 1 nor 0")),
        }
    }
}
