//! Futexes, and the queues, semaphores and shared memory of System V and POSIX.

use super::files::{OPEN_FLAGS, mode_if_creating};
use super::prelude::*;
use super::time::{TIMESPEC, TIMESPEC64};

const KEY: Type = named![IPC_PRIVATE = 0];
const CREATION: Type = Number(
    Int,
    With(|flags| {
        let names = names![| IPC_CREAT = 0o1000 IPC_EXCL = 0o2000];
        Value::Word(match flags & !0o777 {
            0 => format!("0{flags:02o}"),
            named => format!("{}|0{:02o}", names.show(named), flags & 0o777),
        })
    }),
);
const COMMAND: Type =
    named![IPC_RMID = 0 IPC_SET = 1 IPC_STAT = 2 IPC_INFO = 3, 0xff | IPC_64 = 0x100];
const FLAGS: Type = named![| IPC_NOWAIT = 0o4000];
const OPERATIONS: Type = List(
    &record![6; sem_num @ 0: USHORT, sem_op @ 2: Number(Short, Style::Signed),
        sem_flg @ 4: Number(Short, Style::Hex)],
    Sibling(2),
);
const MESSAGE: Type = Custom(|decoder, at, arguments| {
    let kind = decoder.show(LONG, decoder.load(LONG, at)?, &[]);
    let text = decoder.show(Data(2), at + LONG.size().on(decoder.abi), arguments);
    Some(Value::Record(vec![("mtype", kind), ("mtext", text)]))
});

const FUTEX: Type = named![FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP
    FUTEX_LOCK_PI FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET
    FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI FUTEX_LOCK_PI2, 0x7f | FUTEX_PRIVATE_FLAG
    FUTEX_CLOCK_REALTIME];

/// The last three arguments of `futex`.
fn futex(arguments: &[u64], timeout: Type) -> [Type; 3] {
    match arguments[1] as u32 & 0x7f {
        FUTEX_WAIT | FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => [timeout, Unused, Unused],
        FUTEX_WAIT_BITSET => [timeout, Unused, BITS],
        FUTEX_WAKE_BITSET => [Unused, Unused, BITS],
        FUTEX_WAIT_REQUEUE_PI => [timeout, PTR, Unused],
        FUTEX_WAKE | FUTEX_UNLOCK_PI | FUTEX_TRYLOCK_PI => [Unused; 3],
        _ => [UINT, PTR, BITS],
    }
}

const OTHER_FUTEX: Type = Choice(|_, arguments| futex(arguments, Unused)[1]);
const FUTEX_BITS: Type = Choice(|_, arguments| futex(arguments, Unused)[2]);

calls! {
    futex(PTR, FUTEX, UINT, Choice(|_, arguments| futex(arguments, TIMESPEC)[0]), OTHER_FUTEX,
        FUTEX_BITS);
    futex_time64(PTR, FUTEX, UINT, Choice(|_, arguments| futex(arguments, TIMESPEC64)[0]),
        OTHER_FUTEX, FUTEX_BITS);
    futex_waitv(PTR, UINT, BITS, TIMESPEC64, INT);
    futex_wake(PTR, HEX, INT, BITS);
    futex_wait(PTR, SIZE, HEX, BITS, TIMESPEC64, INT);
    futex_requeue(PTR, BITS, INT, INT);

    shmget semget(KEY, SIZE, CREATION);
    shmat(INT, PTR, named![| SHM_RDONLY = 0o10000 SHM_RND = 0o20000
        SHM_REMAP = 0o40000 SHM_EXEC = 0o100000]) -> HEX;
    shmdt(PTR);
    shmctl msgctl(INT, COMMAND, PTR);
    semop(INT, OPERATIONS, UINT);
    semtimedop(INT, OPERATIONS, UINT, TIMESPEC);
    semtimedop_time64(INT, OPERATIONS, UINT, TIMESPEC64);
    semctl(INT, INT, COMMAND, HEX);
    msgget(KEY, CREATION);
    msgsnd(INT, MESSAGE, SIZE, FLAGS);
    msgrcv(INT, Out(&MESSAGE), SIZE, LONG, FLAGS);
    ipc(UINT, INT, HEX, HEX, PTR, HEX);

    mq_open(Path, OPEN_FLAGS, Choice(|_, arguments| mode_if_creating(arguments[1])),
        Choice(|_, arguments| if arguments[1] as u32 & O_CREAT == 0 { Unused } else { PTR })) -> FD;
    mq_unlink(Path);
    mq_timedsend(FD, Data(2), SIZE, UINT, TIMESPEC);
    mq_timedsend_time64(FD, Data(2), SIZE, UINT, TIMESPEC64);
    mq_timedreceive(FD, Out(&Data(2)), SIZE, Out(&INT_AT), TIMESPEC);
    mq_timedreceive_time64(FD, Out(&Data(2)), SIZE, Out(&INT_AT), TIMESPEC64);
    mq_notify(FD, PTR);
    mq_getsetattr(FD, PTR, PTR);
}
