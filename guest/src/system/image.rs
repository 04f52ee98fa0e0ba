//! What can be read from a kernel's file without unpacking it.

use std::ffi::CStr;

use object::read::pe::PeFile64;
use object::{Object, ObjectSection};

/// The largest kernel or initrd. A vmlinux may have its debug information.
pub const MAX_MIB: u64 = 1024;

/// The bzImage inside a unified kernel image. Any other file is returned as it is.
pub fn without_wrapper(file: &[u8]) -> &[u8] {
    let inner = || {
        let wrapper = PeFile64::parse(file).ok()?;
        wrapper.section_by_name(".linux")?.data().ok()
    };
    inner().unwrap_or(file)
}

/// What `uname -r` will say, from a bzImage's header or a vmlinux's banner.
pub fn release(image: &[u8]) -> Option<&str> {
    const BANNER: &[u8] = b"Linux version ";
    let start = match *image.get(0x202..0x210)? {
        [b'H', b'd', b'r', b'S', .., low, high] => {
            0x200 + usize::from(u16::from_le_bytes([low, high]))
        }
        _ => memchr::memmem::find(image, BANNER)? + BANNER.len(),
    };
    let text = CStr::from_bytes_until_nul(image.get(start..)?)
        .ok()?
        .to_str()
        .ok()?;
    text.split_whitespace()
        .next()
        .filter(|release| !release.contains('/') && !release.starts_with('.'))
}
