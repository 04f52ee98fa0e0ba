//! What Linux is doing, read from outside.
//!
//! It relies on the kernel image's own kallsyms and BTF, and on no help from the guest. The guest's
//! memory is hostile: any read may fail, and none is followed without a bound.
#![forbid(unsafe_code)]

mod calls;
mod events;
mod fault;
mod guest;
pub mod heap;
mod hosted;
mod life;
mod linux;
mod location;
mod memory;
pub mod network;
mod page_tables;
mod program;
mod renamed;
mod signals;
pub mod stack;
pub mod structures;
pub mod syscalls;
mod user;
mod version;

pub use calls::{Abi, CallTracker, Stage, SystemCall};
pub use events::{Event, Subscriptions};
pub use fault::Fault;
pub use guest::Guest;
pub use hosted::{HostedAbi, LoaderCall};
pub use life::{Life, LifeTracker};
pub use linux::{IntrospectError, Kernel, Linux};
pub use location::Location;
pub use memory::Memory;
pub use program::{Image, Program};
pub use signals::{Signal, WaitStatus};
pub use structures::Task;
pub use user::read_user;

type Result<T, E = Fault> = std::result::Result<T, E>;
