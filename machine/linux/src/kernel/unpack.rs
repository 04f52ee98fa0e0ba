//! Getting the ELF image out of a bzImage.

use std::io::Read;

use crate::KernelError;

const MAX_UNPACKED: u64 = 256 << 20;

/// Offsets in the boot protocol's header.
const SETUP_SECTORS: usize = 0x1f1;
const SIGNATURE: usize = 0x202;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;

pub(crate) fn unpack(file: &[u8]) -> Result<Vec<u8>, KernelError> {
    if file.starts_with(&object::elf::ELFMAG) {
        return Ok(file.into());
    }
    if !file
        .get(SIGNATURE..)
        .is_some_and(|rest| rest.starts_with(b"HdrS"))
    {
        return Err(KernelError::NotAKernel);
    }
    let payload = payload(file).ok_or(KernelError::Truncated)?;
    // The kernel's build appends the unpacked size to every format but gzip, which ends with it
    // anyway.
    let stream = &payload[..payload.len().saturating_sub(4)];
    let decoder: Box<dyn Read> = match payload {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(payload)),
        [0x02, 0x21, 0x4c, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(zstd::Decoder::with_buffer(stream).map_err(KernelError::Damaged)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(stream, false)),
        _ => return Err(KernelError::Compression),
    };
    let mut elf = Vec::new();
    match decoder
        .take(MAX_UNPACKED)
        .read_to_end(&mut elf)
        .map_err(KernelError::Damaged)? as u64
    {
        MAX_UNPACKED => Err(KernelError::TooLarge(MAX_UNPACKED >> 20)),
        _ => Ok(elf),
    }
}

fn payload(file: &[u8]) -> Option<&[u8]> {
    let field = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(file[SETUP_SECTORS]) + 1) * 512 + field(PAYLOAD_OFFSET)?;
    file.get(start..start + field(PAYLOAD_LENGTH)?)
}
