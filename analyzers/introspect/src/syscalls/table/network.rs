//! Calls on sockets.

use linux_raw_sys::net::*;

use super::descriptors::PAIR;
use super::prelude::*;
use super::sockets::{ADDRESS_FAMILIES, LEVEL, MESSAGE, MESSAGE_FLAGS, address, messages};
use super::time::{TIMESPEC, TIMESPEC64};

const FAMILY: Type = Number(Int, Named(ADDRESS_FAMILIES));
const KIND: Type = named![SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_RDM SOCK_SEQPACKET, 0xf
    | SOCK_CLOEXEC = 0x8_0000 SOCK_NONBLOCK = 0x800];
const PROTOCOL: Type = Choice(|_, arguments| match arguments[0] as u32 {
    AF_INET | AF_INET6 => {
        named![IPPROTO_IP IPPROTO_ICMP IPPROTO_TCP IPPROTO_UDP IPPROTO_ICMPV6 IPPROTO_SCTP
            IPPROTO_RAW]
    }
    _ => INT,
});
const LENGTH_AT: Type = InOut(&INT_AT);

const OPTION: Type = Choice(|_, arguments| match arguments[1] as u32 {
    SOL_SOCKET => {
        named![SO_DEBUG SO_REUSEADDR SO_TYPE SO_ERROR SO_DONTROUTE SO_BROADCAST SO_SNDBUF SO_RCVBUF
        SO_KEEPALIVE SO_OOBINLINE SO_PRIORITY SO_LINGER SO_REUSEPORT SO_PASSCRED SO_PEERCRED
            SO_RCVLOWAT
        SO_RCVTIMEO SO_SNDTIMEO SO_BINDTODEVICE SO_ATTACH_FILTER SO_TIMESTAMP SO_ACCEPTCONN SO_MARK
        SO_PROTOCOL SO_DOMAIN]
    }
    SOL_TCP => {
        named![TCP_NODELAY TCP_MAXSEG TCP_CORK TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT
            TCP_DEFER_ACCEPT
        TCP_INFO TCP_QUICKACK TCP_CONGESTION TCP_USER_TIMEOUT TCP_FASTOPEN TCP_ULP]
    }
    SOL_IP => {
        named![IP_TOS IP_TTL IP_HDRINCL IP_OPTIONS IP_PKTINFO IP_MTU_DISCOVER IP_RECVERR IP_FREEBIND
        IP_ADD_MEMBERSHIP]
    }
    SOL_IPV6 => named![IPV6_V6ONLY IPV6_RECVERR IPV6_RECVPKTINFO IPV6_UNICAST_HOPS IPV6_TCLASS],
    _ => INT,
});

fn option_value(decoder: &Decoder, at: u64, length: u64) -> Option<Value> {
    if length as u32 == 4 {
        decoder.list(INT, at, 1)
    } else {
        decoder.data(at, length & 0xffff_ffff)
    }
}

/// An address whose length is the argument numbered `LENGTH`.
fn given<const LENGTH: usize>(decoder: &Decoder, at: u64, arguments: &[u64]) -> Option<Value> {
    address(decoder, at, arguments[LENGTH])
}

/// One whose length is where that argument points.
fn taken<const LENGTH: usize>(decoder: &Decoder, at: u64, arguments: &[u64]) -> Option<Value> {
    address(decoder, at, decoder.load(UINT, arguments[LENGTH])?)
}

calls! {
    socket(FAMILY, KIND, PROTOCOL) -> FD;
    socketpair(FAMILY, KIND, PROTOCOL, Out(&PAIR));
    bind connect(FD, Custom(given::<2>), INT);
    listen(FD, INT);
    accept(FD, Out(&Custom(taken::<2>)), LENGTH_AT) -> FD;
    accept4(FD, Out(&Custom(taken::<2>)), LENGTH_AT,
        named![| SOCK_CLOEXEC = 0x8_0000 SOCK_NONBLOCK = 0x800]) -> FD;
    getsockname getpeername(FD, Out(&Custom(taken::<2>)), LENGTH_AT);
    shutdown(FD, named![SHUT_RD SHUT_WR SHUT_RDWR]);
    setsockopt(FD, LEVEL, OPTION,
        Custom(|decoder, at, arguments| option_value(decoder, at, arguments[4])), INT);
    getsockopt(FD, LEVEL, OPTION,
        Out(&Custom(|decoder, at, arguments| option_value(decoder, at, decoder.load(UINT,
            arguments[4])?))),
        LENGTH_AT);

    send(FD, Data(2), SIZE, MESSAGE_FLAGS);
    recv(FD, Out(&Data(2)), SIZE, MESSAGE_FLAGS);
    sendto(FD, Data(2), SIZE, MESSAGE_FLAGS, Custom(given::<5>), INT);
    recvfrom(FD, Out(&Data(2)), SIZE, MESSAGE_FLAGS, Out(&Custom(taken::<5>)), LENGTH_AT);
    sendmsg(FD, MESSAGE, MESSAGE_FLAGS);
    recvmsg(FD, Out(&MESSAGE), MESSAGE_FLAGS);
    sendmmsg(FD, Custom(messages), UINT, MESSAGE_FLAGS);
    recvmmsg(FD, Out(&Custom(messages)), UINT, MESSAGE_FLAGS, TIMESPEC);
    recvmmsg_time64(FD, Out(&Custom(messages)), UINT, MESSAGE_FLAGS, TIMESPEC64);
    socketcall(INT, PTR);
}
