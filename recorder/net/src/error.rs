//! Why the network cannot be opened.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error("cannot listen on {protocol} {address}: {}", explain(.protocol, .error))]
    Bind {
        protocol: &'static str,
        address: SocketAddr,
        error: io::Error,
    },
    #[error("cannot allow {0}: {1}")]
    Resolve(String, io::Error),
    #[error("cannot read /etc/resolv.conf, to find a name server for the guest: {0}")]
    Resolver(io::Error),
    #[error(
        "a TAP device cannot be combined with published ports, allowed addresses or the sinkhole"
    )]
    TapIsAlone,
    #[error(
        "there is no network device {0}; make it with \
         `sudo ip tuntap add dev {0} mode tap user $USER && sudo ip link set {0} up`"
    )]
    NoTap(String),
    #[error(
        "you may not use the TAP device {0}; make it yours with \
         `sudo ip tuntap del dev {0} mode tap && sudo ip tuntap add dev {0} mode tap user $USER`"
    )]
    TapDenied(String),
    #[error(
        "the TAP device {0} is down, so no frame would pass; bring it up with `sudo ip link set \
         {0} up`"
    )]
    TapDown(String),
    #[error("another program is using the TAP device {0}; each guest needs its own")]
    TapBusy(String),
    #[error(
        "{0} is not a TAP device with one queue; make one with `sudo ip tuntap add dev NAME mode \
         tap user $USER`"
    )]
    NotTap(String),
    #[error(
        "cannot open /dev/net/tun: {0}; load the tun module, or pass the device to this container"
    )]
    NoTun(io::Error),
    #[error("cannot use the TAP device {0}: {1}")]
    Tap(String, io::Error),
    #[error("cannot wait for the network: {0}")]
    Poll(io::Error),
}

fn explain(protocol: &str, error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::AddrInUse if protocol == "UDP" => {
            "the port is in use; choose another, or add /tcp if the service needs no UDP".into()
        }
        ErrorKind::AddrInUse => "the port is in use; choose another, or 0 for any free one".into(),
        ErrorKind::AddrNotAvailable => "this host has no such address".into(),
        ErrorKind::PermissionDenied => {
            "permission denied; ports below 1024 usually need root".into()
        }
        _ => error.to_string(),
    }
}
