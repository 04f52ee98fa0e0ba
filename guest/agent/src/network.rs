//! The loopback interface and the network card.

use alloc::format;
use core::net::Ipv4Addr;

use linux_raw_sys::ioctl::{SIOCADDRT, SIOCSIFADDR, SIOCSIFFLAGS, SIOCSIFHWADDR, SIOCSIFNETMASK};
use linux_raw_sys::net::{AF_INET, ifreq, net_device_flags};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::io;
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::thread::{Timespec, nanosleep};
use syscalls::{Sysno, syscall};

use crate::error::{AgentError, Cause, check};
use crate::files;
use crate::job::{Address, Description};

const CARD: &str = "eth0";
const RESOLVER: &str = "/etc/resolv.conf";

const ARPHRD_ETHER: u16 = 1;
const RTF_UP: u16 = 1;
const RTF_GATEWAY: u16 = 2;

/// The kernel's `struct sockaddr`.
type SocketAddress = [u8; 16];

/// The kernel's `struct rtentry`.
#[repr(C)]
#[derive(Default)]
struct Route {
    _padding: u64,
    destination: SocketAddress,
    gateway: SocketAddress,
    mask: SocketAddress,
    flags: u16,
    _rest: [u64; 7],
}

/// The card's present address, or why it has none.
pub struct Card(Result<Address, Cause>);

impl Card {
    /// A kernel without the card, or without networking, can still run most commands.
    pub fn start(drivers: Result<(), Cause>) -> Self {
        let _ = Interface::named("lo").and_then(|loopback| loopback.set_up(true));
        let address = Address::default();
        let start = || {
            drivers?;
            // IPv6 would ask for routers for ever. A kernel may lack it.
            let _ = files::write(format!("/proc/sys/net/ipv6/conf/{CARD}/disable_ipv6"), b"1");
            Interface::named(CARD)?.assign(address)?;
            if !files::exists(RESOLVER) {
                name_resolver(address)?;
            }
            Ok(address)
        };
        Self(start())
    }

    /// Costs nothing unless the job's address is another.
    pub fn configure(&mut self, job: &Description) -> Result<(), AgentError> {
        match self.0 {
            Err(cause) if job.network => Err(AgentError::Driver {
                device: "network card",
                options: "CONFIG_VIRTIO_NET",
                cause,
            }),
            Ok(address) if address != job.address => {
                self.0 = Ok(job.address);
                Interface::named(CARD)
                    .and_then(|card| card.assign(job.address))
                    .and_then(|()| name_resolver(job.address))
                    .map_err(|cause| AgentError::Address(job.address, cause.into()))
            }
            _ => Ok(()),
        }
    }
}

pub fn name_resolver(address: Address) -> io::Result<()> {
    files::replace(
        RESOLVER,
        address
            .dns
            .map(|dns| format!("nameserver {dns}\n"))
            .unwrap_or_default()
            .as_bytes(),
    )
}

/// Lets any user bind a port below 1024 and ping, as Docker does.
pub fn open_to_all_users() {
    // A kernel without networking has neither setting.
    let _ = files::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", b"0");
    let _ = files::write("/proc/sys/net/ipv4/ping_group_range", b"0 2147483647");
}

/// Gives closed connections five seconds to send what a command wrote to them just before it ended.
pub fn drain_sockets() {
    let has_orphans = |counts: &[u8]| {
        let mut words = counts
            .split(u8::is_ascii_whitespace)
            .skip_while(|word| word != b"orphan");
        words.nth(1).is_some_and(|count| count != b"0")
    };
    for _ in 0..250 {
        if !files::read("/proc/net/sockstat").is_ok_and(|counts| has_orphans(&counts)) {
            return;
        }
        let _ = nanosleep(&Timespec {
            tv_sec: 0,
            tv_nsec: 20_000_000,
        });
    }
}

struct Interface {
    name: &'static str,
    socket: OwnedFd,
}

impl Interface {
    fn named(name: &'static str) -> io::Result<Self> {
        Ok(Self {
            name,
            socket: socket(AddressFamily::INET, SocketType::DGRAM, None)?,
        })
    }

    fn assign(&self, address: Address) -> io::Result<()> {
        let mask = Ipv4Addr::from(!u32::MAX.unbounded_shr(address.prefix.into()));
        // Going down drops the old routes and neighbours.
        self.set_up(false)?;
        self.set(
            SIOCSIFHWADDR,
            &[&ARPHRD_ETHER.to_ne_bytes()[..], &address.mac()].concat(),
        )?;
        self.set(SIOCSIFADDR, &socket_address(address.ip))?;
        self.set(SIOCSIFNETMASK, &socket_address(mask))?;
        self.set_up(true)?;
        address
            .gateway
            .map_or(Ok(()), |gateway| self.route_through(gateway))
    }

    fn set_up(&self, up: bool) -> io::Result<()> {
        let flags = net_device_flags::IFF_MULTICAST as u16
            | (net_device_flags::IFF_UP as u16 * u16::from(up));
        self.set(SIOCSIFFLAGS, &flags.to_ne_bytes())
    }

    fn set(&self, what: u32, value: &[u8]) -> io::Result<()> {
        let mut request = [0; size_of::<ifreq>()];
        let (name, union) = request.split_at_mut(core::mem::offset_of!(ifreq, ifr_ifru));
        name[..self.name.len()].copy_from_slice(self.name.as_bytes());
        union[..value.len()].copy_from_slice(value);
        // SAFETY: each request that we make reads one `ifreq`, and finds no pointer in it.
        check(unsafe {
            syscall!(
                Sysno::ioctl,
                self.socket.as_raw_fd(),
                what,
                request.as_ptr()
            )
        })
        .map(drop)
    }

    fn route_through(&self, gateway: Ipv4Addr) -> io::Result<()> {
        let [destination, gateway] = [Ipv4Addr::UNSPECIFIED, gateway].map(socket_address);
        let route = Route {
            destination,
            gateway,
            mask: destination,
            flags: RTF_UP | RTF_GATEWAY,
            ..Route::default()
        };
        // SAFETY: the request reads one `rtentry`, whose pointers are null.
        check(unsafe {
            syscall!(
                Sysno::ioctl,
                self.socket.as_raw_fd(),
                SIOCADDRT,
                &raw const route
            )
        })
        .map(drop)
    }
}

fn socket_address(ip: Ipv4Addr) -> SocketAddress {
    let mut address = SocketAddress::default();
    address[..2].copy_from_slice(&(AF_INET as u16).to_ne_bytes());
    address[4..8].copy_from_slice(&ip.octets());
    address
}
