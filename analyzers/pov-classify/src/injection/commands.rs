//! The commands whose syntax or program the request chose, and the processes that descend from them.

use std::rc::Rc;

use reprise_pass::structures::TaskStruct;
use reprise_pass::syscalls::PATH_MAX;
use reprise_pass::{Abi, Fault, Guest, SystemCall, Task, VirtAddr, syscalls};
use rustc_hash::FxHashMap;

use super::labels::{Labels, TEXT_BUDGET};
use super::syntax::shell::{self, Syntax};
use super::text::Text;
use crate::site::Site;

const SHELLS: [&str; 7] = ["ash", "bash", "dash", "ksh", "mksh", "sh", "zsh"];
/// Java starts every command through this, and tells it the words over a pipe.
const JAVA_HELPER: &[u8] = b"jspawnhelper";
/// So many of a command's words are read, and of its variables.
const WORD_BUDGET: u64 = 256;

pub struct Command {
    /// The call of `execve`.
    pub call: Site,
    /// The program that made the text. It is not known for a shell that was already taking commands.
    pub author: Option<Task>,
    pub text: Text,
    pub address: u64,
    /// With none, the text is the path of a program.
    pub syntax: Option<Syntax>,
}

/// What has led to a process, within the window.
#[derive(Clone, Default)]
pub struct Ancestry {
    /// The process whose program it still runs, if it is a copy of one.
    original: Option<Task>,
    /// The program that chose to run its program.
    pub starter: Option<Task>,
    /// The first command on the way that the request had a say in.
    pub command: Option<Rc<Command>>,
}

/// Each map is by process ID.
#[derive(Default)]
pub struct Commands {
    processes: FxHashMap<u32, Ancestry>,
    /// What holds once its last `execve` succeeds.
    attempts: FxHashMap<u32, Ancestry>,
}

impl Commands {
    pub fn ancestry(&self, pid: u32) -> Option<&Ancestry> {
        self.processes.get(&pid)
    }

    pub fn fork(&mut self, parent: TaskStruct, child: &Task) -> Result<(), Fault> {
        if child.pid == child.tid {
            let ancestry = self.of(parent)?;
            self.processes.insert(child.pid, ancestry);
        }
        Ok(())
    }

    pub fn exec(&mut self, pid: u32) {
        let ancestry = self.attempts.remove(&pid).unwrap_or_default();
        self.processes.insert(pid, ancestry);
    }

    /// Takes any call as it is made.
    pub fn enter(
        &mut self,
        call: &SystemCall,
        guest: &Guest,
        task: TaskStruct,
        labels: &mut Labels,
    ) -> Result<(), Fault> {
        let Some(exec) = Exec::of(call, guest) else {
            return Ok(());
        };
        let before = self.of(task)?;
        let own_words = task.mm()?.map(|mm| mm.command_line(TEXT_BUDGET));
        let (own_words, _) = own_words.transpose()?.unwrap_or_default();
        let starter = match exec.is_dictated_by(&own_words) {
            true => before.starter,
            false => before.original,
        };
        let command = before.command.or_else(|| {
            let (address, text, syntax) = exec.injection(guest, labels)?;
            Some(Rc::new(Command {
                call: Site::of(call),
                author: starter.clone(),
                text,
                address,
                syntax,
            }))
        });
        let after = Ancestry {
            original: None,
            starter,
            command,
        };
        self.attempts.insert(task.describe()?.pid, after);
        Ok(())
    }

    /// That of a running process. A program is named by its first thread, as others have any name.
    fn of(&self, task: TaskStruct) -> Result<Ancestry, Fault> {
        let leader = task.leader()?.describe()?;
        let mut ancestry = self.ancestry(leader.pid).cloned().unwrap_or_default();
        ancestry.original.get_or_insert(leader);
        Ok(ancestry)
    }
}

/// The arguments of `execve`.
struct Exec {
    path: u64,
    /// The address of each word, and its text.
    addresses: Vec<u64>,
    words: Vec<Vec<u8>>,
    variables: Vec<u64>,
}

