//! Giving each run its own randomness, though all start from one snapshot.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::error::check;

const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
const SEED_SIZE: usize = 64;

/// The kernel's `struct rand_pool_info`.
#[repr(C)]
struct Contribution {
    bits: libc::c_int,
    size: libc::c_int,
    bytes: [u8; SEED_SIZE],
}

pub struct Pool(File);

impl Pool {
    /// The first seeding makes the kernel patch its own code. A dummy seed gets that over with
    /// before the snapshot; nothing secret is drawn until the real one has replaced it.
    pub fn open() -> io::Result<Self> {
        let pool = Self(File::open("/dev/urandom")?);
        pool.reseed(&[0; SEED_SIZE])?;
        Ok(pool)
    }

    pub fn reseed(&self, seed: &[u8]) -> io::Result<()> {
        let bytes = seed.try_into().map_err(io::Error::other)?;
        let contribution = Contribution { bits: 8 * SEED_SIZE as i32, size: SEED_SIZE as i32, bytes };
        // SAFETY: the request reads the two numbers and the `size` bytes after them.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), RNDADDENTROPY, &contribution) })?;
        // Without this the generator would keep the snapshot's key for up to a minute.
        // SAFETY: the request has no argument.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), RNDRESEEDCRNG, 0) }).map(drop)
    }
}
