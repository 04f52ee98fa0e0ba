//! HTTP/1: methods, the names of headers, and status codes. No target, value or body is noted.

use super::{is_capitals, is_name, note_status};
use crate::intrusion::traits::{Trait, Traits};

fn is_request_line(line: &str) -> bool {
    line.ends_with(" HTTP/1.1") || line.ends_with(" HTTP/1.0")
}

/// A long target may hide the end of the first line.
pub fn begins(text: &str) -> bool {
    let line = text.lines().next().unwrap_or_default();
    let has_target = line
        .split_once(" /")
        .is_some_and(|(method, _)| is_capitals(method));
    is_request_line(line) || line.len() == text.len() && has_target
}

pub fn read_request(text: &str, traits: &mut Traits) {
    let mut is_in_head = false;
    for line in text.lines() {
        if line.is_empty() {
            is_in_head = false;
        } else if is_in_head {
            if let Some(colon) = line.find(':').filter(|&colon| is_name(&line[..colon])) {
                traits.note(Trait::Command, &line[..=colon]);
            }
        } else if is_request_line(line) {
            is_in_head = true;
            // The body of the request before may run into it.
            if let Some(method) = line.split(' ').next().filter(|it| is_capitals(it)) {
                traits.note(Trait::Command, method);
            }
        }
    }
}

pub fn read_reply(text: &str, traits: &mut Traits) {
    for line in text.lines().filter(|line| line.starts_with("HTTP/1.")) {
        note_status(line, traits);
    }
}
