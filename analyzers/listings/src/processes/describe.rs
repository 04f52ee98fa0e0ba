//! What is said of each event.

use std::collections::BTreeMap;

use reprise_pass::structures::{Credentials, TaskStruct};
use reprise_pass::{Fault, Finding, NoDetails, Severity, WaitStatus, finding_kinds};
use schemars::JsonSchema;
use serde::Serialize;

/// Of a command line, in bytes, and of open files. The field `cut` says if there is more.
const ARGUMENTS_SHOWN: usize = 1 << 16;
const FILES_SHOWN: usize = 1 << 10;
/// Deeper processes are indented no further.
const DEPTH_SHOWN: usize = 24;

finding_kinds!("processes":
    "running" => ProcessEvent<ProgramStart>,
    "exec" => ProcessEvent<ProgramStart>,
    "fork" => ProcessEvent<NoDetails>,
    "credentials" => ProcessEvent<CredentialsChange>,
    "exit" => ProcessEvent<ProcessExit>,
);

/// The field that every event has, and those of its kind.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ProcessEvent{T}")]
struct ProcessEvent<T> {
    /// The ID of the process's parent.
    parent: u32,
    /// The ID that the process has in its own PID namespace, if it is in one, as in a container.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace_pid: Option<u32>,
    #[serde(flatten)]
    event: T,
}

#[derive(Serialize, JsonSchema)]
/// Nothing is known of the program of a process whose first thread has ended.
struct ProgramStart<'a> {
    #[serde(flatten)]
    program: Option<ProgramImage<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ProgramImage<'a> {
    /// The program's file.
    path: Option<String>,
    /// The command line.
    arguments: Vec<&'a str>,
    /// Those with which it runs.
    credentials: ProcessCredentials,
    /// What each open descriptor stands for.
    files: BTreeMap<String, String>,
    /// Whether some arguments or files are left out.
    cut: bool,
}

#[derive(Serialize, JsonSchema)]
struct CredentialsChange {
    /// Those that it had.
    old: ProcessCredentials,
    /// Those that it takes.
    credentials: ProcessCredentials,
}

#[derive(Serialize, JsonSchema)]
struct ProcessExit {
    /// The exit status, unless a signal killed it.
    status: Option<u8>,
    /// The name of that signal.
    signal: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ProcessCredentials {
    /// The real, effective and saved user IDs.
    uids: [u32; 3],
    /// The same for groups.
    gids: [u32; 3],
    /// The effective set, with a bit for each.
    capabilities: u64,
}

pub fn running(task: TaskStruct, at: u64) -> Result<Finding, Fault> {
    program("running", task, at)
}

pub fn exec(task: TaskStruct, at: u64) -> Result<Finding, Fault> {
    program("exec", task, at)
}

pub fn fork(child: TaskStruct, at: u64) -> Result<Finding, Fault> {
    let text = format!("fork, child of {}", child.parent()?.describe()?.pid);
    finding("fork", child, at, &text, ())
}

pub fn credentials(
    task: TaskStruct,
    at: u64,
    old: Credentials,
    new: Credentials,
) -> Result<Finding, Fault> {
    let changed = words(old)
        .into_iter()
        .zip(words(new))
        .filter(|(old, new)| old != new);
    let changes: Vec<_> = changed
        .map(|((name, old), (_, new))| format!("{name} {old} to {new}"))
        .collect();
    let text = format!("changes {}", changes.join(", "));
    let change = CredentialsChange {
        old: fields(old),
        credentials: fields(new),
    };
    finding("credentials", task, at, &text, change)
}

pub fn exit(task: TaskStruct, at: u64, status: WaitStatus) -> Result<Finding, Fault> {
    let exit = ProcessExit {
        status: status.code(),
        signal: status.signal().map(|signal| signal.to_string()),
    };
    finding("exit", task, at, &status.to_string(), exit)
}

fn program(kind: &'static str, task: TaskStruct, at: u64) -> Result<Finding, Fault> {
    let Some(mm) = task.mm()? else {
        let text = format!("{kind}, but its first thread has ended");
        return finding(kind, task, at, &text, ProgramStart { program: None });
    };
    let path = mm.program()?.map(|file| task.path_of(file)).transpose()?;
    let (line, whole) = mm.command_line(ARGUMENTS_SHOWN)?;
    let line = String::from_utf8_lossy(&line);
    let arguments: Vec<_> = line.split_terminator('\0').collect();
    let credentials = task.credentials()?;
    let open = task.open_files(FILES_SHOWN + 1)?;
    let mut files = BTreeMap::new();
    for &(descriptor, file) in open.iter().take(FILES_SHOWN) {
        files.insert(descriptor.to_string(), task.opened(file)?.to_string());
    }
    let shown = path.as_deref().unwrap_or("?");
    let more = if whole { "" } else { "..." };
    let user = ids(credentials.uids);
    let text = format!("{kind} {shown} {arguments:?}{more} as user {user}");
    let program = Some(ProgramImage {
        path,
        arguments,
        credentials: fields(credentials),
        files,
        cut: !whole || open.len() > FILES_SHOWN,
    });
    finding(kind, task, at, &text, ProgramStart { program })
}

/// Its message is indented by the task's depth in the tree.
fn finding(
    kind: &'static str,
    task: TaskStruct,
    at: u64,
    text: &str,
    event: impl Serialize,
) -> Result<Finding, Fault> {
    let mut message = format!("{:indent$}{text}", "", indent = 2 * depth(task)?);
    let namespace_pid = task.namespace_pid()?;
    // The text has it only where a process first appears.
    if let (Some(pid), "fork" | "running") = (namespace_pid, kind) {
        message += &format!(", {pid} in its namespace");
    }
    let parent = task.parent()?.describe()?.pid;
    Ok(Finding::new(kind, Severity::Info, at, message)
        .of(Some(&task.describe()?))
        .with_details(ProcessEvent {
            parent,
            namespace_pid,
            event,
        }))
}

/// How many ancestors a task has, besides the idle task.
fn depth(mut task: TaskStruct) -> Result<usize, Fault> {
    let mut below = Vec::new();
    while below.len() < DEPTH_SHOWN && task.parent()?.describe()?.pid != 0 {
        below.push(task.address);
        task = task.parent()?;
        if below.contains(&task.address) {
            return Err(Fault::Corrupt("a process's chain of parents"));
        }
    }
    Ok(below.len())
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

fn fields(credentials: Credentials) -> ProcessCredentials {
    ProcessCredentials {
        uids: credentials.uids,
        gids: credentials.gids,
        capabilities: credentials.capabilities,
    }
}
