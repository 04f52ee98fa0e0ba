//! Calls that name a file, and their kin that take a descriptor instead.

use super::prelude::*;
use super::time::{TIMESPEC, TIMESPEC64, TIMEVAL};

pub const DIR: Type = Custom(|decoder, raw, _| {
    Some(if raw as i32 == AT_FDCWD {
        Value::word("AT_FDCWD")
    } else {
        decoder.show(FD, raw, &[])
    })
});
pub const OPEN_FLAGS: Type = named![O_RDONLY O_WRONLY O_RDWR, O_ACCMODE | O_CREAT O_EXCL O_NOCTTY
    O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_DIRECT O_LARGEFILE O_NOFOLLOW O_NOATIME O_CLOEXEC
    O_PATH O_TMPFILE O_DIRECTORY FASYNC];
pub const AT: Type = named![| AT_SYMLINK_NOFOLLOW AT_REMOVEDIR AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT
    AT_EMPTY_PATH AT_STATX_FORCE_SYNC AT_STATX_DONT_SYNC AT_RECURSIVE];
const ACCESS: Type = named![| F_OK R_OK W_OK X_OK];
const XATTR: Type = named![| XATTR_CREATE XATTR_REPLACE];
const MOUNT: Type = named![| MS_RDONLY MS_NOSUID MS_NODEV MS_NOEXEC MS_SYNCHRONOUS MS_REMOUNT
    MS_MANDLOCK MS_DIRSYNC MS_NOSYMFOLLOW MS_NOATIME MS_NODIRATIME MS_BIND MS_MOVE MS_REC MS_SILENT
    MS_UNBINDABLE MS_PRIVATE MS_SLAVE MS_SHARED MS_RELATIME MS_STRICTATIME MS_LAZYTIME];
const STATX_MASK: Type = named![| STATX_BASIC_STATS STATX_TYPE STATX_MODE STATX_NLINK STATX_UID
    STATX_GID STATX_ATIME STATX_MTIME STATX_CTIME STATX_INO STATX_SIZE STATX_BLOCKS STATX_BTIME
    STATX_MNT_ID];
const WATCHED: Type = named![| IN_ACCESS IN_MODIFY IN_ATTRIB IN_CLOSE_WRITE IN_CLOSE_NOWRITE IN_OPEN
    IN_MOVED_FROM IN_MOVED_TO IN_CREATE IN_DELETE IN_DELETE_SELF IN_MOVE_SELF IN_ONLYDIR
    IN_DONT_FOLLOW IN_EXCL_UNLINK IN_MASK_CREATE IN_MASK_ADD IN_ONESHOT];

const FILE_MODE: Type = Number(Short, With(file_mode));
const STAT: Type = record![144/64; st_mode @ 24/8: FILE_MODE, st_size @ 48/20: LONG];
const STAT64: Type = record![96; st_mode @ 16: FILE_MODE, st_size @ 44: I64];
const STATX: Type =
    record![256; stx_mask @ 0: STATX_MASK, stx_mode @ 28: FILE_MODE, stx_size @ 40: I64];
const STATFS: Type = record![120/64; f_type @ 0: HEX, f_bsize @ 8/4: LONG, f_blocks @ 16/8: SIZE,
    f_bfree @ 24/12: SIZE];
const STATFS64: Type =
    record![84; f_type @ 0: HEX, f_bsize @ 4: LONG, f_blocks @ 8: I64, f_bfree @ 16: I64];
const OPEN_HOW: Type = record![24; flags @ 0: OPEN_FLAGS, mode @ 8: MODE,
    resolve @ 16: named![| RESOLVE_NO_XDEV RESOLVE_NO_MAGICLINKS RESOLVE_NO_SYMLINKS RESOLVE_BENEATH
        RESOLVE_IN_ROOT RESOLVE_CACHED]];

fn file_mode(mode: u64) -> Value {
    let kinds = names![S_IFREG S_IFDIR S_IFLNK S_IFCHR S_IFBLK S_IFIFO S_IFSOCK,
        S_IFMT | S_ISUID S_ISGID S_ISVTX];
    Value::Word(match mode & !0o777 {
        0 => format!("0{mode:02o}"),
        kind => format!("{}|0{:02o}", kinds.show(kind), mode & 0o777),
    })
}

/// The mode counts only if these flags make a file.
pub fn mode_if_creating(flags: u64) -> Type {
    if flags as u32 & (O_CREAT | __O_TMPFILE) == 0 {
        Unused
    } else {
        MODE
    }
}

