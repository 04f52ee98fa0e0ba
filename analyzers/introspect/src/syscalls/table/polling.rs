//! Waiting on many descriptors.

use super::prelude::*;
use super::signals::SET_AT;
use super::time::{TIMESPEC, TIMESPEC64, TIMEVAL};

const EVENTS: Type = Number(
    Short,
    Named(
        names![| POLLIN POLLPRI POLLOUT POLLERR POLLHUP POLLNVAL POLLRDNORM
    POLLRDBAND POLLWRNORM POLLWRBAND POLLRDHUP],
    ),
);
const POLLED: Type = Updated(
    &List(&record![8; fd @ 0: FD, events @ 4: EVENTS], Sibling(1)),
    &List(
        &record![8; fd @ 0: FD, events @ 4: EVENTS, revents @ 6: EVENTS],
        Sibling(1),
    ),
);
const EPOLL_EVENT: Type = record![12; events @ 0: named![| EPOLLIN EPOLLPRI EPOLLOUT EPOLLERR
    EPOLLHUP EPOLLRDNORM EPOLLWRNORM EPOLLRDHUP EPOLLEXCLUSIVE EPOLLWAKEUP EPOLLONESHOT EPOLLET],
    data @ 4: Number(Wide, Style::Hex), ];
const READY: Type = Out(&List(&EPOLL_EVENT, Returned));
pub const SET: Type = InOut(&Custom(descriptor_set));

fn descriptor_set(decoder: &Decoder, address: u64, arguments: &[u64]) -> Option<Value> {
    let count =
        Some(arguments[0] as u32 as usize).filter(|&count| count <= 1 << 20 && address != 0)?;
    let mut bits = vec![0; count.div_ceil(8)];
    decoder.fill(address, &mut bits)?;
    let members = (0..count).filter(|index| bits[index / 8] >> (index % 8) & 1 != 0);
    decoder.items(members.map(|index| Some(decoder.show(FD, index as u64, &[]))))
}

calls! {
    poll(POLLED, UINT, INT);
    ppoll(POLLED, UINT, TIMESPEC, SET_AT, SIZE);
    ppoll_time64(POLLED, UINT, TIMESPEC64, SET_AT, SIZE);
    select _newselect(INT, SET, SET, SET, TIMEVAL);
    pselect6(INT, SET, SET, SET, TIMESPEC, PTR);
    pselect6_time64(INT, SET, SET, SET, TIMESPEC64, PTR);
    epoll_create(INT) -> FD;
    epoll_create1(named![| EPOLL_CLOEXEC]) -> FD;
    epoll_ctl(FD, named![EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD], FD, EPOLL_EVENT);
    epoll_wait(FD, READY, INT, INT);
    epoll_pwait(FD, READY, INT, INT, SET_AT, SIZE);
    epoll_pwait2(FD, READY, INT, TIMESPEC64, SET_AT, SIZE);
}
