//! The language, played against a challenge that has its answers ready.

mod bad_input;
mod patterns;
mod playing;
mod throwing;

use std::collections::VecDeque;
use std::time::Duration;

use reprise_cgc::poll::{Connection, Poll, Stop};

struct Canned {
    answers: VecDeque<Vec<u8>>,
    /// What happens once they run out.
    then: Stop,
    sent: Vec<Vec<u8>>,
    slept: Duration,
}

impl Canned {
    fn new<'a>(answers: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let answers = answers.into_iter().map(Vec::from).collect();
        Self {
            answers,
            then: Stop::Closed,
            sent: Vec::new(),
            slept: Duration::ZERO,
        }
    }
}

impl Connection for Canned {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.sent.push(bytes.into());
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<u8>, Stop> {
        self.answers.pop_front().ok_or(self.then)
    }

    fn pause(&mut self, time: Duration) -> Result<(), Stop> {
        self.slept += time;
        if self.answers.is_empty() {
            Err(self.then)
        } else {
            Ok(())
        }
    }
}

/// The actions start on line 2.
fn document(root: &str, actions: &str) -> String {
    format!("<{root}><cbid>service</cbid><replay>\n{actions}\n</replay></{root}>")
}

fn poll(actions: &str) -> Poll {
    Poll::parse(document("pov", actions).as_bytes())
        .unwrap_or_else(|error| panic!("{actions}: {error}"))
}

fn tap(actions: &str, answer: &[u8]) -> Vec<String> {
    poll(actions).play(&mut Canned::new([answer])).tap(false)
}

/// What an `assign` with `extractor` stores of `answer`.
fn assigned(extractor: &str, answer: &[u8]) -> Option<Vec<u8>> {
    let mut challenge = Canned::new([answer]);
    let length = answer.len();
    let read =
        format!("<read><length>{length}</length><assign><var>v</var>{extractor}</assign></read>");
    poll(&(read + "<write><var>v</var></write>")).play(&mut challenge);
    challenge.sent.pop()
}
