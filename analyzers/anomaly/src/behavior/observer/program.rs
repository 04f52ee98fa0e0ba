//! Which program a process runs. For a script that is the script, and not its interpreter.

use reprise_pass::structures::TaskStruct;
use reprise_pass::syscalls::PATH_MAX;
use reprise_pass::{Fault, Memory};
use serde::{Deserialize, Serialize};

/// The kernel puts an interpreter's name and at most one option before a script's.
const WORDS_BEFORE_SCRIPT: usize = 2;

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

    /// Of a process that has just loaded a program. It had asked to run `requested`, and its script
    /// until then was `former`.
    pub(super) fn loaded(
        task: TaskStruct,
        requested: Option<String>,
        former: Option<String>,
    ) -> Result<Option<Self>, Fault> {
        let Some(executable) = executable(task)? else {
            return Ok(None);
        };
        let script = match (requested.filter(|it| *it != executable), former) {
            (Some(script), _) => Some(script),
            // As `#!/usr/bin/env python3` has it, the first interpreter hands the script on.
            (None, Some(former)) => first_arguments(task)?
                .iter()
                .any(|word| file_name(word) == file_name(&former))
                .then_some(former),
            (None, None) => None,
        };
        Ok(Some(Self { script, executable }))
    }

    /// Of a process that began before the trace did. The kernel names a process after its script.
    pub(super) fn running(task: TaskStruct, memory: &Memory) -> Result<Option<Self>, Fault> {
        let Some(executable) = executable(task)? else {
            return Ok(None);
        };
        let who = task.describe()?;
        let word = first_arguments(task)?
            .into_iter()
            .find(|word| who.is_called(file_name(word)));
        let script = match word.filter(|_| !who.is_called(file_name(&executable))) {
            Some(word) if word.starts_with('/') => Some(word),
            Some(word) => Some(format!("{}/{word}", task.current_folder()?)),
            None => None,
        };
        let script = script.map(|path| memory.look_up(&path).resolved);
        Ok(Some(Self { script, executable }))
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn executable(task: TaskStruct) -> Result<Option<String>, Fault> {
    let file = task.mm()?.map(|mm| mm.program()).transpose()?.flatten();
    file.map(|file| task.path_of(file)).transpose()
}

/// Those that could name its script.
fn first_arguments(task: TaskStruct) -> Result<Vec<String>, Fault> {
    let Some(mm) = task.mm()? else {
        return Ok(Vec::new());
    };
    let (line, _) = mm.command_line(PATH_MAX)?;
    let words = line.split(|&byte| byte == 0).skip(1);
    let words = words.take(WORDS_BEFORE_SCRIPT).filter(|it| !it.is_empty());
    Ok(words.map(|it| String::from_utf8_lossy(it).into()).collect())
}
