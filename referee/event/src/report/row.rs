//! What the page is told of one leak or crash. `script/data.js` describes the same type.

use serde::Serialize;

use super::story::{Mark, Reader};
use crate::Incident;
use crate::database::{Fault, Row};

/// For each trace.
const INCIDENTS_SHOWN: u32 = 10_000;

/// One row of the referee's table. What is not known is empty.
#[derive(Serialize)]
pub struct IncidentRow {
    trace: Row,
    flag: String,
    time: String,
    round: String,
    client: String,
    request: String,
    service: String,
    port: String,
    flaw: String,
    program: String,
    key: String,
    is_guess: bool,
    finding: Mark,
}

impl IncidentRow {
    /// Says how many are left out.
    pub fn each(reader: &Reader, mut take: impl FnMut(Self)) -> Result<u64, Fault> {
        let text = |text: Option<String>| reader.text(&text.unwrap_or_default());
        let number = |number: Option<i64>| number.map(|it| it.to_string()).unwrap_or_default();
        let convert = |incident: Incident| Self {
            trace: incident.trace,
            flag: text(incident.flag),
            time: text(incident.time),
            round: number(incident.round),
            client: text(incident.client),
            request: text(incident.request),
            service: text(incident.service),
            port: number(incident.port),
            flaw: text(incident.flaw),
            program: text(incident.program),
            key: text(incident.key),
            is_guess: incident.is_guess,
            finding: reader.mark(&incident.alert),
        };
        Ok(Incident::each(
            reader.connection,
            INCIDENTS_SHOWN,
            |incident| take(convert(incident)),
        )?)
    }
}
