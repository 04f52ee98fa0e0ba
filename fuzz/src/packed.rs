//! Compressed seeds.

use std::io::Read;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    read(flate2::read::GzEncoder::new(
        bytes,
        flate2::Compression::fast(),
    ))
}

pub fn bzip2(bytes: &[u8]) -> Vec<u8> {
    read(bzip2::read::BzEncoder::new(
        bytes,
        bzip2::Compression::fast(),
    ))
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).unwrap()
}

/// Reprise has no encoder for xz. This stores from 1 byte to 64 KiB as they are, with no check.
pub fn xz(bytes: &[u8]) -> Vec<u8> {
    let crc = |bytes: &[u8]| {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        crc.sum().to_le_bytes()
    };
    let checked = |bytes: &[u8]| [bytes, &crc(bytes)].concat();
    let padded = |bytes: &[u8]| [bytes, &[0; 4][..bytes.len().wrapping_neg() % 4]].concat();

    let last = u16::try_from(bytes.len() - 1).unwrap().to_be_bytes();
    let block_header = checked(&[2, 0, 0x21, 1, 0, 0, 0, 0]);
    let block = [&block_header[..], &[1], &last, bytes, &[0]].concat();
    let mut index = vec![0, 1];
    for mut size in [block.len(), bytes.len()] {
        while size >= 0x80 {
            index.push(size as u8 | 0x80);
            size >>= 7;
        }
        index.push(size as u8);
    }
    let index = checked(&padded(&index));
    let footer = [index.len() as u8 / 4 - 1, 0, 0, 0, 0, 0];
    [
        &b"\xfd7zXZ\0"[..],
        &checked(&[0, 0]),
        &padded(&block),
        &index,
        &crc(&footer),
        &footer,
        b"YZ",
    ]
    .concat()
}

fn read(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}
