//! Sources, as users name them.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use reprise_pass::files::FileGlob;
use reprise_pass::{At, VirtAddr};

/// A longer source in memory is refused.
const MEMORY_MIB: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    File(FileGlob),
    Port(u16),
    Stdin,
    FlagPage,
    Memory {
        process: Option<String>,
        range: Range<u64>,
        at: Option<At>,
    },
}

const MEMORY: &str = "give memory:[PROCESS:]ADDRESS+LENGTH[@AT], such as memory:sshd:0x404000+32";

fn memory(text: &str) -> Result<Source, String> {
    let (text, at) = text
        .rsplit_once('@')
        .map_or((text, None), |(text, at)| (text, Some(at)));
    let (process, range) = text
        .rsplit_once(':')
        .map_or((None, text), |(name, range)| (Some(name.into()), range));
    let number = |text: &str| {
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
            .ok()
    };
    let (start, length) = range
        .split_once('+')
        .and_then(|(start, length)| number(start).zip(number(length)))
        .ok_or(MEMORY)?;
    match start
        .checked_add(length)
        .filter(|_| (1..=MEMORY_MIB << 20).contains(&length))
    {
        None => Err(format!(
            "the length must be from 1 byte to {MEMORY_MIB} MiB"
        )),
        Some(_) if process.is_none() && at.is_none() && !VirtAddr(start).is_kernel() => Err(
            format!("name the process or the position for that memory; {MEMORY}"),
        ),
        Some(end) => Ok(Source::Memory {
            process,
            range: start..end,
            at: at.map(str::parse).transpose()?,
        }),
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("file", path)) => Ok(Self::File(FileGlob::parse(path)?)),
            Some(("port", port)) => port
                .parse()
                .map(Self::Port)
                .map_err(|_| "a port is a number up to 65535".into()),
            Some(("memory", rest)) => memory(rest),
            None if text == "stdin" => Ok(Self::Stdin),
            None if text == "flag-page" => Ok(Self::FlagPage),
            _ => Err(
                "give file:PATH, port:N, stdin, flag-page or memory:[PROCESS:]ADDRESS+LENGTH[@AT]"
                    .into(),
            ),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(glob) => write!(f, "file:{}", glob.given),
            Self::Port(port) => write!(f, "port:{port}"),
            Self::Stdin => f.write_str("stdin"),
            Self::FlagPage => f.write_str("flag-page"),
            Self::Memory { range, .. } => {
                write!(f, "memory:{:#x}+{}", range.start, range.end - range.start)
            }
        }
    }
}

impl Source {
    /// Why the run may seem never to have read it.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::File(_) => "check the path, which must be a path in the guest",
            Self::Port(_) => "give the guest's own port, and not the one that it was published on",
            Self::Stdin => "standard input is labelled only if the command starts within the trace",
            Self::FlagPage => "only a challenge binary in a CGC run has a flag page",
            Self::Memory { .. } => {
                "the process did not have that memory mapped at or after that position"
            }
        }
    }
}
