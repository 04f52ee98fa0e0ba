//! The set-up that every run shares. Whatever the user's initrd already has is left as it is.

use alloc::format;
use alloc::string::String;
use core::ffi::CStr;

use rustix::fs::{Mode, chmod, symlink};
use rustix::io::{self, Errno};
use rustix::mount::{MountFlags, mount, mount_remount};

use crate::error::{AgentError, Context};
use crate::job::{APPLETS, BUSYBOX, Description, HOST_NAME, MERGED};
use crate::launch::is_on_path;
use crate::{files, path};

/// The RAM that files may not take, so that filling the root gives ENOSPC and not a kernel panic.
const RESERVE: u64 = 16 << 20;

const FOLDERS: [&str; 6] = [
    "/etc",
    "/root",
    "/run",
    "/tmp",
    "/var/tmp",
    "/usr/local/bin",
];

const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/etc/mtab", "/proc/self/mounts"),
];

const FILES: [(&str, &str); 2] = [
    (
        "/etc/passwd",
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n",
    ),
    ("/etc/group", "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"),
];

/// Mounts /dev. This comes first, since the channel to the host is made of devices.
pub fn mount_devices() -> Result<(), AgentError> {
    mount_at("/dev", "devtmpfs", c"").needs("CONFIG_DEVTMPFS", "mount /dev")
}

pub fn mount_system() -> Result<(), AgentError> {
    mount_at("/proc", "proc", c"").needs("CONFIG_PROC_FS", "mount /proc")?;
    mount_at("/sys", "sysfs", c"").needs("CONFIG_SYSFS", "mount /sys")?;
    mount_at("/dev/pts", "devpts", c"gid=5,mode=620,ptmxmode=666")
        .needs("CONFIG_UNIX98_PTYS", "mount /dev/pts")?;
    mount_at("/dev/shm", "tmpfs", c"mode=1777").needs("CONFIG_TMPFS", "mount /dev/shm")
}

pub fn prepare() -> Result<(), AgentError> {
    mount_system()?;
    lay_out().to("lay out the root folder")?;
    link_applets().to("link busybox's applets")?;
    rustix::system::sethostname(HOST_NAME.as_bytes()).to("set the host name")?;
    // A kernel whose root is a ramfs can still run most commands.
    let _ = widen_root();
    Ok(())
}

/// What /etc/hosts holds.
pub fn hosts() -> String {
    format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n")
}

/// Gives the guest another name than the usual one, which programs can also look up.
pub fn rename_host(name: &str) -> io::Result<()> {
    rustix::system::sethostname(name.as_bytes())?;
    files::replace("/etc/hostname", format!("{name}\n").as_bytes())?;
    files::replace(
        "/etc/hosts",
        &[
            format!("127.0.1.1 {name}\n").into_bytes(),
            files::read("/etc/hosts")?,
        ]
        .concat(),
    )
}

fn mount_at(path: &str, kind: &str, options: &CStr) -> io::Result<()> {
    files::create_dir_all(path)?;
    mount(kind, path, kind, MountFlags::NOSUID, options)
}

fn unless_present(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| {
        if error == Errno::EXIST {
            Ok(())
        } else {
            Err(error)
        }
    })
}

fn lay_out() -> io::Result<()> {
    for name in MERGED {
        let merged = path::join("usr", name);
        unless_present(files::create_dir_all(path::join("/", &merged)))?;
        unless_present(symlink(merged, path::join("/", name)))?;
    }
    FOLDERS
        .into_iter()
        .try_for_each(|folder| unless_present(files::create_dir_all(folder)))?;
    for folder in ["/tmp", "/var/tmp"]
        .into_iter()
        .filter(|folder| files::is_dir(*folder))
    {
        chmod(folder, Mode::from(0o1777))?;
    }
    // These may come private, and would keep another user from the copies beneath them.
    for folder in ["/", "/root"]
        .into_iter()
        .filter(|folder| files::is_dir(*folder))
    {
        chmod(folder, Mode::from(0o755))?;
    }
    make_links()?;
    let hosts = hosts();
    let mut texts = FILES.into_iter().chain([("/etc/hosts", hosts.as_str())]);
    texts.try_for_each(|(path, text)| {
        unless_present(
            files::create_new(path, 0o644).and_then(|file| files::write_all(file, text.as_bytes())),
        )
    })
}

pub fn make_links() -> io::Result<()> {
    LINKS
        .into_iter()
        .try_for_each(|(link, target)| unless_present(symlink(target, link)))
}

fn link_applets() -> io::Result<()> {
    files::create_dir("/reprise/bin")?;
    let defaults = Description::default();
    for name in String::from_utf8_lossy(&files::read(APPLETS)?).lines() {
        // These serve a root disk, from which /reprise is seen at another path.
        unless_present(symlink("../busybox", path::join("/reprise/bin", name)))?;
        // An applet must not hide the initrd's own program, but scripts name a few by their paths.
        if matches!(name, "sh" | "true" | "env")
            || !is_on_path(defaults.search_path(), name.as_ref())
        {
            for folder in ["/bin", "/usr/bin"] {
                unless_present(symlink(BUSYBOX, path::join(folder, name)))?;
            }
        }
    }
    Ok(())
}

/// The root is a tmpfs, which by default stops at half of RAM.
fn widen_root() -> io::Result<()> {
    let memory = rustix::system::sysinfo();
    let spare = memory.freeram - RESERVE.min(memory.freeram / 2);
    let options = format!(
        "size={}",
        (memory.sharedram + spare) * u64::from(memory.mem_unit)
    );
    mount_remount("/", MountFlags::empty(), options)
}
