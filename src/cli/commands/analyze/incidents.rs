//! The referee's table, for a terminal.
//!
//! Its six columns do not fit in one line, so a row has two. The flaw is beneath the flag, and the
//! request's first line is beneath the rest.

use reprise_event::Incident;

use crate::text;

const LINE_WIDTH: usize = 100;
/// A longer flag is shown whole, and does not widen its column.
const FLAG_WIDTH: usize = 40;
const UNKNOWN: &str = "-";

struct Row {
    /// The flag, when, the round, who and the service.
    cells: [String; 5],
    flaw: String,
    request: String,
}

impl Row {
    fn titles() -> Self {
        Self {
            cells: ["Flag", "When", "Round", "Who", "Service"].map(Into::into),
            flaw: "  Flaw".into(),
            request: "Request".into(),
        }
    }

    fn of(incident: &Incident) -> Self {
        let known = |text: Option<&str>| text::line(text.unwrap_or(UNKNOWN));
        let kind = format!("({})", incident.alert.kind);
        let time = incident.time.as_deref().and_then(|time| time.get(11..19));
        let round = incident.round.map(|round| round.to_string());
        let port = incident.port.map(|port| format!(":{port}"));
        let likely = if incident.is_guess { "likely " } else { "" };
        let program = incident.program.as_deref().map(text::line);
        let program = program.map(|program| format!(" in {program}"));
        let request = incident.request.as_deref();
        Self {
            cells: [
                text::line(incident.flag.as_deref().unwrap_or(&kind)),
                known(time),
                known(round.as_deref()),
                known(incident.client.as_deref()),
                known(incident.service.as_deref()) + &port.unwrap_or_default(),
            ],
            flaw: format!(
                "  {likely}{}{}",
                known(incident.flaw.as_deref()),
                program.unwrap_or_default()
            ),
            request: known(request.and_then(|request| request.trim_start().lines().next())),
        }
    }

    /// A column with no width is left out.
    fn lines(&self, widths: &[usize; 5]) -> [String; 2] {
        let cells = self
            .cells
            .iter()
            .zip(widths)
            .filter(|&(_, &width)| width > 0);
        let cells = Vec::from_iter(cells.map(|(cell, &width)| format!("{cell:width$}")));
        let second = format!("{:1$}  {2}", self.flaw, widths[0], self.request);
        [cells.join("  ").trim_end().into(), cut(&second)]
    }
}

fn cut(line: &str) -> String {
    match line.chars().count() > LINE_WIDTH {
        true => String::from_iter(line.chars().take(LINE_WIDTH - 3)) + "...",
        false => line.into(),
    }
}

fn heading(incident: &Incident) -> String {
    let team = incident.team.as_ref().map(|team| format!(", team {team}"));
    let day = incident.time.as_deref().and_then(|time| time.get(..10));
    let day = day.map(|day| format!(", on {day} (UTC)"));
    text::line(&format!(
        "Leaks and crashes in {}{}{}:",
        incident.path,
        team.unwrap_or_default(),
        day.unwrap_or_default()
    ))
}

/// The lines of the table. Each trace has a heading, and so has each day of it.
pub fn lines(incidents: &[Incident]) -> Vec<String> {
    let titles = Row::titles();
    let rows = Vec::from_iter(incidents.iter().map(Row::of));
    let mut widths = [0; 5];
    for row in rows.iter().chain([&titles]) {
        for (width, cell) in widths.iter_mut().zip(&row.cells) {
            *width = cell.chars().count().max(*width);
        }
        widths[0] = row.flaw.chars().count().max(widths[0]).min(FLAG_WIDTH);
    }
    if incidents.iter().all(|incident| incident.round.is_none()) {
        widths[2] = 0;
    }

    let mut lines = Vec::new();
    let mut last: Option<&Incident> = None;
    for (index, (incident, row)) in incidents.iter().zip(rows).enumerate() {
        let rest = incidents[index..].iter();
        // A row with no time goes with the next of its trace that has one.
        let dated = rest
            .take_while(|later| later.path == incident.path)
            .find(|later| later.time.is_some());
        let head = dated.unwrap_or(incident);
        let is_new = |last: &Incident| {
            last.path != head.path || dated.is_some() && heading(last) != heading(head)
        };
        if last.is_none_or(is_new) {
            lines.extend([String::new(), heading(head)]);
            lines.extend(titles.lines(&widths));
            last = Some(head);
        }
        lines.extend(row.lines(&widths));
    }
    lines
}
