//! Where the kernel asks its security modules about files, ports and programs. Paths are resolved
//! there, and it does not matter which system call was used.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use reprise_pass::network::Tracker;
use reprise_pass::structures::{File, Message, Sock, Structure};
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
    /// A `sock` and a `msghdr`, which may name a destination without any `connect`.
    Send,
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

/// The security hook for sending is passed by every write to a connection, so these stand in for
/// it. A kernel may lack any of them.
const SENDERS: [&str; 7] = [
    "udp_sendmsg",
    "udpv6_sendmsg",
    "raw_sendmsg",
    "rawv6_sendmsg",
    "ping_v4_sendmsg",
    "ping_v6_sendmsg",
    "tcp_sendmsg_fastopen",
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
        let senders = SENDERS.map(|name| found((name, Form::Send)));
        FUNCTIONS
            .into_iter()
            .map(found)
            .chain(senders.into_iter().filter(Result::is_ok))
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
        tracker: &Tracker,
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
                let bytes = read_address(memory, argument(1), guest.argument(2) as u32)?;
                let text = address_text(&bytes, verb);
                Vec::from_iter(text.map(|text| deed(verb, text, verb == "listen")))
            }
            Some(Form::Send) => {
                let port = Sock::at(memory, argument(0)).port()?;
                let peer = destination(Message::at(memory, argument(1)), memory)?
                    .filter(|&peer| !tracker.is_udp_reply(port, peer));
                Vec::from_iter(peer.map(|peer| deed("connect", peer.to_string(), false)))
            }
        };
        Ok((deeds, None))
    }
}

pub fn verb_of_flags(flags: u32) -> &'static str {
    if flags & WRITES == 0 { "read" } else { "write" }
}

type Sockaddr = [u8; 128];

const UNSPECIFIED: u16 = 0;
const UNIX: u16 = 1;
const INET: u16 = 2;
const INET6: u16 = 10;

fn read_address(memory: &Memory, address: VirtAddr, length: u32) -> Result<Sockaddr, Fault> {
    let mut bytes = [0; size_of::<Sockaddr>()];
    let length = bytes.len().min(length as usize);
    memory.read(address, &mut bytes[..length])?;
    Ok(bytes)
}

fn destination(message: Message, memory: &Memory) -> Result<Option<SocketAddr>, Fault> {
    let address = message.destination()?;
    if address.0 == 0 {
        return Ok(None);
    }
    let bytes = read_address(memory, address, message.destination_length()?)?;
    Ok(internet_address(&bytes))
}

fn family(bytes: &Sockaddr) -> u16 {
    u16::from_le_bytes([bytes[0], bytes[1]])
}

/// Linux binds and sends to an address of no family as if it were of IPv4.
fn internet_address(bytes: &Sockaddr) -> Option<SocketAddr> {
    let ip = match family(bytes) {
        UNSPECIFIED | INET => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
        INET6 => IpAddr::from(*bytes[8..].first_chunk::<16>()?),
        _ => return None,
    };
    let port = u16::from_be_bytes([bytes[2], bytes[3]]);
    Some(SocketAddr::new(ip.to_canonical(), port))
}

/// The object of a `listen` or a `connect`.
fn address_text(bytes: &Sockaddr, verb: &str) -> Option<String> {
    match family(bytes) {
        UNIX => {
            let (mark, name) = match bytes[2] {
                0 => ("@", &bytes[3..]),
                _ => ("", &bytes[2..]),
            };
            let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?);
            Some(format!("{mark}{name}"))
        }
        _ if verb == "listen" => Some(internet_address(bytes)?.port().to_string()),
        // That undoes a connection.
        UNSPECIFIED => None,
        _ => Some(internet_address(bytes)?.to_string()),
    }
}
