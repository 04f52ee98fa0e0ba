//! What `cargo xtask fuzz` runs. A target must neither panic, hang nor swell, whatever its input.
#![forbid(unsafe_code)]

mod devices;
mod disks;
mod frames;
mod jit;
mod kernel;
mod manifest;
mod sinkhole;
mod syntax;
mod texts;
mod traces;

use std::path::{Path, PathBuf};

pub use devices::DEVICES;
pub use disks::{EXT4, TAR};
pub use frames::FRAMES;
pub use jit::JIT;
pub use kernel::KERNEL;
pub use manifest::MANIFEST;
pub use sinkhole::SINKHOLE;
pub use syntax::SYNTAX;
pub use texts::{EXECUTABLE, MODEL, POLL, RULES};
pub use traces::{PACK, TRACE};

pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted, and so reached all that there is to try.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 15] = [
    TRACE, PACK, MANIFEST, TAR, EXT4, KERNEL, EXECUTABLE, POLL, RULES, MODEL, DEVICES, JIT, FRAMES,
    SINKHOLE, SYNTAX,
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
            for seed in (target.seeds)() {
                assert!((target.run)(&seed), "{} refuses a seed", target.name);
                for _ in 0..20 {
                    let mut damaged = seed.clone();
                    damaged[rng.usize(..seed.len())] = rng.u8(..);
                    (target.run)(&damaged);
                }
            }
        }
    }
}