impl Exec {
    fn of(call: &SystemCall, guest: &Guest) -> Option<Self> {
        let args = match syscalls::name(call)? {
            "execve" => &call.args[..],
            "execveat" => &call.args[1..],
            _ => return None,
        };
        let width = if call.abi == Abi::I386 { 4 } else { 8 };
        let pointers = |array: u64| {
            let pointer = |index| guest.user_word(VirtAddr(array) + index * width, width as usize);
            Vec::from_iter((0..WORD_BUDGET).map(pointer).take_while(|&it| it != 0))
        };
        let addresses = pointers(args[1]);
        let word = |&address: &u64| guest.user_string(VirtAddr(address), PATH_MAX);
        // That is how busybox runs one of its own commands.
        let path = match word(&args[0]) == b"/proc/self/exe" {
            true => *addresses.first()?,
            false => args[0],
        };
        Some(Self {
            path,
            words: addresses.iter().map(word).collect(),
            addresses,
            variables: pointers(args[2]),
        })
    }

    /// Whether a program with this command line only does as it was told: a shell that runs no
    /// script, or a wrapper such as `env` or `timeout`.
    fn is_dictated_by(&self, command_line: &[u8]) -> bool {
        let line = command_line.strip_suffix(b"\0").unwrap_or(command_line);
        let own = Vec::from_iter(line.split(|&byte| byte == 0).map(Vec::from));
        own.len() > self.words.len() && own.ends_with(&self.words)
            || file_name(&own[0]) == JAVA_HELPER
            || matches!(Shell::of(&own), Some(Shell::Text(_) | Shell::Interactive))
    }

    /// The address and the text that the request had a say in, and the syntax that it became.
    fn injection(&self, guest: &Guest, labels: &mut Labels) -> Option<(u64, Text, Option<Syntax>)> {
        if let Some(path) = labels.string(guest, self.path, PATH_MAX)
            && path.is_named_by_input()
            && !self.is_cgi(&path, guest)
        {
            return Some((self.path, path, None));
        }
        let Shell::Text(index) = Shell::of(&self.words)? else {
            return None;
        };
        let address = self.addresses[index];
        let text = labels.string(guest, address, TEXT_BUDGET)?;
        let syntax = shell::judge(&text.bytes, &text.is_input())?;
        Some((address, text, Some(syntax)))
    }

    /// A web server is meant to run the script that a request names.
    fn is_cgi(&self, path: &Text, guest: &Guest) -> bool {
        let names_it = |&address: &u64| {
            let variable = guest.user_string(VirtAddr(address), PATH_MAX);
            let script = variable.strip_prefix(b"SCRIPT_NAME=");
            script.is_some_and(|script| file_name(script) == file_name(&path.bytes))
        };
        self.variables.iter().any(names_it)
    }
}

/// Where a shell takes its commands from.
#[derive(Debug, PartialEq, Eq)]
enum Shell {
    /// The word of this index.
    Text(usize),
    Script,
    Interactive,
}

impl Shell {
    /// There is none if these words do not start a shell.
    fn of(words: &[Vec<u8>]) -> Option<Self> {
        let mut words = words.iter().enumerate();
        let mut names = words.by_ref().map(|(_, word)| file_name(word));
        let name = names.find(|&name| name != b"busybox")?;
        // That of a login shell begins with a dash.
        let name = name.strip_prefix(b"-").unwrap_or(name);
        SHELLS.iter().find(|shell| shell.as_bytes() == name)?;
        let mut has_text = false;
        while let Some((index, word)) = words.next() {
            match &word[..] {
                b"--" if has_text => return Some(Self::Text(words.next()?.0)),
                [b'-', b'-', ..] => {}
                [b'-' | b'+', letters @ ..] => {
                    has_text |= letters.contains(&b'c');
                    if letters.contains(&b'o') {
                        words.next();
                    }
                }
                _ if has_text => return Some(Self::Text(index)),
                _ => return Some(Self::Script),
            }
        }
        Some(Self::Interactive)
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_known_by_its_words() {
        let cases = [
            ("/bin/sh -c text", Some(Shell::Text(2))),
            ("sh -c -- text", Some(Shell::Text(3))),
            ("busybox ash -ec text name", Some(Shell::Text(3))),
            ("bash --norc -o pipefail -c text", Some(Shell::Text(5))),
            ("sh -e script -c", Some(Shell::Script)),
            ("-bash", Some(Shell::Interactive)),
            ("python3 -c text", None),
        ];
        for (line, shell) in cases {
            let words = Vec::from_iter(line.split(' ').map(Vec::from));
            assert_eq!(Shell::of(&words), shell, "{line}");
        }
    }
}
