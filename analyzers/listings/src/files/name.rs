//! A file's path, as it and the folders above it are renamed.

use reprise_pass::structures::{File, Inode, TaskStruct};
use reprise_pass::{Fault, VirtAddr};

pub struct Name {
    pub path: String,
    /// What it was when the file was first written.
    pub first: String,
    mount: Option<Mount>,
}

/// How a path within the file's mount becomes the one that its writer sees. The mount itself may be
/// gone by the time that we ask again.
struct Mount {
    /// The folder at its top.
    top: VirtAddr,
    /// The path of that folder, if it is beneath the writer's root.
    above: String,
    /// The path of the writer's root within the mount, if a chroot has put it there.
    hidden: String,
}

impl Mount {
    fn new(top: VirtAddr, seen: &str, within: &str) -> Option<Self> {
        let (above, hidden) = match seen.strip_suffix(within) {
            Some(above) => (above, ""),
            None => ("", within.strip_suffix(seen)?),
        };
        Some(Self {
            top,
            above: above.into(),
            hidden: hidden.into(),
        })
    }

    fn seen(&self, within: &str) -> String {
        match within.strip_prefix(&self.hidden) {
            Some(rest) if rest.starts_with('/') => format!("{}{rest}", self.above),
            // It has been moved out of the chroot.
            _ => format!("...{within}"),
        }
    }
}

impl Name {
    /// Its contents matter more, so a path that is too deep or corrupt is cut to its last part.
    pub fn new(writer: TaskStruct, file: File) -> Result<Self, Fault> {
        let Ok(path) = writer.path_of(file) else {
            let path = format!(".../{}", file.name()?);
            return Ok(Self {
                first: path.clone(),
                path,
                mount: None,
            });
        };
        let top = file.top()?;
        let within = file.inode()?.path_below(top)?;
        Ok(Self {
            mount: within.and_then(|within| Mount::new(top, &path, &within)),
            first: path.clone(),
            path,
        })
    }

    /// It stays as it was if the kernel no longer knows a name.
    pub fn refresh(&mut self, inode: Inode) -> Result<(), Fault> {
        if let Some(mount) = &self.mount
            && let Some(within) = inode.path_below(mount.top)?
        {
            self.path = mount.seen(&within);
        }
        Ok(())
    }
}
