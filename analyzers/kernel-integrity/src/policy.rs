//! The policy file: which processes are watched, what they may not reach, and the exceptions.

use std::fmt;
use std::sync::Arc;

use reprise_pass::{Location, Task};
use serde::Deserialize;

use crate::violation::Kind;

const FILE_MIB: u64 = 1;
/// The default list of forbidden functions. An attacker needs them, and a process that only
/// computes and uses its connections does not.
pub const FORBIDDEN: [&str; 11] = [
    "bprm_execve",
    "kernel_clone",
    "call_usermodehelper_exec",
    "load_module",
    "do_kexec_load",
    "bpf_prog_load",
    "really_probe",
    "path_mount",
    "ptrace_attach",
    "prepare_kernel_cred",
    "commit_creds",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub watch: Vec<Process>,
    /// In place of [`FORBIDDEN`].
    pub forbid: Option<Vec<String>>,
    allow: Vec<Exception>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a process is a name in quotes, or an ID")]
pub enum Process {
    Id(u32),
    Name(String),
}

/// An `[[allow]]` table. It covers the violations that meet all of its conditions.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    kind: Option<Kind>,
    process: Option<Process>,
    /// A module, a function, or `module!function`, anywhere in the call stack.
    symbol: Option<String>,
}

impl Policy {
    pub fn read(path: &str) -> Result<Arc<Self>, String> {
        let text = reprise_base::text(path, FILE_MIB).map_err(|error| error.to_string())?;
        Self::parse(&text).map(Arc::new)
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("the file is empty; leave --policy out to have the defaults".into());
        }
        let policy: Self = toml::from_str(text).map_err(|error: toml::de::Error| {
            reprise_base::single_bracket_advice(text, error.message(), error.span())
                .unwrap_or_else(|| error.to_string())
        })?;
        let empty = |rule: &Exception| {
            rule.kind.is_none() && rule.process.is_none() && rule.symbol.is_none()
        };
        match policy.allow.iter().position(empty) {
            Some(index) => Err(format!(
                "[[allow]] number {} would allow everything; give it a kind, a process or a symbol",
                index + 1
            )),
            None => Ok(policy),
        }
    }

    /// Whether an exception covers this violation.
    pub fn allows<'a>(
        &self,
        kind: Kind,
        task: Option<&Task>,
        stack: impl Iterator<Item = &'a Location> + Clone,
    ) -> bool {
        self.allow.iter().any(|rule| {
            rule.kind.is_none_or(|allowed| allowed == kind)
                && rule
                    .process
                    .as_ref()
                    .is_none_or(|process| task.is_some_and(|task| process.is(task)))
                && rule
                    .symbol
                    .as_ref()
                    .is_none_or(|symbol| stack.clone().any(|frame| names(symbol, frame)))
        })
    }
}

impl Process {
    pub fn is(&self, task: &Task) -> bool {
        match self {
            Self::Id(id) => *id == task.pid,
            Self::Name(name) => task.is_called(name),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "{id}"),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

/// Whether an exception's `symbol` names this frame. Suffixes such as `.isra.0` are ignored.
fn names(symbol: &str, frame: &Location) -> bool {
    let function = frame
        .symbol
        .as_deref()
        .and_then(|name| name.split('.').next());
    match symbol.split_once('!') {
        Some((file, name)) => file == frame.file && Some(name) == function,
        None => symbol == frame.file || Some(symbol) == function,
    }
}

#[cfg(test)]
mod tests {
    use reprise_pass::VirtAddr;

    use super::*;

    #[test]
    fn an_exception_needs_all_of_its_conditions() {
        let text = "\u{feff}[[allow]]\r\nkind = 'idt'\r\nprocess = \
            'a-name-of-twenty-bytes'\r\nsymbol = 'driver!patch'\r\n";
        let policy = Policy::parse(text).unwrap();
        let allows = |kind, comm: &str, file: &str| {
            let task = Task {
                address: VirtAddr(0),
                pid: 7,
                tid: 7,
                comm: comm.into(),
            };
            let frame = Location {
                file: file.into(),
                symbol: Some("patch.isra.0".into()),
                offset: 3,
            };
            policy.allows(kind, Some(&task), [frame].iter())
        };
        assert!(allows(Kind::Idt, "a-name-of-twent", "driver"));
        assert!(!allows(Kind::KernelText, "a-name-of-twent", "driver"));
        assert!(!allows(Kind::Idt, "a-name", "driver"));
        assert!(!allows(Kind::Idt, "a-name-of-twent", "vmlinux"));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("\r\n", "is empty"),
            ("wach =  ['sh']", "unknown field `wach`"),
            ("\nwatch = [true]", "line 2"),
            ("\n[allow]\nkind = 'idt'", "line 2: write `[[allow]]`"),
            ("[[allow]]\nkind = 'rop'", "stray-return"),
            (
                "[[allow]]\nkind = 'idt'\n[[allow]]",
                "number 2 would allow everything",
            ),
        ] {
            let error = Policy::parse(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
