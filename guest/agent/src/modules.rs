//! Loading the drivers that the host found for this kernel.

use alloc::ffi::CString;
use alloc::vec::Vec;

use rustix::fs::unlink;
use rustix::io::Errno;
use syscalls::{Sysno, syscall};

use crate::error::{Cause, check};
use crate::files;
use crate::job::{MODULES, Module};

/// This reads all of the kernel's BTF, which would then be in every pack if a run did it. The list
/// is empty for a kernel with its drivers built in, and for one with none.
pub fn load() -> Result<(), Cause> {
    let bytes = files::read(MODULES)?;
    unlink(MODULES)?;
    let modules: Vec<Module> = postcard::from_bytes(&bytes).map_err(|_| Cause::Malformed)?;
    for Module { parameters, image } in modules {
        let parameters = CString::new(parameters).map_err(|_| Cause::Malformed)?;
        // SAFETY: the call reads that many bytes, and a C string.
        match check(unsafe {
            syscall!(
                Sysno::init_module,
                image.as_ptr(),
                image.len(),
                parameters.as_ptr()
            )
        }) {
            Ok(_) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
