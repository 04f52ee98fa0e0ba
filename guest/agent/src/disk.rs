//! Making the disk the root, and giving it what a container runtime would.

use rustix::fs::{Mode, chmod, readlink};
use rustix::io;
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{chdir, chroot};

use crate::boot;
use crate::error::{AgentError, Cause, Context};
use crate::job::{Address, HOST_NAME};
use crate::{files, network, path};

const DEVICE: &str = "/dev/vda";
/// Where /reprise is seen from the new root. /dev is ours, so the image's tree gains nothing.
const OURS: &str = "/dev/.reprise";
/// Busybox's applets, for a command that the image lacks.
pub const SPARE_PROGRAMS: &[u8] = b"/dev/.reprise/bin";

pub fn enter(address: Address) -> Result<(), AgentError> {
    probe().map_err(|cause| AgentError::Driver {
        device: "disk",
        options: "CONFIG_VIRTIO_BLK",
        cause,
    })?;
    chdir("/reprise").to("find its own folder")?;
    // Left to itself, ext4 would wake up again and again to zero its unused inode tables.
    mount(DEVICE, "/", "ext4", MountFlags::NOATIME, c"noinit_itable")
        .map_err(|cause| AgentError::Mount(cause.into()))?;
    // Plain `/` is still what lies beneath; it takes a step to arrive on top of the mounts there.
    chroot("/..").to("enter the root disk")?;
    boot::mount_devices()?;
    boot::mount_system()?;
    add_system_files(address).to("write to /etc on the root disk")
}

/// The driver reads the disk's size when it finds the disk, which was empty during the boot.
fn probe() -> Result<(), Cause> {
    let link = readlink("/sys/block/vda/device", [])?;
    let device = path::name(link.as_bytes());
    files::write("/sys/bus/virtio/drivers/virtio_blk/unbind", device)?;
    files::write("/sys/bus/virtio/drivers/virtio_blk/bind", device)?;
    // The disk has no seek time, and whatever is read ahead in vain goes into packs.
    Ok(files::write("/sys/block/vda/queue/read_ahead_kb", b"32")?)
}

fn add_system_files(address: Address) -> io::Result<()> {
    ["/etc", OURS]
        .into_iter()
        .try_for_each(files::create_dir_all)?;
    mount_bind(".", OURS)?;
    // It may be a link to a folder that the image's own programs make.
    let _ = files::create_dir_all("/tmp").and_then(|()| chmod("/tmp", Mode::from(0o1777)));
    files::replace("/etc/hosts", boot::hosts().as_bytes())?;
    files::replace("/etc/hostname", &[HOST_NAME.as_bytes(), b"\n"].concat())?;
    network::name_resolver(address)?;
    boot::make_links()
}
