//! What a program does that a model can speak of.

use std::fmt;

use super::Paths;
use crate::behavior::observer::Deed;

/// A rule that begins so speaks only of attempts that the kernel refuses.
pub const REFUSED: &str = "refused ";
/// One that begins so speaks only of what is not done for a client of the service.
pub const STARTUP: &str = "startup ";

const VERBS: [&str; 7] = [
    "read", "write", "run", "listen", "connect", "call", "syscall",
];

/// A verb and its object, such as `read /etc/hosts`. The object may be the guest's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
                Err(format!("`{object}` is not a system call"))
            }
            Some(verb) if !object.is_empty() => Ok(Self(verb, object.trim().into())),
            _ => Err(format!(
                "`{text}` is not an action; give one of {}, followed by its object",
                VERBS.join(", ")
            )),
        }
    }

    /// Whether it is on a file by a relative path, as no event is.
    pub fn is_relative(&self) -> bool {
        matches!(self.0, "read" | "write" | "run") && !self.1.starts_with(['/', '*'])
    }

    /// Functions and system calls matter only if the model names them.
    pub fn is_call(&self) -> bool {
        matches!(self.0, "call" | "syscall")
    }
}

#[derive(Debug)]
pub struct Rule {
    verb: &'static str,
    objects: Paths,
    /// [`REFUSED`] or [`STARTUP`].
    mark: Option<&'static str>,
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_marked = |mark: &&str| {
            let start = text.get(..mark.len());
            start.is_some_and(|it| it.eq_ignore_ascii_case(mark))
        };
        let mark = [REFUSED, STARTUP].into_iter().find(is_marked);
        let action = Action::parse(&text[mark.map_or(0, str::len)..])?;
        if let Some(mark) = mark.filter(|_| action.is_call()) {
            return Err(format!(
                "only an action on a file, a port or a program can be `{}`",
                mark.trim()
            ));
        }
        Ok(Self {
            verb: action.0,
            objects: Paths::parse(&action.1)?,
            mark,
        })
    }

    /// Its verb, and its pattern as the object.
    pub fn action(&self) -> Action {
        Action(self.verb, self.objects.text().into())
    }

    pub fn covers(&self, deed: &Deed) -> bool {
        let Action(verb, object) = &deed.action;
        let applies = match self.mark {
            Some(REFUSED) => deed.is_refused,
            Some(_) => !deed.is_for_client,
            None => true,
        };
        applies && self.verb == *verb && self.objects.has(object)
    }
}

#[derive(Debug)]
pub struct Rules(pub Vec<Rule>);

impl Rules {
    pub fn covers(&self, deed: &Deed) -> bool {
        self.0.iter().any(|rule| rule.covers(deed))
    }
}