calls! {
    open(Path, OPEN_FLAGS, Choice(|_, arguments| mode_if_creating(arguments[1]))) -> FD;
    openat(DIR, Path, OPEN_FLAGS, Choice(|_, arguments| mode_if_creating(arguments[2]))) -> FD;
    openat2(DIR, Path, OPEN_HOW, SIZE) -> FD;
    creat(Path, MODE) -> FD;
    name_to_handle_at(DIR, Path, PTR, Out(&INT_AT), AT);
    open_by_handle_at(DIR, PTR, OPEN_FLAGS) -> FD;
    access(Path, ACCESS);
    faccessat(DIR, Path, ACCESS);
    faccessat2(DIR, Path, ACCESS, named![| AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH]);

    stat lstat(Path, Out(&STAT));
    fstat(FD, Out(&STAT));
    newfstatat(DIR, Path, Out(&STAT), AT);
    stat64 lstat64(Path, Out(&STAT64));
    fstat64(FD, Out(&STAT64));
    fstatat64(DIR, Path, Out(&STAT64), AT);
    oldstat oldlstat(Path, PTR);
    oldfstat(FD, PTR);
    statx(DIR, Path, AT, STATX_MASK, Out(&STATX));
    statfs(Path, Out(&STATFS));
    fstatfs(FD, Out(&STATFS));
    statfs64(Path, SIZE, Out(&STATFS64));
    fstatfs64(FD, SIZE, Out(&STATFS64));
    readlink(Path, Out(&Data(2)), SIZE);
    readlinkat(DIR, Path, Out(&Data(3)), SIZE);

    getcwd(Out(&Path), SIZE);
    chdir chroot rmdir unlink uselib acct swapoff umount(Path);
    fchdir(FD);
    mkdir chmod(Path, MODE);
    mkdirat fchmodat(DIR, Path, MODE);
    fchmodat2(DIR, Path, MODE, AT);
    fchmod(FD, MODE);
    umask(MODE) -> MODE;
    mknod(Path, FILE_MODE, BITS);
    mknodat(DIR, Path, FILE_MODE, BITS);
    unlinkat(DIR, Path, AT);
    rename link symlink pivot_root(Path, Path);
    renameat(DIR, Path, DIR, Path);
    renameat2(DIR, Path, DIR, Path, named![| RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT]);
    linkat(DIR, Path, DIR, Path, AT);
    symlinkat(Path, DIR, Path);
    chown lchown chown32 lchown32(Path, INT, INT);
    fchown fchown32(FD, INT, INT);
    fchownat(DIR, Path, INT, INT, AT);
    truncate(Path, LONG);
    truncate64(Path, I64);
    ftruncate(FD, LONG);
    ftruncate64(FD, I64);
    utime(Path, record![16/8; actime @ 0: LONG, modtime @ 8/4: LONG]);
    utimes(Path, List(&TIMEVAL, Fixed(2)));
    futimesat(DIR, Path, List(&TIMEVAL, Fixed(2)));
    utimensat(DIR, Path, List(&TIMESPEC, Fixed(2)), AT);
    utimensat_time64(DIR, Path, List(&TIMESPEC64, Fixed(2)), AT);

    setxattr lsetxattr(Path, Path, Data(3), SIZE, XATTR);
    fsetxattr(FD, Path, Data(3), SIZE, XATTR);
    getxattr lgetxattr(Path, Path, Out(&Data(3)), SIZE);
    fgetxattr(FD, Path, Out(&Data(3)), SIZE);
    listxattr llistxattr(Path, Out(&Data(2)), SIZE);
    flistxattr(FD, Out(&Data(2)), SIZE);
    removexattr lremovexattr(Path, Path);
    fremovexattr(FD, Path);
    setxattrat getxattrat(DIR, Path, AT, Path, PTR, SIZE);
    listxattrat(DIR, Path, AT, Out(&Data(4)), SIZE);
    removexattrat(DIR, Path, AT, Path);
    file_getattr file_setattr(DIR, Path, PTR, SIZE, AT);
    inotify_add_watch(FD, Path, WATCHED);
    fanotify_mark(FD, BITS, Number(Wide, Style::Hex), DIR, Path);

    mount(Path, Path, Text, MOUNT, Text);
    umount2(Path, named![| MNT_FORCE MNT_DETACH MNT_EXPIRE UMOUNT_NOFOLLOW]);
    open_tree fspick(DIR, Path, BITS) -> FD;
    open_tree_attr(DIR, Path, BITS, PTR, SIZE) -> FD;
    move_mount(DIR, Path, DIR, Path, BITS);
    mount_setattr(DIR, Path, AT, PTR, SIZE);
    fsopen(Text, BITS) -> FD;
    fsconfig(FD, UINT, Text, PTR, INT);
    fsmount(FD, BITS, BITS) -> FD;
    statmount listmount(PTR, PTR, SIZE, BITS);
    swapon(Path, BITS);
    quotactl(BITS, Path, INT, PTR);
    quotactl_fd(FD, BITS, INT, PTR);
}
