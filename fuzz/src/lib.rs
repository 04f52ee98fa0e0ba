//! What `cargo xtask fuzz` runs. A target must neither panic, hang nor swell, whatever its input.
#![forbid(unsafe_code)]

mod container;
mod devices;
mod disks;
mod files;
mod flags;
mod frames;
mod gdb;
mod guest;
mod jit;
mod kernel;
mod manifest;
mod network;
mod options;
mod packed;
mod parts;
mod programs;
mod sinkhole;
mod states;
mod syntax;
mod texts;
mod traces;

use std::path::{Path, PathBuf};

pub use devices::DEVICES;
pub use disks::{EXT4, TAR};
pub use files::FILES;
pub use flags::FLAGS;
pub use frames::FRAMES;
pub use gdb::GDB;
pub use guest::GUEST;
pub use jit::JIT;
pub use kernel::KERNEL;
pub use manifest::MANIFEST;
pub use network::NETWORK;
pub use options::OPTIONS;
pub use programs::PROGRAMS;
pub use sinkhole::SINKHOLE;
pub use states::STATES;
pub use syntax::SYNTAX;
pub use texts::{EXECUTABLE, MODEL, POLL, RULES};
pub use traces::{PACK, TRACE};

pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted, and so reached all that there is to try.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 23] = [
    TRACE, PACK, MANIFEST, TAR, EXT4, KERNEL, EXECUTABLE, POLL, RULES, MODEL, DEVICES, JIT, FRAMES,
    SINKHOLE, SYNTAX, PROGRAMS, STATES, NETWORK, GDB, OPTIONS, FILES, FLAGS, GUEST,
];

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[cfg(test)]
mod tests {
    #[test]
    fn seeds_are_accepted_and_damage_to_them_is_survived() {
        let mut rng = fastrand::Rng::with_seed(13);
        for target in super::TARGETS {
            for (number, seed) in (target.seeds)().into_iter().enumerate() {
                assert!((target.run)(&seed), "{} refuses seed {number}", target.name);
                for _ in 0..20 {
                    let mut damaged = seed.clone();
                    damaged[rng.usize(..seed.len())] = rng.u8(..);
                    (target.run)(&damaged);
                }
            }
        }
    }
}
