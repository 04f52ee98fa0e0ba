//! Frames pass unchanged between the guest and a TAP device.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use mio::Interest;
use rustix::io::Errno;
use rustix::net::netdevice::name_to_index;

use crate::NetError;
use crate::link::{LONGEST_FRAME, Reactor, Turn};

pub struct Tap {
    device: File,
    reactor: Reactor,
}

impl Tap {
    pub fn open(name: &str, reactor: Reactor) -> Result<Self, NetError> {
        let explain = |error: io::Error| match Errno::from_io_error(&error) {
            Some(Errno::NODEV) => NetError::NoTap(name.into()),
            Some(Errno::PERM) => NetError::TapDenied(name.into()),
            Some(Errno::BUSY) => NetError::TapBusy(name.into()),
            Some(Errno::INVAL) => NetError::NotTap(name.into()),
            _ => NetError::Tap(name.into(), error),
        };
        // For root, attaching to a missing device would make one that leads nowhere.
        UnixDatagram::unbound().and_then(|any| Ok(name_to_index(any, name)?)).map_err(explain)?;
        let device =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun");
        let device = device.map_err(NetError::NoTun)?;
        attach(&device, name).map_err(explain)?;
        reactor.watch(&device, Interest::READABLE).map_err(NetError::Poll)?;
        Ok(Self { device, reactor })
    }

    pub fn serve(mut self) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let Turn { from_guest, mut out, is_last, .. } = self.reactor.wait(None);
            for frame in from_guest {
                // The device refuses a runt, and everything while it is down, as a cable would.
                let _ = self.device.write(&frame);
            }
            if is_last {
                return;
            }
            while out.has_room()
                && let Ok(length) = self.device.read(&mut buffer)
            {
                if length <= LONGEST_FRAME {
                    out.frames.push(buffer[..length].into());
                }
            }
            self.reactor.send(out);
        }
    }
}

#[expect(unsafe_code)]
fn attach(device: &File, name: &str) -> io::Result<()> {
    let mut request = libc::ifreq {
        ifr_name: std::array::from_fn(|index| name.as_bytes().get(index).map_or(0, |&byte| byte as _)),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_TAP | libc::IFF_NO_PI) as _ },
    };
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, and keeps no pointer to it.
    match unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
