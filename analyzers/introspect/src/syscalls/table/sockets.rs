//! The structures of sockets: addresses and messages.

use std::net::{Ipv4Addr, Ipv6Addr};

use linux_raw_sys::net::*;

use super::io::IOVEC;
use super::prelude::*;
use crate::syscalls::names::Names;

pub const ADDRESS_FAMILIES: &Names =
    names![AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_KEY AF_ALG AF_VSOCK AF_XDP];
pub const MESSAGE_FLAGS: Type = named![| MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_CTRUNC MSG_TRUNC
    MSG_DONTWAIT MSG_EOR MSG_WAITALL MSG_CONFIRM MSG_ERRQUEUE MSG_NOSIGNAL MSG_MORE
    MSG_CMSG_CLOEXEC];
pub const LEVEL: Type =
    named![SOL_IP SOL_SOCKET SOL_TCP SOL_UDP SOL_IPV6 SOL_RAW SOL_PACKET SOL_NETLINK];
pub const INTERFACE: Type = record![40/32; ifr_name @ 0: Chars(16)];

pub const MESSAGE: Type = record![56/28;
    msg_name @ 0: Custom(|decoder, at, fields| address(decoder, at, fields[1])),
    msg_namelen @ 8/4: UINT,
    msg_iov @ 16/8: List(&IOVEC, Sibling(3)),
    msg_iovlen @ 24/12: SIZE,
    msg_control @ 32/16: Custom(|decoder, at, fields| control(decoder, at, fields[5])),
    msg_controllen @ 40/20: SIZE,
    msg_flags @ 48/24: MESSAGE_FLAGS,
];

/// The size of `sockaddr_storage`.
const LONGEST_ADDRESS: usize = 128;

pub fn address(decoder: &Decoder, at: u64, length: u64) -> Option<Value> {
    let bytes = &mut [0; LONGEST_ADDRESS][..LONGEST_ADDRESS.min(length as u32 as usize)];
    decoder.fill(at, bytes)?;
    let (family, rest) = bytes.split_first_chunk()?;
    let family = u16::from_le_bytes(*family);
    let quoted = |text: &[u8]| Value::Bytes {
        bytes: text.into(),
        cut: false,
    };
    let ip = |ip: &dyn ToString| quoted(ip.to_string().as_bytes());
    let port = || {
        Some(Value::Number(
            u16::from_be_bytes(*rest.first_chunk()?).into(),
        ))
    };
    let int = |at: usize| {
        Some(Value::Number(
            u32::from_le_bytes(*rest.get(at..)?.first_chunk()?).into(),
        ))
    };
    let mut fields = vec![("sa_family", ADDRESS_FAMILIES.show(family.into()))];
    match (family.into(), rest) {
        (_, []) => {}
        // An abstract name begins with a zero, and does not end at one.
        (AF_UNIX, [0, ..]) => fields.push(("sun_path", quoted(rest))),
        (AF_UNIX, _) => fields.push(("sun_path", quoted(rest.split(|&byte| byte == 0).next()?))),
        (AF_INET, _) => {
            let host = Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?);
            fields.extend([("sin_port", port()?), ("sin_addr", ip(&host))]);
        }
        (AF_INET6, _) => {
            let host = Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?);
            fields.extend([("sin6_port", port()?), ("sin6_addr", ip(&host))]);
        }
        (AF_NETLINK, _) => fields.extend([("nl_pid", int(2)?), ("nl_groups", int(6)?)]),
        _ => fields.push(("sa_data", quoted(rest))),
    }
    Some(Value::Record(fields))
}

/// A buffer of `cmsghdr`s, among which descriptors may travel.
fn control(decoder: &Decoder, start: u64, length: u64) -> Option<Value> {
    let word = SIZE.size().on(decoder.abi);
    let mut at = start;
    let end = start.checked_add(length).filter(|_| start != 0)?;
    let header = word + 8;
    decoder.items(std::iter::from_fn(|| {
        (end.saturating_sub(at) >= header).then(|| {
            let size = decoder
                .load(SIZE, at)
                .filter(|size| (header..=end - at).contains(size))?;
            let level = decoder.load(INT, at + word)?;
            let kind = decoder.load(INT, at + word + 4)?;
            let (kind, data) = match (level as u32, kind as u32) {
                (SOL_SOCKET, SCM_RIGHTS) => (
                    Value::word("SCM_RIGHTS"),
                    decoder.list(FD, at + header, (size - header) / 4)?,
                ),
                _ => (
                    Value::Number(kind.into()),
                    decoder.data(at + header, size - header)?,
                ),
            };
            at = at.saturating_add(size.checked_next_multiple_of(word)?);
            let level = decoder.show(LEVEL, level, &[]);
            Some(Value::Record(vec![
                ("cmsg_level", level),
                ("cmsg_type", kind),
                ("cmsg_data", data),
            ]))
        })
    }))
}

/// An array of `mmsghdr`s. Each says how much of it was moved, once it has been.
pub fn messages(decoder: &Decoder, start: u64, arguments: &[u64]) -> Option<Value> {
    let count = decoder
        .result
        .map_or(arguments[2] & 0xffff_ffff, |result| result as u64);
    let length_at = MESSAGE.size().on(decoder.abi);
    let size = Bytes(64, 32).on(decoder.abi);
    decoder.items((0..count).map(|index| {
        let at = start.wrapping_add(index * size);
        let length = decoder.load(UINT, at.wrapping_add(length_at))?;
        if decoder.result.is_some() {
            decoder.moved.set(length);
        }
        Some(decoder.show(MESSAGE, at, &[]))
    }))
}
