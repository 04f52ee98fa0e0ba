//! Making, copying and controlling descriptors.

use linux_raw_sys::ioctl::*;

use super::files::OPEN_FLAGS;
use super::prelude::*;
use super::sockets::INTERFACE;

const FLAGS: Type = named![| O_NONBLOCK O_DIRECT O_CLOEXEC];
pub const PAIR: Type = List(&FD, Fixed(2));
const WHENCE: Type = named![SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE];
const ADVICE: Type = named![POSIX_FADV_NORMAL POSIX_FADV_RANDOM POSIX_FADV_SEQUENTIAL
    POSIX_FADV_WILLNEED POSIX_FADV_DONTNEED POSIX_FADV_NOREUSE];

const COMMAND: Type = named![F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW
    F_SETOWN F_GETOWN F_SETSIG F_GETSIG F_GETLK64 = 12 F_SETLK64 = 13 F_SETLKW64 = 14 F_SETOWN_EX
    F_GETOWN_EX F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_SETLEASE F_GETLEASE F_NOTIFY F_DUPFD_CLOEXEC
    F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS];
const LOCK_TYPE: Type = Number(Short, Named(names![F_RDLCK F_WRLCK F_UNLCK]));
const LOCK_WHENCE: Type = Number(Short, Named(names![SEEK_SET SEEK_CUR SEEK_END]));
const LOCK: Type = record![32/16; l_type @ 0: LOCK_TYPE, l_whence @ 2: LOCK_WHENCE,
    l_start @ 8/4: LONG, l_len @ 16/8: LONG];
const LOCK64: Type = record![32/24; l_type @ 0: LOCK_TYPE, l_whence @ 2: LOCK_WHENCE,
    l_start @ 8/4: I64, l_len @ 16/12: I64];

fn fcntl_argument(_: &Decoder, arguments: &[u64]) -> Type {
    match arguments[1] as u32 {
        F_GETFD | F_GETFL | F_GETOWN | F_GETSIG | F_GETLEASE | F_GETPIPE_SZ | F_GET_SEALS => Unused,
        F_DUPFD | F_DUPFD_CLOEXEC | F_SETOWN | F_SETPIPE_SZ => INT,
        F_SETFD => named![| FD_CLOEXEC],
        F_SETFL => OPEN_FLAGS,
        F_SETLK | F_SETLKW => LOCK,
        F_GETLK => InOut(&LOCK),
        13 | 14 | F_OFD_SETLK | F_OFD_SETLKW => LOCK64,
        12 | F_OFD_GETLK => InOut(&LOCK64),
        _ => HEX,
    }
}

const REQUEST: Type = named![TCGETS TCSETS TCSETSW TCSETSF TCGETS2 TCSETS2 TCFLSH TCSBRK TIOCSCTTY
    TIOCNOTTY TIOCGPGRP TIOCSPGRP TIOCGSID TIOCSTI TIOCGWINSZ TIOCSWINSZ TIOCGPTN TIOCSPTLCK
    TIOCGPTPEER TIOCOUTQ FIONREAD FIONBIO FIOASYNC FIOCLEX FIONCLEX FICLONE BLKGETSIZE64 BLKSSZGET
    RNDADDENTROPY RNDRESEEDCRNG SIOCADDRT SIOCDELRT SIOCGIFNAME SIOCGIFCONF SIOCGIFFLAGS
    SIOCSIFFLAGS SIOCGIFADDR SIOCSIFADDR SIOCGIFNETMASK SIOCSIFNETMASK SIOCGIFMTU SIOCSIFMTU
    SIOCGIFHWADDR SIOCGIFINDEX SIOCGIFTXQLEN];
const WINDOW: Type = record![8; ws_row @ 0: USHORT, ws_col @ 2: USHORT];
const TERMINAL: Type = record![36; c_iflag @ 0: BITS, c_oflag @ 4: BITS, c_cflag @ 8: BITS,
    c_lflag @ 12: named![| ISIG ICANON ECHO ECHOE ECHOK ECHONL NOFLSH TOSTOP ECHOCTL ECHOKE
    IEXTEN]];

