//! What a process does to files, ports and programs. It is seen where the kernel asks its security
//! modules, so paths are resolved, and it does not matter which system call was used.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use reprise_pass::structures::{File, Structure};
use reprise_pass::{Fault, Guest, Linux, Memory, VirtAddr};

use crate::behavior::model::Action;

/// Among a file's flags: the access modes that write, O_CREAT and O_TRUNC; and that it is opened to
/// be run.
const WRITES: u32 = 0o3 | 0o100 | 0o1000;
const RUNS: u32 = 0x20;

#[derive(Clone, Copy)]
enum Form {
    Open,
    /// For each name that changes, the arguments that are its `path` and, if that is its folder's,
    /// its `dentry`.
    Names(&'static [(usize, Option<usize>)]),
    Address(&'static str),
}

const IN_FOLDER: Form = Form::Names(&[(0, Some(1))]);
const ITSELF: Form = Form::Names(&[(0, None)]);
const FUNCTIONS: [(&str, Form); 13] = [
    ("security_file_open", Form::Open),
    ("security_socket_bind", Form::Address("listen")),
    ("security_socket_connect", Form::Address("connect")),
    ("security_path_mknod", IN_FOLDER),
    ("security_path_mkdir", IN_FOLDER),
    ("security_path_rmdir", IN_FOLDER),
    ("security_path_unlink", IN_FOLDER),
    ("security_path_symlink", IN_FOLDER),
    ("security_path_link", Form::Names(&[(1, Some(2))])),
    (
        "security_path_rename",
        Form::Names(&[(0, Some(1)), (2, Some(3))]),
    ),
    ("security_path_truncate", ITSELF),
    ("security_path_chmod", ITSELF),
    ("security_path_chown", ITSELF),
];

/// The kernel's security hooks, by their addresses.
#[derive(Default)]
pub struct SecurityHooks(BTreeMap<VirtAddr, Form>);

impl SecurityHooks {
    /// Fails with the name of a function that the kernel lacks.
    pub fn new(linux: Option<&Linux>) -> Result<Self, &'static str> {
        let found = |(name, form)| {
            Ok((
                linux.and_then(|linux| linux.symbol(name)).ok_or(name)?,
                form,
            ))
        };
        FUNCTIONS
            .into_iter()
            .map(found)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.0.keys().copied()
    }

    /// What the running task is about to do at this address, each with the file if it opens one.
    pub fn at<'a>(
        &self,
        address: VirtAddr,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Result<Vec<(Action, Option<File<'a>>)>, Fault> {
        let argument = |index| VirtAddr(guest.argument(index));
        match self.0.get(&address) {
            None => Ok(Vec::new()),
            Some(Form::Open) => {
                let file = File::at(memory, argument(0));
                let flags = file.flags()?;
                let verb = if flags & RUNS != 0 {
                    "run"
                } else if flags & WRITES != 0 {
                    "write"
                } else {
                    "read"
                };
                Ok(vec![(
                    Action(verb, memory.current()?.path_of(file)?),
                    Some(file),
                )])
            }
            Some(Form::Names(names)) => {
                let path = |&(path, name): &(usize, Option<usize>)| {
                    memory
                        .current()?
                        .path_at(argument(path), name.map(argument))
                };
                names
                    .iter()
                    .map(|name| Ok((Action("write", path(name)?), None)))
                    .collect()
            }
            Some(&Form::Address(verb)) => {
                let mut bytes = [0; 128];
                memory.read(
                    argument(1),
                    &mut bytes[..(guest.argument(2) as u32 as usize).min(128)],
                )?;
                Ok(Vec::from_iter(
                    address_text(&bytes, verb).map(|text| (Action(verb, text), None)),
                ))
            }
        }
    }
}

/// A `sockaddr` of the Internet, or of a Unix socket.
fn address_text(bytes: &[u8; 128], verb: &str) -> Option<String> {
    let ip = match u16::from_le_bytes([bytes[0], bytes[1]]) {
        1 => {
            let (mark, name) = if bytes[2] == 0 {
                ("@", &bytes[3..])
            } else {
                ("", &bytes[2..])
            };
            return Some(format!(
                "{mark}{}",
                String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?)
            ));
        }
        // Linux binds an IPv4 socket to an address of no family too.
        0 if verb == "listen" => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
        2 => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
        10 => IpAddr::from(*bytes[8..].first_chunk::<16>()?),
        _ => return None,
    };
    let port = u16::from_be_bytes([bytes[2], bytes[3]]);
    Some(if verb == "listen" {
        port.to_string()
    } else {
        SocketAddr::new(ip.to_canonical(), port).to_string()
    })
}
