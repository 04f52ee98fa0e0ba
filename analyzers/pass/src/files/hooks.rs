//! The functions of the kernel that lie beneath all the ways to read or name a file. Every system
//! call and io_uring come to them.

use crate::structures::{File, Inode, Structure};
use crate::{Fault, Finding, Findings, Guest, Linux, Memory, VirtAddr};

const MAY_READ: u64 = 4;

#[derive(Clone, Copy)]
enum Function {
    /// These are given the `struct file`, and the first also whether it is read or written.
    Access,
    Map,
    /// These are given the old name and the new, each as a folder and a `dentry`.
    Rename,
    Link,
}

const FUNCTIONS: [(&str, Function); 4] = [
    ("security_file_permission", Function::Access),
    ("security_mmap_file", Function::Map),
    ("security_path_rename", Function::Rename),
    ("security_path_link", Function::Link),
];

/// What the running thread is about to do with a file.
pub enum FileUse<'a> {
    Read(File<'a>),
    Map(File<'a>),
    /// It has the first path, and is to get the second as well or instead.
    Name(Inode<'a>, [String; 2]),
}

/// The default has none.
#[derive(Default)]
pub struct FileHooks {
    found: Vec<(VirtAddr, Function)>,
    missing: Vec<&'static str>,
}

impl FileHooks {
    pub fn new(linux: &Linux) -> Self {
        let mut hooks = Self::default();
        for (name, function) in FUNCTIONS {
            match linux.symbol(name) {
                Some(address) => hooks.found.push((address, function)),
                None => hooks.missing.push(name),
            }
        }
        hooks
    }

    /// For a pass that wants only [`FileUse::Name`].
    pub fn of_names(linux: &Linux) -> Self {
        let mut hooks = Self::new(linux);
        hooks
            .found
            .retain(|(_, it)| matches!(it, Function::Rename | Function::Link));
        hooks
    }

    /// Those to subscribe to.
    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.found.iter().map(|&(address, _)| address)
    }

    /// Reports each function that this kernel lacks, with what comes of that.
    pub fn check(&self, loss: &str, at: u64, findings: &mut Findings) {
        for name in &self.missing {
            let message = format!("{loss}: the kernel has no `{name}`");
            findings.report(Finding::unchecked("unknown-kernel", at, message));
        }
    }

    /// Takes any address at which the guest has stopped.
    pub fn observe<'a>(
        &self,
        address: VirtAddr,
        guest: &Guest,
        memory: &'a Memory<'a>,
    ) -> Result<Option<FileUse<'a>>, Fault> {
        let Some(&(_, function)) = self.found.iter().find(|it| it.0 == address) else {
            return Ok(None);
        };
        let argument = |index| VirtAddr(guest.argument(index));
        // Anonymous memory is mapped with no file.
        let file = (guest.argument(0) != 0).then(|| File::at(memory, argument(0)));
        let [old_folder, old, new_folder, new] = match function {
            Function::Access if guest.argument(1) & MAY_READ == 0 => return Ok(None),
            Function::Access => return Ok(file.map(FileUse::Read)),
            Function::Map => return Ok(file.map(FileUse::Map)),
            Function::Rename => [0, 1, 2, 3].map(argument),
            // A link is on the mount that its file is on.
            Function::Link => [1, 0, 1, 2].map(argument),
        };
        let Some(inode) = Inode::named(memory, old)? else {
            return Ok(None);
        };
        let task = memory.current()?;
        let paths = [
            task.path_at(old_folder, Some(old))?,
            task.path_at(new_folder, Some(new))?,
        ];
        Ok(Some(FileUse::Name(inode, paths)))
    }
}
