//! Frames pass unchanged between the guest and a TAP device.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use mio::Interest;
use rustix::io::Errno;

use crate::NetError;
use crate::link::{LONGEST_FRAME, Reactor, Wakeup};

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
        let flags =
            UnixDatagram::unbound().and_then(|any| control(&any, libc::SIOCGIFFLAGS, name, 0));
        let is_up = flags.map_err(explain)? & libc::IFF_UP != 0;
        let device = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun");
        let device = device.map_err(NetError::NoTun)?;
        control(
            &device,
            libc::TUNSETIFF,
            name,
            libc::IFF_TAP | libc::IFF_NO_PI,
        )
        .map_err(explain)?;
        if !is_up {
            return Err(NetError::TapDown(name.into()));
        }
        reactor
            .watch(&device, Interest::READABLE)
            .map_err(NetError::Poll)?;
        Ok(Self { device, reactor })
    }

    pub fn serve(mut self) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let Wakeup {
                from_guest,
                mut out,
                is_held,
                is_last,
                ..
            } = self.reactor.wait(None);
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
                if length <= LONGEST_FRAME && !is_held {
                    out.frames.push(buffer[..length].into());
                }
            }
            self.reactor.send(out, |_| None);
        }
    }
}

/// Makes a request that takes a device's name and flags, and returns the flags that come back.
#[expect(unsafe_code)]
fn control(file: &impl AsRawFd, request: libc::Ioctl, name: &str, flags: i32) -> io::Result<i32> {
    if name.len() >= libc::IFNAMSIZ {
        return Err(Errno::NODEV.into());
    }
    let mut device = libc::ifreq {
        ifr_name: std::array::from_fn(|index| {
            name.as_bytes().get(index).map_or(0, |&byte| byte as _)
        }),
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: flags as _,
        },
    };
    // SAFETY: both requests read and write one `ifreq`, keep no pointer to it, and leave flags in
    // its union.
    unsafe {
        match libc::ioctl(file.as_raw_fd(), request, &raw mut device) {
            0 => Ok(device.ifr_ifru.ifru_flags.into()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
