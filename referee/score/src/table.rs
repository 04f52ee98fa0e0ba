//! Files of rows, as programs write them and as spreadsheets save them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};

use crate::{Name, Result, ScoreError, refusal};

const MAX_MIB: u64 = 256;
/// How many lines of titles may come first.
const MAX_PREAMBLE: usize = 100;

pub(crate) struct Table<'a> {
    pub path: &'a Path,
    /// From its first row on.
    text: String,
    lines_before: u64,
    separator: u8,
    /// In lower case, if it has them.
    pub titles: Vec<String>,
    /// And as they are written.
    pub headings: Vec<String>,
}

pub(crate) struct Row<'a> {
    pub line: u64,
    pub cells: Vec<&'a str>,
    table: &'a Table<'a>,
}

pub(crate) fn read(path: &Path) -> Result<String> {
    let text = reprise_base::text(path, MAX_MIB).map_err(|error| refusal(path, error))?;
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
    /// One whose header has at least these titles.
    pub fn titled(path: &'a Path, required: &[&str]) -> Result<Self> {
        let has_all = |cells: &[&str]| {
            required
                .iter()
                .all(|&wanted| cells.iter().any(|cell| title(cell) == wanted))
        };
        let lacks = || {
            refusal(
                path,
                format!(
                    "no line near its top has the titles {}",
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
            Some(twin) => Err(table.refusal(
                table.lines_before + 1,
                format!("two columns are called `{twin}`"),
            )),
            None => Ok(table),
        }
    }

    /// One whose rows begin with a whole number, and whatever comes before them is of no account.
    pub fn numbered(path: &'a Path) -> Result<Self> {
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
                refusal(
                    path,
                    "no line near its top is a session's ID and then its score or date",
                )
            })?
            .0)
    }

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
                let (titles, headings) = Default::default();
                if is_first(&cells) {
                    let table = Self {
                        path,
                        text: rest.into(),
                        lines_before,
                        separator,
                        titles,
                        headings,
                    };
                    return Some((table, cells.into_iter().map(String::from).collect()));
                }
            }
            rest = &rest[line.len()..];
        }
        None
    }

    pub fn refusal(&self, line: u64, why: impl Display) -> ScoreError {
        ScoreError::Input(self.about(line, why))
    }

    pub fn about(&self, line: u64, what: impl Display) -> String {
        format!("{}, line {line}: {what}", self.path.display())
    }

    /// Blank rows, comments and repeats of the header are passed over.
    pub fn each(&self, mut take: impl FnMut(&Row) -> Result<(), String>) -> Result<()> {
        let mut reader = reader(&self.text, self.separator);
        let mut record = StringRecord::new();
        while reader
            .read_record(&mut record)
            .map_err(|error| refusal(self.path, error))?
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
                return Err(self.refusal(line, why));
            }
            take(&Row {
                line,
                cells,
                table: self,
            })
            .map_err(|why| self.refusal(line, why))?;
        }
        Ok(())
    }
}

impl Row<'_> {
    /// There is none if the cell is empty, or the table has no such column.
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

    /// A comma may be its point, and `%` may follow.
    pub fn real(&self, cell: &str, what: &str) -> Result<f64, String> {
        if self.table.separator == b',' && cell.contains(',') && is_grouped(cell) {
            return Err(format!(
                "its {what} `{cell}` may be a fraction or thousands; write it with a point or neither"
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

const GROUPING: [char; 6] = [',', '.', ' ', '\'', '\u{a0}', '\u{202f}'];

/// As in `12,345`.
fn is_grouped(cell: &str) -> bool {
    let mut groups = cell.split(GROUPING);
    !cell.starts_with('0')
        && groups.next().is_some_and(|first| first.len() <= 3)
        && groups.all(|group| group.len() == 3)
}

/// Its thousands may be set apart, or it may have a point and only zeros after that.
pub(crate) fn whole(cell: &str, what: &str) -> Result<u64, String> {
    let plain = match cell.split_once(['.', ',']) {
        _ if is_grouped(cell) => cell.replace(GROUPING, ""),
        Some((whole, zeros)) if zeros.bytes().all(|digit| digit == b'0') => whole.into(),
        _ => cell.into(),
    };
    plain
        .parse()
        .map_err(|_| format!("its {what} `{cell}` is not a whole number"))
}

#[cfg(test)]
mod tests {
    use super::whole;

    #[test]
    fn whole_numbers_as_spreadsheets_show_them() {
        assert_eq!(
            ["2579", "2,579", "2.579", "2 579", "2579.0", "2579,00"].map(|cell| whole(cell, "")),
            [const { Ok(2579) }; 6]
        );
        assert!(
            ["2.5", "-1", "", "25,79", "NaN", "0.579"]
                .iter()
                .all(|cell| whole(cell, "").is_err())
        );
    }
}
