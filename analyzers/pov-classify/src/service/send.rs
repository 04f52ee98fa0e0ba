//! A call that sends on a connection, and the leaks that it makes.

use std::ops::Range;

use reprise_pass::{Findings, Guest, Severity};

use super::connections::Connection;
use super::incidents::{Evidence, Incidents, fingerprint};
use super::stream::{Flag, Search};
use crate::control::callers;
use crate::explain::{Leak, Opening};
use crate::site::Site;

#[derive(Clone)]
pub struct Sending {
    pub site: Site,
    /// When its process began.
    pub born: u64,
    /// What it has sent, as offsets in the connection's stream.
    pub span: Range<u64>,
    /// Where that was in memory. A relay has none.
    pub buffers: Vec<Range<u64>>,
    /// How its process last opened a file with a flag, or the file that it relays.
    pub opening: Option<Opening>,
    /// Known once it has leaked, or may have.
    pub callers: Option<Vec<usize>>,
    pub has_leaked: bool,
}

/// Where a send's flags are sought, and where they are reported.
pub struct Detector<'a, 'f> {
    pub search: &'a mut Search,
    pub incidents: &'a mut Incidents,
    pub findings: &'a mut Findings<'f>,
}

impl Detector<'_, '_> {
    pub fn piece(
        &mut self,
        send: &mut Sending,
        connection: &mut Connection,
        piece: &[u8],
        guest: &Guest,
    ) {
        let flags = connection.stream.send(piece, self.search);
        send.span.end = connection.stream.sent();
        self.report(flags, send, connection, guest);
    }

    /// Follows the last piece. Says whether the call has leaked.
    pub fn end(&mut self, mut send: Sending, connection: &mut Connection, guest: &Guest) -> bool {
        let flags = connection.stream.pause(self.search);
        self.report(flags, &mut send, connection, guest);
        if connection.has_datagrams {
            let flags = connection.stream.end_message(self.search);
            self.report(flags, &mut send, connection, guest);
        }
        let has_leaked = send.has_leaked;
        connection.is_answered = true;
        connection.undecided = connection.stream.is_undecided().then(|| {
            send.callers.get_or_insert_with(|| callers(guest));
            send.into()
        });
        has_leaked
    }

    /// The peer has answered, or the connection is gone.
    pub fn end_message(&mut self, connection: &mut Connection) {
        let flags = connection.stream.end_message(self.search);
        if let Some(mut send) = connection.undecided.take() {
            flags
                .into_iter()
                .for_each(|flag| self.leak(Some(flag), &mut send, connection));
        }
    }

    fn report(
        &mut self,
        flags: Vec<Flag>,
        send: &mut Sending,
        connection: &mut Connection,
        guest: &Guest,
    ) {
        for flag in flags {
            match connection
                .undecided
                .take()
                .filter(|earlier| flag.span.end <= earlier.span.end)
            {
                Some(mut earlier) => self.leak(Some(flag), &mut earlier, connection),
                None => {
                    send.callers.get_or_insert_with(|| callers(guest));
                    self.leak(Some(flag), send, connection);
                }
            }
        }
    }

    /// With no flag, it is a part of the flag's file. A call is explained once, by its first flag.
    pub fn leak(&mut self, flag: Option<Flag>, send: &mut Sending, connection: &Connection) {
        let text = flag.as_ref().map(|flag| flag.text.as_str());
        let message = format!(
            "leak: it sends {} on {}",
            text.unwrap_or("the flag's file"),
            connection.name
        );
        let alert = send
            .site
            .finding("leak", Severity::Alert, message)
            .with("connection", &*connection.name);
        let alert = text
            .into_iter()
            .fold(alert, |alert, text| alert.with("flag", text));
        if !std::mem::replace(&mut send.has_leaked, true) {
            let offset = flag
                .as_ref()
                .map_or(0, |flag| flag.span.start.saturating_sub(send.span.start));
            let traits = send.traits(connection, text, offset);
            let evidence = match send.address_of(offset) {
                Some(address) => Evidence::Leak(
                    Leak {
                        call: send.site.clone(),
                        address,
                    },
                    send.opening.clone(),
                ),
                None => Evidence::Relay(send.opening.clone()),
            };
            self.incidents
                .add("leak", &send.site, send.born, evidence, traits);
        }
        // Its explanation must wait for the end, but someone may be following the recording.
        self.findings.report(alert);
    }
}

impl Sending {
    fn address_of(&self, mut offset: u64) -> Option<u64> {
        for buffer in &self.buffers {
            match offset.checked_sub(buffer.end - buffer.start) {
                Some(rest) => offset = rest,
                None => return Some(buffer.start + offset),
            }
        }
        None
    }

    /// What may tell a theft from a checker's or a decoy's routine leak by the same instruction.
    fn traits(&self, connection: &Connection, flag: Option<&str>, offset: u64) -> Vec<u64> {
        let path = self
            .opening
            .as_ref()
            .map_or(&[][..], |opening| &opening.name);
        let mut traits = vec![
            fingerprint(&self.callers),
            fingerprint(connection.port),
            fingerprint(connection.peer),
            fingerprint(offset),
            fingerprint(self.span.end - self.span.start),
        ];
        for text in [
            path,
            &connection.request,
            flag.unwrap_or_default().as_bytes(),
        ] {
            traits.extend(likenesses(text));
        }
        traits
    }
}

/// A text itself, its words that have no digit, its punctuation, and its length. Routine texts may
/// all differ, as by their IDs, and yet be alike in one of the others.
fn likenesses(text: &[u8]) -> [u64; 4] {
    let words = text.split(|byte| !byte.is_ascii_alphanumeric());
    let words = Vec::from_iter(words.filter(|word| !word.iter().any(u8::is_ascii_digit)));
    let punctuation = Vec::from_iter(text.iter().filter(|byte| !byte.is_ascii_alphanumeric()));
    [
        fingerprint(text),
        fingerprint(words),
        fingerprint(punctuation),
        fingerprint(text.len()),
    ]
}
