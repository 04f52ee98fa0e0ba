//! The set-up that every run shares. Whatever the user's initrd already has is left as it is.

use alloc::format;
use alloc::string::String;
use core::array;
use core::ffi::CStr;

use linux_raw_sys::ioctl::SIOCSIFFLAGS;
use linux_raw_sys::net::{ifreq, net_device_flags};
use rustix::fd::AsRawFd;
use rustix::fs::{Mode, chmod, symlink};
use rustix::io::{self, Errno};
use rustix::mount::{MountFlags, mount, mount_remount};
use rustix::net::{AddressFamily, SocketType, socket};
use syscalls::{Sysno, syscall};

use crate::error::{AgentError, Attempt, check};
use crate::job::{APPLETS, BUSYBOX, Description, MERGED};
use crate::launch::is_on;
use crate::{files, path};

const HOST_NAME: &str = "reprise";

/// The RAM that files may not take, so that filling the root gives ENOSPC and not a kernel panic.
const RESERVE: u64 = 16 << 20;

const FOLDERS: [&str; 6] = ["/etc", "/root", "/run", "/tmp", "/var/tmp", "/usr/local/bin"];

const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/etc/mtab", "/proc/self/mounts"),
];

const FILES: [(&str, &str); 3] = [
    ("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n"),
    ("/etc/group", "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"),
    ("/etc/hosts", "127.0.0.1 localhost reprise\n::1 localhost\n"),
];

/// Comes first, since the channel to the host is made of devices.
pub fn mount_devices() -> Result<(), AgentError> {
    mount_at("/dev", "devtmpfs", c"").needs("CONFIG_DEVTMPFS", "mount /dev")
}

pub fn prepare() -> Result<(), AgentError> {
    mount_at("/proc", "proc", c"").needs("CONFIG_PROC_FS", "mount /proc")?;
    mount_at("/sys", "sysfs", c"").needs("CONFIG_SYSFS", "mount /sys")?;
    mount_at("/dev/pts", "devpts", c"gid=5,mode=620,ptmxmode=666")
        .needs("CONFIG_UNIX98_PTYS", "mount /dev/pts")?;
    mount_at("/dev/shm", "tmpfs", c"mode=1777").needs("CONFIG_TMPFS", "mount /dev/shm")?;
    lay_out().to("lay out the root folder")?;
    link_applets().to("link busybox's applets")?;
    rustix::system::sethostname(HOST_NAME.as_bytes()).to("set the host name")?;
    // A kernel without networking, or whose root is a ramfs, can still run most commands.
    let _ = raise_loopback();
    let _ = widen_root();
    Ok(())
}

fn mount_at(path: &str, kind: &str, options: &CStr) -> io::Result<()> {
    files::create_dir_all(path)?;
    mount(kind, path, kind, MountFlags::NOSUID, options)
}

fn unless_present(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
}

fn lay_out() -> io::Result<()> {
    for name in MERGED {
        let merged = path::join("usr", name);
        unless_present(files::create_dir_all(path::join("/", &merged)))?;
        unless_present(symlink(merged, path::join("/", name)))?;
    }
    FOLDERS.into_iter().try_for_each(|folder| unless_present(files::create_dir_all(folder)))?;
    for folder in ["/tmp", "/var/tmp"].into_iter().filter(|folder| files::is_dir(*folder)) {
        chmod(folder, Mode::from(0o1777))?;
    }
    // These may come private, and would keep another user from the copies beneath them.
    for folder in ["/", "/root"].into_iter().filter(|folder| files::is_dir(*folder)) {
        chmod(folder, Mode::from(0o755))?;
    }
    LINKS.into_iter().try_for_each(|(link, target)| unless_present(symlink(target, link)))?;
    FILES.into_iter().try_for_each(|(path, text)| {
        unless_present(files::create_new(path).and_then(|file| files::write_all(file, text.as_bytes())))
    })
}

fn link_applets() -> io::Result<()> {
    let defaults = Description::default();
    for name in String::from_utf8_lossy(&files::read(APPLETS)?).lines() {
        // An applet must not hide the initrd's own program, but scripts name a few by their paths.
        if matches!(name, "sh" | "true" | "env") || !is_on(defaults.search_path(), name.as_ref()) {
            for folder in ["/bin", "/usr/bin"] {
                unless_present(symlink(BUSYBOX, path::join(folder, name)))?;
            }
        }
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let flags = [net_device_flags::IFF_UP, net_device_flags::IFF_LOOPBACK, net_device_flags::IFF_RUNNING];
    // SAFETY: an `ifreq` is plain data, for which zeros are valid.
    let mut request: ifreq = unsafe { core::mem::zeroed() };
    request.ifr_ifrn.ifrn_name = array::from_fn(|at| b"lo".get(at).map_or(0, |&byte| byte as _));
    request.ifr_ifru.ifru_flags = flags.into_iter().map(|flag| flag as i16).sum();
    // SAFETY: the request reads one `ifreq`.
    check(unsafe { syscall!(Sysno::ioctl, socket.as_raw_fd(), SIOCSIFFLAGS, &raw const request) }).map(drop)
}

/// The root is a tmpfs, which by default stops at half of RAM.
fn widen_root() -> io::Result<()> {
    let memory = rustix::system::sysinfo();
    let spare = memory.freeram - RESERVE.min(memory.freeram / 2);
    let options = format!("size={}", (memory.sharedram + spare) * u64::from(memory.mem_unit));
    mount_remount("/", MountFlags::empty(), options)
}
