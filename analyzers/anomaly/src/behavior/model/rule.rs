//! What a program does that a model can speak of.

use std::fmt;

use glob::{MatchOptions, Pattern};

const VERBS: [&str; 7] = [
    "read", "write", "run", "listen", "connect", "call", "syscall",
];

/// A verb and its object, such as `read /etc/hosts`. The object may be the guest's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Action(pub &'static str, pub String);

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

impl Action {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (verb, object) = text.trim().split_once(' ').unwrap_or((text, ""));
        match VERBS
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(verb))
        {
            Some("syscall") if !reprise_pass::syscalls::exists(object.trim()) => {
                Err(format!("`{object}` is no system call"))
            }
            Some(verb) if !object.is_empty() => Ok(Self(verb, object.trim().into())),
            _ => Err(format!(
                "`{text}` is no event; give one of {}, and then its object",
                VERBS.join(", ")
            )),
        }
    }

    /// Functions and system calls matter only if the model names them.
    pub fn is_call(&self) -> bool {
        matches!(self.0, "call" | "syscall")
    }
}

/// Its `*` stays within a folder, and its `**` does not.
#[derive(Debug)]
pub struct Paths(Pattern);

impl Paths {
    pub fn parse(text: &str) -> Result<Self, String> {
        Pattern::new(text)
            .map(Self)
            .map_err(|error| format!("`{text}` is no pattern: {}", error.msg))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.matches_with(
            path,
            MatchOptions {
                require_literal_separator: true,
                ..MatchOptions::new()
            },
        )
    }

    pub fn text(&self) -> &str {
        self.0.as_str()
    }
}

#[derive(Debug)]
pub struct Rule(pub Action, Paths);

impl Rule {
    pub fn new(action: Action) -> Result<Self, String> {
        Paths::parse(&action.1).map(|objects| Self(action, objects))
    }

    pub fn covers(&self, Action(verb, object): &Action) -> bool {
        self.0.0 == *verb && self.1.has(object)
    }
}
