//! What can go wrong in the agent, in words for the user.

use alloc::string::String;

use rustix::io::{self, Errno};

use crate::job::Address;

/// The host shows these to the user as they are.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(
        "the guest's kernel cannot {what}: {cause}; use one built with {option}, such as the \
         default"
    )]
    Kernel {
        what: &'static str,
        option: &'static str,
        cause: Cause,
    },
    #[error(
        "the guest's kernel cannot drive the {device}: {cause}; use the default kernel, build \
         this one with \
         CONFIG_VIRTIO_PCI and {options}, or put its modules in /lib/modules or in \
         ../lib/modules from its folder"
    )]
    Driver {
        device: &'static str,
        options: &'static str,
        cause: Cause,
    },
    #[error(
        "the guest cannot take the address {}/{}: {}; give a host's address, and a gateway within \
         its network",
        .0.ip, .0.prefix, .1
    )]
    Address(Address, Cause),
    #[error(
        "the guest cannot mount its root disk: {0}; check the image with `e2fsck -fn`, and that \
         the kernel has \
         ext4. --console shows the kernel's reason"
    )]
    Mount(Cause),
    #[error("the guest's root disk has no room for {0}; give a larger image or copy less")]
    DiskFull(String),
    #[error(
        "the guest's memory is too small for the copied files, and ran out at {0}; raise --memory \
         or copy less"
    )]
    Full(String),
    #[error(
        "cannot make {path} in the guest: {cause}; choose another place with --copy HOST:GUEST"
    )]
    Unpack { path: String, cause: Cause },
    #[error("cannot work in {path} in the guest: {cause}; choose another folder with --workdir")]
    Workdir { path: String, cause: Cause },
    #[error(
        "the guest has no user `{0}`; give --user root, nobody or UID[:GID], or add --copy \
         /etc/passwd"
    )]
    NoUser(String),
    #[error("the guest has no group `{0}`; give its number, or add --copy /etc/group")]
    NoGroup(String),
    #[error("the guest's agent cannot {what}: {cause}")]
    Other { what: &'static str, cause: Cause },
}

/// Why a step failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Cause {
    #[error("{} (os error {})", describe(.0), .0.raw_os_error())]
    System(Errno),
    #[error("the host refused the request")]
    Refused,
    #[error("the host sent an unknown message")]
    UnknownMessage,
    #[error("invalid data")]
    Malformed,
    #[error("unexpected end of file")]
    Truncated,
}

impl From<Errno> for Cause {
    fn from(error: Errno) -> Self {
        Self::System(error)
    }
}

fn describe(error: &Errno) -> &'static str {
    syscalls::Errno::new(error.raw_os_error())
        .description()
        .unwrap_or("Unknown error")
}

/// Turns a failed call into an [`AgentError`] that says what the call was for.
pub trait Context<T> {
    fn to(self, what: &'static str) -> Result<T, AgentError>;
    /// Like `to`, for a call that fails when the kernel lacks `option`.
    fn needs(self, option: &'static str, what: &'static str) -> Result<T, AgentError>;
}

impl<T, E: Into<Cause>> Context<T> for Result<T, E> {
    fn to(self, what: &'static str) -> Result<T, AgentError> {
        self.map_err(|cause| AgentError::Other {
            what,
            cause: cause.into(),
        })
    }

    fn needs(self, option: &'static str, what: &'static str) -> Result<T, AgentError> {
        self.map_err(|cause| AgentError::Kernel {
            what,
            option,
            cause: cause.into(),
        })
    }
}

/// The outcome of a system call that rustix lacks, in rustix's terms.
pub fn check(result: Result<usize, syscalls::Errno>) -> io::Result<usize> {
    result.map_err(|error| Errno::from_raw_os_error(error.into_raw()))
}
