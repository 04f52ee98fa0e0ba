//! Giving each run its own randomness, though all start from one snapshot.

use linux_raw_sys::ioctl::{RNDADDENTROPY, RNDRESEEDCRNG};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::OFlags;
use syscalls::{Sysno, syscall};

use crate::error::{Cause, check};
use crate::files;

const SEED_SIZE: usize = 64;

/// The kernel's `struct rand_pool_info`.
#[repr(C)]
struct PoolInfo {
    bits: i32,
    size: i32,
    bytes: [u8; SEED_SIZE],
}

/// The kernel's random pool.
pub struct Pool(OwnedFd);

impl Pool {
    /// The first seeding makes the kernel patch its own code. A dummy seed gets that over with
    /// before the snapshot; nothing secret is drawn until the real one has replaced it.
    pub fn open() -> Result<Self, Cause> {
        let pool = Self(files::open("/dev/urandom", OFlags::RDONLY)?);
        pool.reseed(&[0; SEED_SIZE])?;
        Ok(pool)
    }

    pub fn reseed(&self, seed: &[u8]) -> Result<(), Cause> {
        let bytes = seed.try_into().map_err(|_| Cause::Malformed)?;
        let contribution = PoolInfo {
            bits: 8 * SEED_SIZE as i32,
            size: SEED_SIZE as i32,
            bytes,
        };
        // SAFETY: the request reads the two numbers and the `size` bytes after them.
        check(unsafe {
            syscall!(
                Sysno::ioctl,
                self.0.as_raw_fd(),
                RNDADDENTROPY,
                &raw const contribution
            )
        })?;
        // Without this the generator would keep the snapshot's key for up to a minute.
        // SAFETY: the request has no argument.
        check(unsafe { syscall!(Sysno::ioctl, self.0.as_raw_fd(), RNDRESEEDCRNG, 0) })?;
        Ok(())
    }
}
