//! Executing a program as `execvp` does, with everything allocated beforehand.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr;

use rustix::io::{self, Errno};
use syscalls::{Sysno, syscall};

use crate::error::check;
use crate::path;

const SHELL: &CStr = c"/bin/sh";

/// A command line and its environment, ready for `execve`.
pub struct Program {
    /// Where it may be, in the order to try.
    candidates: Vec<CString>,
    arguments: List,
    environment: List,
}

/// Strings as `execve` takes them.
struct List {
    _strings: Vec<CString>,
    /// Into the strings, and then a null.
    pointers: Vec<*const c_char>,
}

impl Program {
    pub fn new(
        name: &[u8],
        search_path: &[u8],
        arguments: &[Vec<u8>],
        environment: impl Iterator<Item = Vec<u8>>,
    ) -> io::Result<Self> {
        let candidates = if name.is_empty() || name.contains(&b'/') {
            c_strings([name])
        } else {
            c_strings(path::split_list(search_path).map(|folder| path::join(folder, name)))
        };
        // The shell's name waits in front, in case the program is a script without a `#!` line.
        let arguments = [SHELL.to_bytes()]
            .into_iter()
            .chain(arguments.iter().map(Vec::as_slice));
        Ok(Self {
            candidates: candidates?,
            arguments: List::new(arguments)?,
            environment: List::new(environment)?,
        })
    }

    /// Returns only if no place will do.
    pub fn execute(&mut self) -> Errno {
        let arguments = &mut self.arguments.pointers;
        let environment = &self.environment.pointers;
        let name = arguments[1];
        let mut reason = Errno::NOENT;
        for candidate in &self.candidates {
            // SAFETY: both lists hold strings that `self` owns, and end in a null.
            let mut error = unsafe { execve(candidate, &arguments[1..], environment) };
            if error == Errno::NOEXEC {
                arguments[1] = candidate.as_ptr();
                // SAFETY: as above.
                error = unsafe { execve(SHELL, arguments, environment) };
                arguments[1] = name;
            }
            match error {
                Errno::ACCESS
                | Errno::NOENT
                | Errno::NOTDIR
                | Errno::NODEV
                | Errno::STALE
                | Errno::TIMEDOUT => {}
                _ => return error,
            }
            // A file that may not be run says more than the places that have none.
            if reason != Errno::ACCESS {
                reason = error;
            }
        }
        reason
    }
}

impl List {
    fn new(items: impl Iterator<Item: Into<Vec<u8>>>) -> io::Result<Self> {
        let strings = c_strings(items)?;
        let pointers = strings
            .iter()
            .map(|string| string.as_ptr())
            .chain([ptr::null()])
            .collect();
        Ok(Self {
            _strings: strings,
            pointers,
        })
    }
}

fn c_strings(items: impl IntoIterator<Item: Into<Vec<u8>>>) -> io::Result<Vec<CString>> {
    items
        .into_iter()
        .map(|item| CString::new(item).map_err(|_| Errno::INVAL))
        .collect()
}

/// # Safety
/// Each list must point to C strings, and end in a null.
unsafe fn execve(path: &CStr, arguments: &[*const c_char], environment: &[*const c_char]) -> Errno {
    // SAFETY: the call only reads the strings that the caller vouches for.
    check(unsafe {
        syscall!(
            Sysno::execve,
            path.as_ptr(),
            arguments.as_ptr(),
            environment.as_ptr()
        )
    })
    .expect_err("execve returns only to fail")
}
