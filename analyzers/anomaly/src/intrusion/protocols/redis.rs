//! Redis's protocol: commands, subcommands and the codes of errors. No key or value is noted.

use super::{is_capitals, is_name};
use crate::intrusion::traits::{Trait, Traits};

/// The commands whose first argument is a subcommand.
const CONTAINERS: [&str; 16] = [
    "ACL", "CLIENT", "CLUSTER", "COMMAND", "CONFIG", "DEBUG", "FUNCTION", "LATENCY", "MEMORY",
    "MODULE", "OBJECT", "PUBSUB", "SCRIPT", "SLOWLOG", "XGROUP", "XINFO",
];

pub fn begins(mut bytes: &[u8]) -> bool {
    take_length(&mut bytes, b'*').is_some() && bytes.starts_with(b"$")
}

/// Takes a line such as `$3`.
fn take_length(bytes: &mut &[u8], mark: u8) -> Option<usize> {
    let rest = bytes.strip_prefix(&[mark])?;
    let (digits, rest) = rest.split_at(rest.iter().position(|it| !it.is_ascii_digit())?);
    *bytes = rest.strip_prefix(b"\r\n")?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Takes one argument, and returns it if it could be a name, or else an empty text.
fn take_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = take_length(bytes, b'$')?;
    let (argument, rest) = bytes.split_at_checked(length)?;
    *bytes = rest.strip_prefix(b"\r\n")?;
    Some(
        str::from_utf8(argument)
            .ok()
            .filter(|it| is_name(it))
            .unwrap_or_default(),
    )
}

fn take_command(bytes: &mut &[u8], traits: &mut Traits) -> Option<()> {
    let count = take_length(bytes, b'*')?;
    let command = take_name(bytes)?;
    if !command.is_empty() {
        traits.note(Trait::Command, command);
    }
    for index in 1..count {
        let argument = take_name(bytes)?;
        if index == 1 {
            note_subcommand(command, argument, traits);
        }
    }
    Some(())
}

/// Takes any command with its first argument.
pub fn note_subcommand(command: &str, argument: &str, traits: &mut Traits) {
    if is_name(argument) && CONTAINERS.iter().any(|it| it.eq_ignore_ascii_case(command)) {
        traits.note(Trait::Term, &format!("{command} {argument}"));
    }
}

pub fn read_request(mut bytes: &[u8], traits: &mut Traits) {
    if !begins(bytes) {
        traits.note(Trait::Shape, "no array");
    }
    while take_command(&mut bytes, traits).is_some() {}
}

pub fn read_reply(text: &str, traits: &mut Traits) {
    // What follows a string or an array may be data.
    for line in text
        .lines()
        .take_while(|line| line.starts_with(['+', '-', ':']))
    {
        let code = line.strip_prefix('-').and_then(|it| it.split(' ').next());
        if let Some(code) = code.filter(|it| is_capitals(it)) {
            traits.note(Trait::Failure, code);
        }
    }
}
