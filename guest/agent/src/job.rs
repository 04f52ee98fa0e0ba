//! What the host tells the agent, and where it leaves things for it. The host compiles this file
//! too.
//!
//! A prepared guest holds the agent that made it, and later hosts give that agent jobs. So
//! [`Description`] is a stored format, as are the channel's messages and the contest's: see
//! [`Protocol`].

use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

pub const BUSYBOX: &str = "/reprise/busybox";
/// The program that runs a DECREE executable.
pub const LOADER: &str = "/reprise/decree";
/// The names of busybox's applets, one to a line.
pub const APPLETS: &str = "/reprise/applets";
/// A list of [`Module`]s in the order of loading, encoded with postcard.
pub const MODULES: &str = "/reprise/modules";
/// The folders that are links into /usr, unless the user's initrd has them.
pub const MERGED: [&str; 5] = ["bin", "sbin", "lib", "lib32", "lib64"];

/// The guest's name, unless the job gives another.
pub const HOST_NAME: &str = "reprise";

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A path, argument or variable, in no particular encoding.
pub type Bytes = Vec<u8>;

/// The version of all that a host and an agent say to each other.
///
/// Nothing is ever changed or taken away. A new field goes at the end of [`Description`], where an
/// older agent does not look, and a new message at the end of its enum. The host refuses the
/// options that an agent would pass over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Protocol(pub u32);

#[allow(dead_code, reason = "only the host compares versions")]
impl Protocol {
    /// The protocol of the first release, whose prepared guests name none.
    pub const FIRST: Self = Self(0);
    /// Adds `hostname` and `container`, and names the signal that killed the command.
    pub const HOSTNAME: Self = Self(1);
    pub const CURRENT: Self = Self::HOSTNAME;
}

/// A job: the command, and all that the agent must set up for it. It is encoded with postcard.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// Without one, the guest runs until the host ends it.
    pub command: Vec<Bytes>,
    /// What to execute, if that is not the command's first word.
    pub program: Option<Bytes>,
    pub env: Vec<(Bytes, Bytes)>,
    pub user: Option<String>,
    pub workdir: Bytes,
    pub terminal: Option<Terminal>,
    /// In the order of unpacking, which is also how the host numbers them.
    pub archives: Vec<Archive>,
    pub fallback: Option<Fallback>,
    /// Whether to make the disk the root.
    pub disk: bool,
    /// Whether the job is of no use without the network card.
    pub network: bool,
    pub address: Address,
    /// Whether the command's success makes the guest ready for another job.
    pub prepare: bool,
    /// What to do instead of a command.
    pub contest: Option<Contest>,
    /// Since [`Protocol::HOSTNAME`].
    pub hostname: Option<String>,
    /// Whether to run the command as Docker would. Since [`Protocol::HOSTNAME`].
    pub container: bool,
}

/// A session of the Cyber Grand Challenge, as the arguments of each program's [`LOADER`]. The
/// programs are numbered from 0, the PoV last.
#[derive(Debug, Serialize, Deserialize)]
pub struct Contest {
    pub challenges: Vec<Vec<Bytes>>,
    pub pov: Option<Vec<Bytes>>,
}

/// One tar of files that the host holds for the guest.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Archive {
    /// If there are any, the archive is only there to provide these paths. It then replaces
    /// nothing, and a guest that has them all does without it.
    pub provides: Vec<Bytes>,
}

/// The host's program, for a guest that turns out to lack the command. The host cannot tell, as it
/// does not look inside an initrd, a disk or a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fallback {
    pub program: Bytes,
    /// These follow the job's own.
    pub archives: Vec<Archive>,
}

/// The guest's place in its network. The default is its place in the user-mode network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ip: Ipv4Addr,
    pub prefix: u8,
    pub gateway: Option<Ipv4Addr>,
    pub dns: Option<Ipv4Addr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Module<'a> {
    pub parameters: &'a str,
    pub image: &'a [u8],
}

/// The terminal that is the command's standard input and output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
    /// Whether it is standard error too.
    pub stderr: bool,
}

impl Address {
    /// The card's Ethernet address. It is derived from the IP address, so that guests on one
    /// network differ in it too.
    pub fn mac(&self) -> [u8; 6] {
        let [a, b, c, d] = self.ip.octets();
        [0x02, 0x52, a, b, c, d]
    }
}

impl Default for Address {
    fn default() -> Self {
        let host = |number| Ipv4Addr::new(10, 0, 2, number);
        Self {
            ip: host(15),
            prefix: 24,
            gateway: Some(host(2)),
            dns: Some(host(3)),
        }
    }
}

impl Description {
    /// Whether the command is process 1 of a namespace of its own. One that prepares a guest cannot
    /// be, since its end would kill the services that it started.
    #[allow(dead_code, reason = "only the agent asks")]
    pub fn has_pid_namespace(&self) -> bool {
        self.container && !self.prepare
    }

    pub fn variable(&self, name: &str) -> Option<&[u8]> {
        self.env
            .iter()
            .rfind(|(key, _)| key == name.as_bytes())
            .map(|(_, value)| &**value)
    }

    pub fn search_path(&self) -> &[u8] {
        self.variable("PATH").unwrap_or(PATH.as_bytes())
    }
}
