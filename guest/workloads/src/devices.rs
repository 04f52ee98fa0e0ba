//! The disk and the network card. A kernel may have no driver for them, which is no failure.

use linux_raw_sys::general::*;
use linux_raw_sys::net::{AF_INET, SOCK_STREAM};
use syscalls::Errno;

use crate::linux::{self, PAGE, Result};

const SIZE: usize = 16 * PAGE;

fn random_bytes() -> Result<&'static [u8]> {
    let bytes = linux::map(SIZE)?;
    call!(getrandom, bytes.as_mut_ptr(), SIZE, 0)?;
    Ok(bytes)
}

/// Writes to the raw disk and reads that back, past the page cache.
pub fn disk(_: usize) -> Result {
    let mut link = [0u8; 64];
    let path = c"/sys/block/vda/device";
    let Ok(length) = call!(readlink, path.as_ptr(), &raw mut link, link.len()) else {
        say!("this kernel cannot drive the disk");
        return Ok(());
    };
    // The driver reads the disk's size when it finds the disk, which was empty during the boot.
    let device = link[..length].rsplit(|&byte| byte == b'/').next();
    for path in [
        c"/sys/bus/virtio/drivers/virtio_blk/unbind",
        c"/sys/bus/virtio/drivers/virtio_blk/bind",
    ] {
        linux::write(linux::open(path, O_WRONLY)?, device.unwrap_or_default())?;
    }

    let disk = linux::open(c"/dev/vda", O_RDWR | O_DIRECT)?;
    let read_back = linux::map(SIZE)?;
    for offset in (0..2).map(|index| index * SIZE) {
        let bytes = random_bytes()?;
        call!(pwrite64, disk, bytes.as_ptr(), SIZE, offset)?;
        call!(pread64, disk, read_back.as_mut_ptr(), SIZE, offset)?;
        assert!(bytes == read_back, "the disk gave back other bytes");
    }
    say!("stored {:x?}", &read_back[..4]);
    Ok(())
}

/// Posts to the recorder's sinkhole, so nothing leaves the host.
pub fn network(_: usize) -> Result {
    const HEAD: &[u8] = b"POST / HTTP/1.1\r\nContent-Length: 65536\r\n\r\n";
    const { assert!(SIZE == 65536) };
    // Port 80 of an address that is set aside for examples.
    const SERVER: [u8; 16] = [
        AF_INET as u8,
        0,
        0,
        80,
        192,
        0,
        2,
        1,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    let mut answer = [0; 15];
    for _ in 0..2 {
        let socket = call!(socket, AF_INET, SOCK_STREAM, 0)?;
        let connected = call!(connect, socket, SERVER.as_ptr(), SERVER.len());
        if connected == Err(Errno::ENETUNREACH) {
            say!("this kernel cannot drive the network card");
            return Ok(());
        }
        connected?;
        linux::write(socket, HEAD)?;
        linux::write(socket, random_bytes()?)?;
        linux::read(socket, &mut answer)?;
        call!(close, socket)?;
    }
    say!("answered {}", answer.escape_ascii());
    Ok(())
}
