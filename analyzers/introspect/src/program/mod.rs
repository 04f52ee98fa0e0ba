//! The symbols of programs and libraries, read from the guest's own files.

mod elf;
mod image;
mod source;

use std::rc::Rc;

pub use elf::Program;
pub use image::Image;
use reprise_base::limit;
use reprise_pc::VirtAddr;
use rustc_hash::FxHashMap;
use source::{Fill, Source};

use crate::version::Version;
use crate::{Fault, Result};

// These bound both the memory and the time that symbols take.
limit!(
    static FILE_SYMBOLS = "file-symbols",
    128 << 20,
    "bytes of one program's headers and symbol tables",
    "that program's code has no symbols",
);
limit!(
    static TRACE_SYMBOLS = "trace-symbols",
    512 << 20,
    "bytes of all programs' headers and symbol tables",
    "the code of later programs has no symbols",
);

/// What even an empty file counts as.
const MIN_FOR_FILE: u64 = 1 << 10;

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Key {
    File(Version),
    Vdso(VirtAddr),
}

/// Every file that has been read, or could not be.
#[derive(Default)]
pub(crate) struct Programs {
    known: FxHashMap<Key, Result<Rc<Program>>>,
    spent: u64,
    /// As [`HostedAbi::magic`](crate::HostedAbi::magic).
    pub other_magic: Option<[u8; 4]>,
}

impl Programs {
    pub fn get(&mut self, key: Key, size: u64, fill: Fill) -> Result<Rc<Program>> {
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        TRACE_SYMBOLS.check(self.spent + MIN_FOR_FILE)?;
        let source = Source::new(size, fill, self.other_magic);
        let program = Program::parse(&source).map(Rc::new);
        self.spent += source.spent().max(MIN_FOR_FILE);
        let program = source.fault().map_or(program.ok_or(Fault::NotElf), Err);
        self.known.insert(key, program.clone());
        program
    }
}
