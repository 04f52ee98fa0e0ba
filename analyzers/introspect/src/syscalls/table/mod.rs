//! What every call takes and returns, in a file for each family.
//!
//! Calls go by name, and one line serves both ABIs. The numbers come from the `syscalls` crate, and
//! the constants from `linux-raw-sys`.

/// Calls that share a signature share a line. Unless it says otherwise, they return a plain number.
macro_rules! calls {
    (@) => { I64 };
    (@ $result:expr) => { $result };
    ($($($name:ident)+ ($($argument:expr),* $(,)?) $(-> $result:expr)?;)*) => {
        pub const CALLS: &[Signature] = &[$(Signature {
            names: &[$(stringify!($name)),+],
            arguments: &[$($argument),*],
            result: calls!(@ $($result)?),
        }),*];
    };
}

pub mod decree;
mod descriptors;
mod files;
mod identity;
mod io;
mod ipc;
mod memory;
mod network;
pub mod operations;
mod polling;
mod processes;
pub mod signals;
mod sockets;
mod system;
mod time;

/// What the families are written in.
mod prelude {
    pub use crate::Abi;
    pub use linux_raw_sys::general::*;

    pub use super::Signature;
    pub use crate::syscalls::decode::Decoder;
    pub use crate::syscalls::decode::types::Count::*;
    pub use crate::syscalls::decode::types::Style::{Named, With};
    pub use crate::syscalls::decode::types::Type::*;
    pub use crate::syscalls::decode::types::Width::*;
    pub use crate::syscalls::decode::types::*;
    pub use crate::syscalls::value::Value;
}

use std::sync::LazyLock;

use crate::Abi;
use rustc_hash::FxHashMap;
use syscalls::{x86, x86_64};

use crate::syscalls::decode::types::{HEX, I64, Type};

/// Each class of calls, by the name that `--calls` takes.
pub const FAMILIES: [(&str, &[Signature]); 13] = [
    ("%file", files::CALLS),
    ("%desc", descriptors::CALLS),
    ("%io", io::CALLS),
    ("%poll", polling::CALLS),
    ("%network", network::CALLS),
    ("%process", processes::CALLS),
    ("%signal", signals::CALLS),
    ("%memory", memory::CALLS),
    ("%creds", identity::CALLS),
    ("%ipc", ipc::CALLS),
    ("%clock", time::CALLS),
    ("%system", system::CALLS),
    ("%decree", decree::CALLS),
];

/// The types of the arguments and the result that some calls share.
pub struct Signature {
    pub names: &'static [&'static str],
    pub arguments: &'static [Type],
    pub result: Type,
}

/// One call in the table.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Empty if the number is that of no call.
    pub name: &'static str,
    pub class: &'static str,
    pub signature: &'static Signature,
}

const UNKNOWN: Entry = Entry {
    name: "",
    class: "",
    signature: &Signature {
        names: &[],
        arguments: &[HEX; 6],
        result: I64,
    },
};

pub fn named(name: &str) -> Option<Entry> {
    static ENTRIES: LazyLock<FxHashMap<&str, Entry>> = LazyLock::new(|| {
        let mut entries = FxHashMap::default();
        for (class, family) in FAMILIES {
            for signature in family {
                entries.extend(signature.names.iter().map(|&name| {
                    (
                        name,
                        Entry {
                            name,
                            class,
                            signature,
                        },
                    )
                }));
            }
        }
        entries
    });
    ENTRIES.get(name).copied()
}

pub fn numbered(abi: Abi, number: u32) -> Entry {
    let name = match abi {
        Abi::X86_64 => x86_64::Sysno::new(number as usize).map(|known| known.name()),
        Abi::I386 => x86::Sysno::new(number as usize).map(|known| known.name()),
        Abi::Decree => decree::CALLS
            .get((number as usize).wrapping_sub(1))
            .map(|call| call.names[0]),
    };
    name.map_or(UNKNOWN, |name| {
        named(name).unwrap_or(Entry { name, ..UNKNOWN })
    })
}
