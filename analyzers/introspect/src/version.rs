//! Telling files, and the versions of one file, apart.

/// Differs between files, and changes when one is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    /// Its device, and its inode's number and generation.
    pub(crate) file: (u32, u64, u32),
    pub(crate) size: u64,
    /// In seconds and nanoseconds.
    pub(crate) changed: (u64, u32),
}
