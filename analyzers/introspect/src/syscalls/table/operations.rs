//! The operations of io_uring. Most take the arguments of some system call.

use super::Entry;
use super::io::SPLICE;
use super::prelude::*;
use super::time::TIMESPEC64;

/// A field of `struct io_uring_sqe`, by its chief use.
#[derive(Clone, Copy)]
pub enum Field {
    Fd,
    Offset,
    Address,
    Length,
    Flags,
    Group,
    /// The source of a splice, or the slot that a new fixed file is to take.
    OtherFd,
    Third,
}

pub struct Opcode {
    /// The kernel's name for it, in lower case and without `IORING_OP_`.
    pub name: &'static str,
    /// That name, set apart from those of system calls.
    pub full_name: &'static str,
    /// The call whose arguments it takes, and the field that holds each.
    pub like: &'static str,
    pub fields: &'static [Field],
}

macro_rules! opcodes {
    ($($name:ident = $like:ident($($field:ident),*);)*) => {
        /// By number.
        pub const OPCODES: &[Opcode] = &[$(Opcode {
            name: stringify!($name),
            full_name: concat!("io_uring:", stringify!($name)),
            like: stringify!($like),
            fields: &[$(Field::$field),*],
        }),*];
    };
}

opcodes! {
    nop = nop();
    readv = preadv(Fd, Address, Length, Offset);
    writev = pwritev(Fd, Address, Length, Offset);
    fsync = fsync(Fd);
    read_fixed = pread64(Fd, Address, Length, Offset);
    write_fixed = pwrite64(Fd, Address, Length, Offset);
    poll_add = poll_add(Fd, Flags);
    poll_remove = cancel(Address);
    sync_file_range = sync_file_range(Fd, Offset, Length, Flags);
    sendmsg = sendmsg(Fd, Address, Flags);
    recvmsg = recvmsg(Fd, Address, Flags);
    timeout = timeout(Address, Offset, Flags);
    timeout_remove = cancel(Address);
    accept = accept4(Fd, Address, Offset, Flags);
    async_cancel = cancel(Address);
    link_timeout = timeout(Address, Offset, Flags);
    connect = connect(Fd, Address, Offset);
    fallocate = fallocate(Fd, Length, Offset, Address);
    openat = openat(Fd, Address, Flags, Length);
    close = close(Fd);
    files_update = files_update(Address, Length, Offset);
    statx = statx(Fd, Address, Flags, Length, Offset);
    read = pread64(Fd, Address, Length, Offset);
    write = pwrite64(Fd, Address, Length, Offset);
    fadvise = fadvise64(Fd, Offset, Length, Flags);
    madvise = madvise(Address, Length, Flags);
    send = send(Fd, Address, Length, Flags);
    recv = recv(Fd, Address, Length, Flags);
    openat2 = openat2(Fd, Address, Offset, Length);
    epoll_ctl = epoll_ctl(Fd, Length, Offset, Address);
    splice = splice_at(OtherFd, Address, Fd, Offset, Length, Flags);
    provide_buffers = provide_buffers(Address, Length, Fd, Group, Offset);
    remove_buffers = remove_buffers(Fd, Group);
    tee = tee(OtherFd, Fd, Length, Flags);
    shutdown = shutdown(Fd, Length);
    renameat = renameat2(Fd, Address, Length, Offset, Flags);
    unlinkat = unlinkat(Fd, Address, Flags);
    mkdirat = mkdirat(Fd, Address, Length);
    symlinkat = symlinkat(Address, Fd, Offset);
    linkat = linkat(Fd, Address, Length, Offset, Flags);
    msg_ring = msg_ring(Fd, Length, Offset);
    fsetxattr = fsetxattr(Fd, Address, Offset, Length, Flags);
    setxattr = setxattr(Third, Address, Offset, Length, Flags);
    fgetxattr = fgetxattr(Fd, Address, Offset, Length);
    getxattr = getxattr(Third, Address, Offset, Length);
    socket = socket(Fd, Offset, Length);
    uring_cmd = uring_cmd(Fd, Offset);
    send_zc = send(Fd, Address, Length, Flags);
    sendmsg_zc = sendmsg(Fd, Address, Flags);
    read_multishot = pread64(Fd, Address, Length, Offset);
    waitid = waitid(Length, Fd, Offset, OtherFd);
    futex_wait = futex_value(Address, Offset, Third, Fd);
    futex_wake = futex_value(Address, Offset, Third, Fd);
    futex_waitv = futex_list(Address, Length);
    fixed_fd_install = fixed_fd_install(Fd, Flags);
    ftruncate = ftruncate64(Fd, Offset);
    bind = bind(Fd, Address, Offset);
    listen = listen(Fd, Length);
}

const UNKNOWN: Opcode = Opcode {
    name: "unknown",
    full_name: "io_uring:unknown",
    like: "",
    fields: &[
        Field::Fd,
        Field::Offset,
        Field::Address,
        Field::Length,
        Field::Flags,
        Field::Third,
    ],
};
/// It is 64 bits wide in a 32-bit program too.
const USER_DATA: Type = Number(Wide, Style::Hex);

// For those that are like no system call.
calls! {
    nop();
    poll_add uring_cmd(FD, BITS);
    cancel(USER_DATA);
    timeout(TIMESPEC64, UINT, BITS);
    files_update(List(&INT, Sibling(1)), UINT, INT);
    splice_at(FD, I64, FD, I64, SIZE, SPLICE);
    provide_buffers(PTR, UINT, INT, UINT, UINT);
    remove_buffers(INT, UINT);
    msg_ring(FD, INT, USER_DATA);
    futex_value(PTR, I64, USER_DATA, BITS);
    futex_list(PTR, UINT);
    fixed_fd_install(INT, BITS) -> FD;
}

impl Opcode {
    pub fn numbered(number: u8) -> &'static Self {
        OPCODES.get(usize::from(number)).unwrap_or(&UNKNOWN)
    }

    pub fn entry(&self) -> Entry {
        let own = CALLS.iter().find(|it| it.names.contains(&self.like));
        let own = own.map(|signature| Entry {
            name: self.name,
            class: "%io",
            signature,
        });
        Entry {
            name: self.name,
            ..own
                .or_else(|| super::named(self.like))
                .unwrap_or(super::UNKNOWN)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_opcode_has_a_signature_with_room_for_its_fields() {
        for opcode in OPCODES {
            let entry = opcode.entry();
            assert!(!entry.class.is_empty(), "{}", opcode.name);
            assert!(
                opcode.fields.len() <= entry.signature.arguments.len(),
                "{}",
                opcode.name
            );
        }
    }
}
