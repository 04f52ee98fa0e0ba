//! Reporting a leak, and keeping what its explanation will need.

use std::rc::Rc;

use reprise_pass::{Finding, Findings, Guest, NoDetails, Severity, finding_kinds};
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;

use super::incidents::{Evidence, Incidents, fingerprint};
use super::scanner::Flag;
use super::send::{SendRequest, Sends};
use crate::control::callers;
use crate::explain::Leak;

finding_kinds!("pov-classify":
    "leak" => LeakDetails,
    "flag-unseen" => NoDetails,
    "send-unseen" => NoDetails,
);

#[derive(Serialize, JsonSchema)]
struct LeakDetails<'a> {
    /// The name of the place that sent it, if that is known.
    symbol: Option<String>,
    /// The protocol and the addresses of the socket that it was sent on.
    connection: &'a str,
    /// What was sent. It is absent for a part of the flag's file that holds no whole value.
    #[serde(skip_serializing_if = "Option::is_none")]
    flag: Option<&'a str>,
}

/// Where the flags that are found go.
pub struct Reporter<'a, 'f> {
    pub incidents: &'a mut Incidents,
    /// The kinds of unchecked finding that have been reported.
    pub warned: &'a mut FxHashSet<&'static str>,
    pub sends: &'a Sends,
    pub guest: &'a Guest<'a>,
    pub findings: &'a mut Findings<'f>,
}

impl Reporter<'_, '_> {
    /// `offset` is how far into its send the flag begins. With no flag, the leak is a part of the
    /// flag's file.
    pub fn leak(&mut self, flag: Option<&Flag>, send: &Rc<SendRequest>, offset: u64) {
        let connection = &send.socket.name;
        if let Some(line) = flag.filter(|flag| !flag.is_certain) {
            return self.possible_leak(line, connection, Some(send));
        }
        let text = flag.map(|flag| flag.text.as_str());
        if !send.has_leaked.replace(true) {
            self.keep_evidence(send, text, offset);
        }
        // Its explanation must wait for the end, but someone may be following the recording.
        let site = &send.site;
        let symbol = site.code.location.as_ref().map(ToString::to_string);
        let alert = alert(site.at, symbol, connection, text);
        self.findings
            .report(alert.by(site.task.as_ref(), site.code.address));
    }

    /// For a flag that no known send put on this connection.
    pub fn leak_of_unknown_sender(&mut self, flag: &Flag, connection: &str) {
        match flag.is_certain {
            true => {
                let alert = alert(self.guest.at, None, connection, Some(&flag.text));
                self.findings.report(alert);
            }
            false => self.possible_leak(flag, connection, None),
        }
    }

    fn possible_leak(&mut self, line: &Flag, connection: &str, send: Option<&SendRequest>) {
        if self.warned.insert("flag-unseen") {
            let message = format!(
                "`{}` is sent on {connection}; it is one line of the flag's file, and whether it \
                 is a flag cannot be told; keep the flag alone in its file, or use --flag-pattern",
                line.text
            );
            let site = send.map(|send| &send.site);
            let at = site.map_or(self.guest.at, |site| site.at);
            let task = site.and_then(|site| site.task.as_ref());
            self.findings
                .report(Finding::unchecked("flag-unseen", at, message).of(task));
        }
    }

    /// A send is explained once, by its first flag.
    fn keep_evidence(&mut self, send: &Rc<SendRequest>, flag: Option<&str>, offset: u64) {
        let evidence = match send.address_of(offset) {
            Some(address) => {
                let call = send.site.clone();
                Evidence::Leak(Leak { call, address }, send.opening.clone())
            }
            // Nothing is known of where the bytes came from.
            None if send.opening.is_none() => return,
            None => Evidence::Relay(send.opening.clone()),
        };
        let running = self.sends.running(self.guest);
        let is_running = running.is_some_and(|running| Rc::ptr_eq(running, send));
        let callers = is_running.then(|| callers(self.guest));
        // These may tell a theft from a checker's or a decoy's routine leak by the same
        // instruction.
        let mut traits = vec![
            fingerprint(callers),
            fingerprint(send.socket.port),
            fingerprint(send.socket.peer),
            fingerprint(offset),
            fingerprint(send.length()),
        ];
        let path = send.opening.as_ref().map_or(&[][..], |it| &it.name);
        for text in [path, &send.request, flag.unwrap_or_default().as_bytes()] {
            traits.extend(likenesses(text));
        }
        self.incidents
            .add("leak", &send.site, send.born, evidence, traits);
    }
}

fn alert(at: u64, symbol: Option<String>, connection: &str, flag: Option<&str>) -> Finding {
    let what = flag.unwrap_or("the flag's file");
    let message = format!("leak: it sends {what} on {connection}");
    Finding::new("leak", Severity::Alert, at, message).with_details(LeakDetails {
        symbol,
        connection,
        flag,
    })
}

/// Hashes of a text itself, its words that have no digit, its punctuation, and its length. Routine
/// texts may all differ, as by their IDs, and yet be alike in one of the others.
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
