//! What is said of each event.

use reprise_pass::structures::{Credentials, TaskStruct};
use reprise_pass::{Fault, WaitStatus};
use serde_json::{Map, Value, json};

/// Of a command line, in bytes, and of open files. The field `cut` says if there is more.
const ARGUMENTS_SHOWN: usize = 1 << 16;
const FILES_SHOWN: usize = 1 << 10;

pub struct Entry {
    pub kind: &'static str,
    pub text: String,
    pub details: Vec<(&'static str, Value)>,
}

impl Entry {
    pub fn running(task: TaskStruct) -> Result<Self, Fault> {
        Self::program("running", task)
    }

    pub fn exec(task: TaskStruct) -> Result<Self, Fault> {
        Self::program("exec", task)
    }

    pub fn fork(child: TaskStruct) -> Result<Self, Fault> {
        let text = format!("fork, child of {}", child.parent()?.describe()?.pid);
        Ok(Self {
            kind: "fork",
            text,
            details: Vec::new(),
        })
    }

    pub fn credentials(old: Credentials, new: Credentials) -> Self {
        let changed = words(old)
            .into_iter()
            .zip(words(new))
            .filter(|(old, new)| old != new);
        let changes: Vec<_> = changed
            .map(|((name, old), (_, new))| format!("{name} {old} to {new}"))
            .collect();
        let details = vec![("old", fields(old)), ("credentials", fields(new))];
        Self {
            kind: "credentials",
            text: format!("changes {}", changes.join(", ")),
            details,
        }
    }

    pub fn exit(status: WaitStatus) -> Self {
        let signal = status.signal().map(|signal| signal.to_string());
        let details = vec![("status", status.code().into()), ("signal", signal.into())];
        Self {
            kind: "exit",
            text: status.to_string(),
            details,
        }
    }

    fn program(kind: &'static str, task: TaskStruct) -> Result<Self, Fault> {
        let Some(mm) = task.mm()? else {
            return Ok(Self {
                kind,
                text: format!("{kind}, but its first thread has ended"),
                details: Vec::new(),
            });
        };
        let path = mm.program()?.map(|file| task.path_of(file)).transpose()?;
        let (line, whole) = mm.command_line(ARGUMENTS_SHOWN)?;
        let line = String::from_utf8_lossy(&line);
        let arguments: Vec<_> = line.split_terminator('\0').collect();
        let credentials = task.credentials()?;
        let open = task.open_files(FILES_SHOWN + 1)?;
        let files = open.iter().take(FILES_SHOWN).map(|&(descriptor, file)| {
            Ok((
                descriptor.to_string(),
                task.opened(file)?.to_string().into(),
            ))
        });
        let shown = path.as_deref().unwrap_or("?");
        let more = if whole { "" } else { "..." };
        Ok(Self {
            kind,
            text: format!(
                "{kind} {shown} {arguments:?}{more} as user {}",
                ids(credentials.uids)
            ),
            details: vec![
                ("path", path.into()),
                ("arguments", arguments.into()),
                ("credentials", fields(credentials)),
                ("files", files.collect::<Result<Map<_, _>, Fault>>()?.into()),
                ("cut", (!whole || open.len() > FILES_SHOWN).into()),
            ],
        })
    }
}

/// The real, effective and saved ID, or one if they agree.
fn ids([real, effective, saved]: [u32; 3]) -> String {
    if [effective, saved] == [real; 2] {
        real.to_string()
    } else {
        format!("{real}/{effective}/{saved}")
    }
}

fn words(
    Credentials {
        uids,
        gids,
        capabilities,
    }: Credentials,
) -> [(&'static str, String); 3] {
    [
        ("user", ids(uids)),
        ("group", ids(gids)),
        ("capabilities", format!("{capabilities:#x}")),
    ]
}

fn fields(
    Credentials {
        uids,
        gids,
        capabilities,
    }: Credentials,
) -> Value {
    json!({ "uids": uids, "gids": gids, "capabilities": capabilities })
}
