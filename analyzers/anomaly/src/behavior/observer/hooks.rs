//! Where the kernel asks its security modules about files, ports and programs. Paths are resolved
//! there, and it does not matter which system call was used.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use reprise_pass::structures::{File, Structure};
use reprise_pass::{Fault, Guest, Linux, Memory, VirtAddr};

use super::Deed;
use crate::behavior::model::Action;

/// Among a file's flags: the access modes that write, O_CREAT and O_TRUNC; and that it is opened to
/// be run.
const WRITES: u32 = 0o3 | 0o100 | 0o1000;
const RUNS: u32 = 0x20;

/// A name that a function is about to change.
#[derive(Clone, Copy)]
enum Name {
    /// The first argument is its `path`.
    Itself,
    /// This argument is the `path` of its folder, and the next is its `dentry`.
    Old(usize),
    New(usize),
}

#[derive(Clone, Copy)]
enum Form {
    Open,
    Names(&'static [Name]),
    Address(&'static str),
}

const MAKES: Form = Form::Names(&[Name::New(0)]);
const REMOVES: Form = Form::Names(&[Name::Old(0)]);
const CHANGES: Form = Form::Names(&[Name::Itself]);
const RENAMES: Form = Form::Names(&[Name::Old(0), Name::New(2)]);
const FUNCTIONS: [(&str, Form); 13] = [
    ("security_file_open", Form::Open),
    ("security_socket_bind", Form::Address("listen")),
    ("security_socket_connect", Form::Address("connect")),
    ("security_path_mknod", MAKES),
    ("security_path_mkdir", MAKES),
    ("security_path_rmdir", REMOVES),
    ("security_path_unlink", REMOVES),
    ("security_path_symlink", MAKES),
    ("security_path_link", Form::Names(&[Name::New(1)])),
    ("security_path_rename", RENAMES),
    ("security_path_truncate", CHANGES),
    ("security_path_chmod", CHANGES),
    ("security_path_chown", CHANGES),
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

    /// Whether the running task is about to open a file to run it. That is quick to tell.
    pub fn runs(&self, address: VirtAddr, guest: &Guest, memory: &Memory) -> Result<bool, Fault> {
        let file = File::at(memory, VirtAddr(guest.argument(0)));
        Ok(matches!(self.0.get(&address), Some(Form::Open)) && file.flags()? & RUNS != 0)
    }

    /// What the running task is about to do at this address, and the file if it opens one.
    pub fn at<'a>(
        &self,
        address: VirtAddr,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Result<(Vec<Deed>, Option<File<'a>>), Fault> {
        let argument = |index| VirtAddr(guest.argument(index));
        let deed = |verb, object, makes_name| Deed {
            makes_name,
            ..Deed::new(Action(verb, object), guest.at)
        };
        let deeds = match self.0.get(&address) {
            None => Vec::new(),
            Some(Form::Open) => {
                let file = File::at(memory, argument(0));
                let verb = match file.flags()? {
                    flags if flags & RUNS != 0 => "run",
                    flags => verb_of_flags(flags),
                };
                let path = memory.current()?.path_of(file)?;
                let opening = Deed {
                    file: Some((file.address, file.inode()?.id()?)),
                    ..deed(verb, path, false)
                };
                return Ok((vec![opening], Some(file)));
            }
            Some(Form::Names(names)) => {
                let task = memory.current()?;
                let write = |&name| {
                    let path = match name {
                        Name::Itself => task.path_at(argument(0), None),
                        Name::Old(folder) | Name::New(folder) => {
                            task.path_at(argument(folder), Some(argument(folder + 1)))
                        }
                    };
                    Ok(deed("write", path?, matches!(name, Name::New(_))))
                };
                names.iter().map(write).collect::<Result<_, Fault>>()?
            }
            Some(&Form::Address(verb)) => {
                let mut bytes = [0; 128];
                let length = bytes.len().min(guest.argument(2) as u32 as usize);
                memory.read(argument(1), &mut bytes[..length])?;
                let text = address_text(&bytes, verb);
                Vec::from_iter(text.map(|text| deed(verb, text, verb == "listen")))
            }
        };
        Ok((deeds, None))
    }
}

pub fn verb_of_flags(flags: u32) -> &'static str {
    if flags & WRITES == 0 { "read" } else { "write" }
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
