//! The kernel's structures, one to a file.
//!
//! Each is an address in [`Memory`], with a method for each field that is read. A field is found in
//! BTF when it is first used, and must have the size of the type that it is read as.

/// Declares a structure. It lists the names that it has had, in one kernel or another, and each
/// field lists its paths likewise. The first that the kernel has is used.
macro_rules! structure {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident = $c_name:literal $(| $former:literal)* {
        $(
            $(#[$field_doc:meta])*
            $shown:vis $field:ident: $type:ty = $path:literal $(| $other:literal)*,
        )*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $visibility struct $name<'a> {
            pub(crate) memory: &'a $crate::Memory<'a>,
            pub address: reprise_pc::VirtAddr,
        }

        impl<'a> $crate::structures::Structure<'a> for $name<'a> {
            fn at(memory: &'a $crate::Memory<'a>, address: reprise_pc::VirtAddr) -> Self {
                Self { memory, address }
            }
        }

        impl<'a> $name<'a> {
            const C_NAMES: &'static [&'static str] = &[$c_name $(, $former)*];

            $($(#[$field_doc])* $shown fn $field(self) -> $crate::Result<$type> {
                let name = concat!($c_name, ".", $path);
                let paths = &[$path $(, $other)*];
                $crate::structures::field(self.memory, self.address, name, Self::C_NAMES, paths)
            })*
        }
    };
}

mod cred;
mod descriptors;
mod endpoint;
mod ext4;
mod file;
mod folio;
mod generated;
mod inode;
mod io_uring;
mod list;
mod lookup;
mod maple;
mod mm;
mod module;
mod pid;
mod rbtree;
mod registers;
mod signal;
mod sk_buff;
mod socket;
mod task;
mod vm_area;
mod xarray;

pub use cred::{Cred, Credentials};
pub use descriptors::Opened;
pub(crate) use endpoint::Endpoint;
pub use file::File;
pub use inode::Inode;
pub(crate) use io_uring::{Ring, RingRequest};
pub use lookup::{FileId, Lookup, Target};
pub use mm::Mm;
pub use module::Module;
pub use registers::UserRegisters;
use reprise_pc::VirtAddr;
pub(crate) use signal::KernelSignal;
pub use sk_buff::SkBuff;
pub use socket::{Message, Sock, Socket};
pub use task::{Task, TaskStruct};
pub use vm_area::{Permissions, VmArea};

pub use crate::memory::Value;
pub use crate::version::Version;
use crate::{Memory, Result};

/// A structure of the kernel's, which is known by its address.
pub trait Structure<'a>: Sized {
    fn at(memory: &'a Memory<'a>, address: VirtAddr) -> Self;
}

/// A field's own address, for one that is a structure or an array of any length.
#[derive(Clone, Copy)]
struct FieldAddress(VirtAddr);

impl Value<'_> for FieldAddress {
    const SIZE: Option<u64> = None;

    fn load(_: &Memory, address: VirtAddr) -> Result<Self> {
        Ok(Self(address))
    }
}

macro_rules! plain {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Value<'_> for $type {
            const SIZE: Option<u64> = Some(size_of::<Self>() as u64);

            fn load(memory: &Memory, address: VirtAddr) -> Result<Self> {
                let mut value: Self = bytemuck::Zeroable::zeroed();
                memory.read(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
            }
        }
    )*};
}
plain!([] u8, [] u16, [] u32, [] u64, [T: bytemuck::Pod, const N: usize] [T; N]);

impl Value<'_> for VirtAddr {
    const SIZE: Option<u64> = u64::SIZE;

    fn load(memory: &Memory, address: VirtAddr) -> Result<Self> {
        u64::load(memory, address).map(Self)
    }
}

impl<'a, S: Structure<'a>> Value<'a> for S {
    const SIZE: Option<u64> = u64::SIZE;

    fn load(memory: &'a Memory<'a>, address: VirtAddr) -> Result<Self> {
        Ok(S::at(memory, memory.get(address)?))
    }
}

/// A pointer that may be null.
impl<'a, S: Structure<'a>> Value<'a> for Option<S> {
    const SIZE: Option<u64> = u64::SIZE;

    fn load(memory: &'a Memory<'a>, address: VirtAddr) -> Result<Self> {
        let target: VirtAddr = memory.get(address)?;
        Ok((target.0 != 0).then(|| S::at(memory, target)))
    }
}

fn field<'a, T: Value<'a>>(
    memory: &'a Memory<'a>,
    base: VirtAddr,
    name: &'static str,
    structures: &[&str],
    paths: &[&str],
) -> Result<T> {
    let offset = memory.linux.find_once(name, |linux| {
        let member = || {
            structures.iter().find_map(|structure| {
                paths
                    .iter()
                    .find_map(|path| linux.types().member(structure, path))
            })
        };
        let found = linux
            .kernel
            .cached_search(format!("{structures:?} {paths:?}"), || {
                member().into_iter().flat_map(|it| [it.offset, it.size])
            });
        let [offset, size] = found[..] else {
            return None;
        };
        T::SIZE
            .is_none_or(|wanted| wanted == size)
            .then_some(offset)
    })?;
    memory.get(base + offset)
}

/// The structure that has `field` at `address`: the kernel's `container_of`.
fn container<'a, S: Structure<'a>>(
    memory: &'a Memory<'a>,
    address: VirtAddr,
    field: fn(S) -> Result<FieldAddress>,
) -> Result<S> {
    let FieldAddress(offset) = field(S::at(memory, VirtAddr(0)))?;
    Ok(S::at(memory, address + offset.0.wrapping_neg()))
}
