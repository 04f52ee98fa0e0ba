use std::io;
use std::path::PathBuf;

/// The host shows these to the user as they are.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("the guest's kernel cannot {what}: {cause}; use one built with {option}, such as the default")]
    Kernel { what: &'static str, option: &'static str, cause: io::Error },
    #[error(
        "the guest's memory is too small for the copied files, and ran out at {0}; raise --memory or copy less"
    )]
    Full(PathBuf),
    #[error("cannot make {path} in the guest: {cause}; choose another place with --copy HOST:GUEST")]
    Unpack { path: PathBuf, cause: io::Error },
    #[error("cannot work in {path} in the guest: {cause}; choose another folder with --workdir")]
    Workdir { path: PathBuf, cause: io::Error },
    #[error("the guest has no user `{0}`; give --user root, nobody or UID[:GID], or add --copy /etc/passwd")]
    NoUser(String),
    #[error("the guest's agent cannot {what}: {cause}")]
    Other { what: &'static str, cause: io::Error },
}

/// Says what a failed call was for.
pub trait Attempt<T> {
    fn to(self, what: &'static str) -> Result<T, AgentError>;
    /// For a call that fails when the kernel lacks an option.
    fn needs(self, option: &'static str, what: &'static str) -> Result<T, AgentError>;
}

impl<T, E: Into<io::Error>> Attempt<T> for Result<T, E> {
    fn to(self, what: &'static str) -> Result<T, AgentError> {
        self.map_err(|cause| AgentError::Other { what, cause: cause.into() })
    }

    fn needs(self, option: &'static str, what: &'static str) -> Result<T, AgentError> {
        self.map_err(|cause| AgentError::Kernel { what, option, cause: cause.into() })
    }
}

/// The outcome of a C function that returns -1 and sets `errno`.
pub fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
