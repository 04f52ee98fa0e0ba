//! Telling what a file is by its first bytes.

use std::io::{BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use mkext4::spec::Superblock;

use crate::rootfs::Problem;

pub type Stream<'a> = Box<dyn Read + 'a>;

pub enum Format {
    Tar,
    /// Or ext2 or ext3, of so many bytes.
    Ext4 {
        size: u64,
    },
}

const CONVERT: &str = "convert it with `qemu-img convert -O raw IMAGE disk.raw`";
const EXTRACT: &str = "find its root partition with `fdisk -l IMAGE`, and copy that out with \
                       `dd if=IMAGE of=root.ext4 skip=START count=SECTORS conv=sparse`";
const REPACK: &str = "unpack or mount it, and give the directory or a tar of it";

/// What people may take for a root disk: a magic number's offset and bytes, what it marks, and
/// advice.
const OTHERS: &[(usize, &[u8], &str, &str)] = &[
    (0, b"QFI\xfb", "a qcow2 image", CONVERT),
    (0, b"KDMV", "a VMDK image", CONVERT),
    (0, b"vhdxfile", "a VHDX image", CONVERT),
    (64, b"\x7f\x10\xda\xbe", "a VDI image", CONVERT),
    (0, b"hsqs", "a squashfs image", REPACK),
    (0, b"XFSB", "an XFS image", REPACK),
    (0, b"PK\x03\x04", "a zip archive", REPACK),
    (0, b"07070", "a cpio archive", "give it to --initrd instead"),
    (
        0,
        b"BZh",
        "compressed with bzip2",
        "unpack it with `bunzip2`",
    ),
    (
        510,
        b"\x55\xaa",
        "a whole disk, with a partition table",
        EXTRACT,
    ),
];

pub fn recognize<'a>(file: impl Read + 'a) -> Result<(Format, Stream<'a>), Problem> {
    let (head, stream) = peek(decompress(file)?)?;
    if head.first_chunk().is_some_and(|block| {
        tar_core::Header::from_bytes(block)
            .verify_checksum()
            .is_ok()
    }) {
        return Ok((Format::Tar, stream));
    }
    if let Some(superblock) = head
        .get(1024..)
        .and_then(|bytes| Superblock::decode(bytes).ok())
    {
        if superblock.log_block_size > 2 {
            let advice = "make it with `mke2fs -b 4096`";
            return Err(Problem::Unsupported {
                what: "a file system with blocks over 4096 bytes",
                advice,
            });
        }
        return Ok((
            Format::Ext4 {
                size: superblock
                    .blocks_count
                    .saturating_mul(superblock.block_size()),
            },
            stream,
        ));
    }
    let other = OTHERS
        .iter()
        .find(|(at, magic, ..)| head.get(*at..).is_some_and(|rest| rest.starts_with(magic)));
    Err(match other {
        Some(&(.., what, advice)) => Problem::Unsupported { what, advice },
        None if head.is_empty() => Problem::Empty,
        None => Problem::Unknown,
    })
}

pub fn decompress<'a>(file: impl Read + 'a) -> Result<Stream<'a>, Problem> {
    let (head, stream) = peek(file)?;
    let stream = BufReader::with_capacity(1 << 16, stream);
    let decoder: Stream = match head[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(stream)),
        // pzstd starts with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(stream)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(XzReader::new(stream, true)),
        _ => return Ok(Box::new(stream)),
    };
    Ok(Box::new(BufReader::with_capacity(1 << 16, decoder)))
}

/// The first bytes of a stream, and all of it.
fn peek<'a>(mut stream: impl Read + 'a) -> Result<(Vec<u8>, Stream<'a>), Problem> {
    let mut head = Vec::new();
    stream.by_ref().take(2048).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}
