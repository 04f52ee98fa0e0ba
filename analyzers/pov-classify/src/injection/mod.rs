//! Whether a request chose the name of a flag's file, or became the syntax of a command or of an SQL
//! statement.
//!
//! The stretch in which the request was served is replayed under the data-flow engine, with the
//! request's bytes [labelled](labels). The [watcher] looks at the [texts](text) that programs hand
//! to the kernel and to databases, and the judges of [syntax] say what the input in each has become.
//! Only what bears on the flag's journey is a [cause].

mod cause;
mod commands;
mod decoded;
mod labels;
mod opening;
mod statements;
pub mod syntax;
mod text;
mod watcher;

use std::rc::Rc;

use cause::Cause;
pub use decoded::Decoded;
use reprise_pass::network::{Arrival, Request};
use reprise_pass::{Findings, Past, SeekError};
use text::Text;
use watcher::Watcher;

use crate::explain::{Diagnosis, Inputs};
use crate::service::Hop;

/// A request is followed for this many instructions after its first bytes are read.
const WINDOW_BUDGET: u64 = 500_000_000;
/// To run what a client says is what these are for.
const LOGIN_SERVERS: [&str; 3] = ["dropbear", "sshd", "sshd-session"];

/// What the examination of a request has shown.
pub enum Outcome {
    Cause(Box<Diagnosis>),
    /// The request named the flag's file within its folder. That is worth saying if no flaw is found.
    Name(Box<Diagnosis>),
    /// The request is part of a login, through the server of this name.
    Login(String),
    Nothing {
        /// What else was seen, or why nothing could be.
        remark: Option<String>,
        /// Whether a budget was spent.
        is_cut: bool,
    },
}

/// Examines what a request did up to `last`, the position of the last hop that was made for it.
pub fn examine(
    request: &Request,
    hops: &[Rc<Hop>],
    last: u64,
    past: &mut Past,
    findings: &mut Findings,
) -> Result<Outcome, SeekError> {
    let arrivals = request.arrivals();
    let span = *past.span().start()..=last;
    let Some(first) = arrivals.first().filter(|first| span.contains(&first.at)) else {
        return Ok(Outcome::Nothing {
            remark: Some("no program was seen to read the request before the flag was sent".into()),
            is_cut: false,
        });
    };
    if LOGIN_SERVERS.contains(&first.task.comm.as_str()) {
        return Ok(Outcome::Login(first.task.comm.clone()));
    }
    let end = last.min(first.at.saturating_add(WINDOW_BUDGET));
    let window = first.at..(end + 1).min(*past.span().end());
    let mut watcher = Watcher::new(&arrivals, hops, &window);
    past.replay(window, &mut watcher, findings)?;
    Ok(match watcher.cause(end) {
        Some(cause) => {
            let diagnosis = watcher.diagnose(&cause, &Stream::new(request, first));
            match cause {
                Cause::Path(opening) if opening.escape.is_none() => Outcome::Name(diagnosis.into()),
                _ => Outcome::Cause(diagnosis.into()),
            }
        }
        None => Outcome::Nothing {
            remark: watcher.aside(),
            is_cut: end < last || watcher.labels.is_cut || watcher.has_faulted,
        },
    })
}

/// What the offsets of a finding's input count in.
struct Stream {
    name: Rc<str>,
    /// Of the first byte that was labelled.
    offset: u64,
}

impl Stream {
    fn new(request: &Request, first: &Arrival) -> Self {
        let (name, offset) = match &first.socket {
            Some(socket) if first.is_decrypted => {
                (format!("the request decrypted from {socket}"), 0)
            }
            Some(socket) => (socket.to_string(), request.offset),
            None => (format!("what {} forwarded", first.task.comm), 0),
        };
        Self {
            name: name.into(),
            offset,
        }
    }

    fn inputs(&self, text: &Text) -> Inputs {
        let mut inputs = Inputs::default();
        let place = |offset: usize| self.offset + offset as u64;
        for offsets in text.sources.iter().flatten() {
            inputs.insert(self.name.clone(), place(offsets.start)..place(offsets.end));
        }
        inputs
    }
}
