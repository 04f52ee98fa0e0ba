//! A foreign ABI, whose programs run inside processes of the guest.
//!
//! Such a program shares its process with a *loader*. It makes its calls with `int 0x80`, and
//! seccomp turns each into a signal. The loader's handler carries the call out with calls to Linux,
//! and leaves the result for the program as it returns. So the program's calls are shown, and the
//! loader's are not.
//!
//! This crate knows no such ABI's details. Whoever makes the [`Linux`](crate::Linux) supplies them.

/// What must be known of a foreign ABI to follow its programs.
pub struct HostedAbi {
    /// Whether a process with this `personality` runs one of its programs, once seccomp confines
    /// it.
    pub is_personality: fn(u32) -> bool,
    /// A program's code is beneath this address, and its loader's is above.
    pub program_end: u64,
    /// Its executables are ELF files that begin with these bytes in place of ELF's own.
    pub magic: [u8; 4],
    /// What the result of a loader's 64-bit call, given its number, means for the program's call.
    pub loader_call: fn(u32) -> LoaderCall,
}

/// The part that a loader's call to Linux has in serving a call of its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoaderCall {
    /// Its result is how many bytes the program's call has moved.
    Moves,
    /// It returns to the program, and its result is that of the program's call.
    Returns,
    Other,
}
