//! A file's path, as it and the folders above it are renamed.

use reprise_pass::structures::{File, Inode, TaskStruct};
use reprise_pass::{Fault, VirtAddr};

pub struct Name {
    pub path: String,
    /// What it was when the file was first written.
    pub first: String,
    /// The folder at the top of its mount, and how much of the path leads there. The mount itself
    /// may be gone by the time that we ask again.
    top: Option<(VirtAddr, usize)>,
}

impl Name {
    /// Its contents matter more, so a path that is too deep or corrupt is cut to its last part.
    pub fn new(writer: TaskStruct, file: File) -> Result<Self, Fault> {
        let Ok(path) = writer.path_of(file) else {
            let path = format!(".../{}", file.name()?);
            return Ok(Self {
                first: path.clone(),
                path,
                top: None,
            });
        };
        let top = file.top()?;
        let above = file
            .inode()?
            .path_below(top)?
            .and_then(|below| Some(path.strip_suffix(&below)?.len()));
        Ok(Self {
            first: path.clone(),
            path,
            top: above.map(|above| (top, above)),
        })
    }

    /// It stays as it was if the kernel no longer knows a name.
    pub fn refresh(&mut self, inode: Inode) -> Result<(), Fault> {
        if let Some((top, above)) = self.top
            && let Some(below) = inode.path_below(top)?
        {
            self.path.replace_range(above.., &below);
        }
        Ok(())
    }
}
