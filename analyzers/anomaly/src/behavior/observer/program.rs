//! Which program a process runs. For a script that is the script, and not its interpreter.

use reprise_pass::structures::TaskStruct;
use reprise_pass::syscalls::PATH_MAX;
use reprise_pass::{Fault, Memory};
use serde::{Deserialize, Serialize};

/// The kernel reads so much of a script's first line.
const FIRST_LINE: u64 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    pub script: Option<String>,
    /// What the kernel loaded.
    pub executable: String,
}

impl Program {
    /// Its paths, the most telling first.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.script.iter().chain([&self.executable]).map(|it| &**it)
    }

    pub fn path(&self) -> &str {
        self.script.as_ref().unwrap_or(&self.executable)
    }

    /// Of a process that has just loaded a program, when it had asked to run `requested`.
    pub(super) fn loaded(
        task: TaskStruct,
        requested: Option<String>,
        memory: &Memory,
    ) -> Result<Option<Self>, Fault> {
        let Some(executable) = executable(task)? else {
            return Ok(None);
        };
        let script = match requested.filter(|it| *it != executable) {
            Some(script) => Some(script),
            None => script_in_arguments(task, memory)?,
        };
        Ok(Some(Self { script, executable }))
    }

    /// Of a process that began before the trace did.
    pub(super) fn running(task: TaskStruct, memory: &Memory) -> Result<Option<Self>, Fault> {
        let Some(mm) = task.mm()? else {
            return Ok(None);
        };
        let requested = find_script(&mm.requested_path(PATH_MAX)?, task, memory)?;
        Self::loaded(task, requested.map(|(path, _)| path), memory)
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn executable(task: TaskStruct) -> Result<Option<String>, Fault> {
    let file = task.mm()?.map(|mm| mm.program()).transpose()?.flatten();
    file.map(|file| task.path_of(file)).transpose()
}

/// The script that an interpreter was given, as by `#!/usr/bin/env python3` or by `sh start.sh`. Its
/// first line must name that interpreter, or `cat` would be running whatever it shows.
fn script_in_arguments(task: TaskStruct, memory: &Memory) -> Result<Option<String>, Fault> {
    let Some(mm) = task.mm()? else {
        return Ok(None);
    };
    let (line, _) = mm.command_line(PATH_MAX)?;
    let mut words = line.split(|&byte| byte == 0);
    let interpreter = String::from_utf8_lossy(words.next().unwrap_or_default());
    let operand = words.find(|word| !word.starts_with(b"-"));
    let script = find_script(operand.unwrap_or_default(), task, memory)?;
    let is_named = |word: &str| without_version(word) == without_version(&interpreter);
    let script = script.filter(|(_, line)| line.split_whitespace().any(is_named));
    Ok(script.map(|(path, _)| path))
}

fn without_version(program: &str) -> &str {
    file_name(program).trim_end_matches(|letter: char| letter == '.' || letter.is_ascii_digit())
}

/// The path that a word leads to and what follows the `#!` there, if that is a script.
fn find_script(
    word: &[u8],
    task: TaskStruct,
    memory: &Memory,
) -> Result<Option<(String, String)>, Fault> {
    let word = String::from_utf8_lossy(word);
    let found = match word.chars().next() {
        None => return Ok(None),
        Some('/') => memory.look_up(&word),
        Some(_) => memory.look_up(&format!("{}/{word}", task.current_folder()?)),
    };
    // Any word may come here, so one that leads nowhere readable is no fault.
    let file = found.target.ok().flatten();
    let file = file.filter(|it| it.is_regular() == Ok(true));
    let head = file.and_then(|it| it.head(FIRST_LINE).ok());
    let head = String::from_utf8_lossy(head.as_deref().unwrap_or_default());
    let line = head.strip_prefix("#!").and_then(|it| it.lines().next());
    Ok(line.map(|line| (found.resolved, line.into())))
}