fn ioctl_argument(_: &Decoder, arguments: &[u64]) -> Type {
    match arguments[1] as u32 {
        FIOCLEX | FIONCLEX | TIOCNOTTY | RNDRESEEDCRNG => Unused,
        TCGETS | TCGETS2 => Out(&TERMINAL),
        TCSETS | TCSETSW | TCSETSF | TCSETS2 => TERMINAL,
        TIOCGWINSZ => Out(&WINDOW),
        TIOCSWINSZ => WINDOW,
        FIONREAD | TIOCOUTQ | TIOCGPGRP | TIOCGSID | TIOCGPTN | BLKSSZGET => Out(&INT_AT),
        FIONBIO | FIOASYNC | TIOCSPGRP | TIOCSPTLCK => INT_AT,
        FICLONE => FD,
        SIOCGIFFLAGS..=SIOCGIFINDEX => INTERFACE,
        _ => HEX,
    }
}

/// The names in a buffer of directory entries, each of which has its length and name at these
/// offsets.
fn entries(decoder: &Decoder, start: u64, length_at: u64, name_at: u64) -> Option<Value> {
    let mut entry = start;
    let end = start.checked_add(decoder.result? as u64)?;
    decoder.items(std::iter::from_fn(|| {
        (entry < end).then(|| {
            let length = decoder.load(USHORT, entry.wrapping_add(length_at))?;
            let name = decoder.string(entry.wrapping_add(name_at), NAME_MAX as usize);
            entry = entry.saturating_add(length);
            name
        })
    }))
}

calls! {
    close fsync fdatasync syncfs(FD);
    close_range(UINT, UINT, named![| CLOSE_RANGE_UNSHARE = 2 CLOSE_RANGE_CLOEXEC = 4]);
    dup(FD) -> FD;
    dup2(FD, FD) -> FD;
    dup3(FD, FD, FLAGS) -> FD;
    pipe(Out(&PAIR));
    pipe2(Out(&PAIR), FLAGS);
    fcntl fcntl64(FD, COMMAND, Choice(fcntl_argument));
    ioctl(FD, REQUEST, Choice(ioctl_argument));
    flock(FD, named![| LOCK_SH LOCK_EX LOCK_NB LOCK_UN]);
    lseek(FD, LONG, WHENCE);
    _llseek(FD, Custom(|_, high, arguments| Some(Value::Number(((high << 32 | arguments[2]) as
        i64).into()))),
        Unused, Out(&List(&I64, ONE)), WHENCE);
    getdents(FD, Out(&Custom(|decoder, start, _| {
        let length_at = Bytes(16, 8).on(decoder.abi);
        entries(decoder, start, length_at, length_at + 2)
    })), UINT);
    getdents64(FD, Out(&Custom(|decoder, start, _| entries(decoder, start, 16, 19))), UINT);
    readdir(FD, PTR, UINT);
    fadvise64(FD, I64, SIZE, ADVICE);
    fadvise64_64(FD, I64, I64, ADVICE);
    readahead(FD, I64, SIZE);
    fallocate(FD, named![| FALLOC_FL_KEEP_SIZE FALLOC_FL_PUNCH_HOLE FALLOC_FL_ZERO_RANGE], I64,
        I64);
    sync_file_range(FD, I64, I64, BITS);
    cachestat(FD, PTR, PTR, BITS);

    eventfd(UINT) -> FD;
    eventfd2(UINT, named![| EFD_SEMAPHORE EFD_CLOEXEC EFD_NONBLOCK]) -> FD;
    memfd_create(Path, named![| MFD_CLOEXEC MFD_ALLOW_SEALING MFD_HUGETLB MFD_NOEXEC_SEAL
        MFD_EXEC]) -> FD;
    memfd_secret userfaultfd(FLAGS) -> FD;
    inotify_init() -> FD;
    inotify_init1(named![| IN_NONBLOCK IN_CLOEXEC]) -> FD;
    inotify_rm_watch(FD, INT);
    fanotify_init(BITS, OPEN_FLAGS) -> FD;
}
