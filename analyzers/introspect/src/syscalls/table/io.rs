//! Moving data through descriptors.

use super::prelude::*;
use super::time::{TIMESPEC, TIMESPEC64};

pub const IOVEC: Type = record![16/8; iov_base @ 0: Data(1), iov_len @ 8/4: SIZE];
const VECTOR: Type = List(&IOVEC, Sibling(2));
/// The same, for another process's memory.
pub const SPAN: Type = record![16/8; iov_base @ 0: PTR, iov_len @ 8/4: SIZE];
const OFFSET_AT: Type = InOut(&List(&I64, ONE));
pub const SPLICE: Type = named![| SPLICE_F_MOVE SPLICE_F_NONBLOCK SPLICE_F_MORE SPLICE_F_GIFT];
/// They are in the sixth register, however many the offset before them takes.
const VECTOR_FLAGS: Type = Custom(|_, _, arguments| {
    Some(
        names![| RWF_HIPRI RWF_DSYNC RWF_SYNC RWF_NOWAIT RWF_APPEND]
            .show(arguments[5] & 0xffff_ffff),
    )
});

calls! {
    read(FD, Out(&Data(2)), SIZE);
    write(FD, Data(2), SIZE);
    pread64(FD, Out(&Data(2)), SIZE, I64);
    pwrite64(FD, Data(2), SIZE, I64);
    readv(FD, Out(&VECTOR), INT);
    writev(FD, VECTOR, INT);
    preadv(FD, Out(&VECTOR), INT, I64);
    pwritev(FD, VECTOR, INT, I64);
    preadv2(FD, Out(&VECTOR), INT, I64, VECTOR_FLAGS);
    pwritev2(FD, VECTOR, INT, I64, VECTOR_FLAGS);
    sendfile(FD, FD, InOut(&List(&LONG, ONE)), SIZE);
    sendfile64(FD, FD, OFFSET_AT, SIZE);
    splice copy_file_range(FD, OFFSET_AT, FD, OFFSET_AT, SIZE, SPLICE);
    tee(FD, FD, SIZE, SPLICE);
    vmsplice(FD, VECTOR, SIZE, SPLICE);

    io_setup(UINT, Out(&List(&HEX, ONE)));
    io_destroy(HEX);
    io_submit(HEX, LONG, List(&PTR, Sibling(1)));
    io_cancel(HEX, PTR, PTR);
    io_getevents(HEX, LONG, LONG, PTR, TIMESPEC);
    io_pgetevents(HEX, LONG, LONG, PTR, TIMESPEC, PTR);
    io_pgetevents_time64(HEX, LONG, LONG, PTR, TIMESPEC64, PTR);
    io_uring_setup(UINT, PTR) -> FD;
    io_uring_enter(FD, UINT, UINT, BITS, PTR, SIZE);
    io_uring_register(FD, UINT, PTR, UINT);
}
