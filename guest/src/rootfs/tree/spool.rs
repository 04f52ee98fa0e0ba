//! Files' contents, end to end in one scratch file. Blocks of zeros are left out, and become holes.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use reprise_store::Store;

use crate::rootfs::{BLOCK, Problem, is_zero};

pub struct Spool {
    store: Store,
    file: BufWriter<File>,
    length: u64,
}

pub struct Contents {
    /// Where in the spool the first run is. The others follow it.
    start: u64,
    pub size: u64,
    /// The parts that are not holes, in order. Each is whole blocks, but for the file's end.
    pub runs: Vec<Range<u64>>,
}

impl Spool {
    pub fn new(store: &Store) -> Result<Self, Problem> {
        Ok(Self {
            store: store.clone(),
            file: BufWriter::with_capacity(1 << 18, store.scratch()?),
            length: 0,
        })
    }

    /// Adds a file of `size` bytes, of which `source` has these parts. They are in order and apart.
    pub fn add(
        &mut self,
        source: &mut dyn Read,
        parts: &[Range<u64>],
        size: u64,
    ) -> Result<Contents, Problem> {
        let mut contents = Contents {
            start: self.length,
            size,
            runs: Vec::new(),
        };
        let mut block = [0; BLOCK as usize];
        let mut base = 0;
        for &Range { start: mut at, end } in parts {
            while at < end {
                if at >= base + BLOCK {
                    self.add_block(&mut contents, base, &block)?;
                    block = [0; BLOCK as usize];
                    base = at - at % BLOCK;
                }
                let next = end.min(base + BLOCK);
                source.read_exact(&mut block[(at - base) as usize..(next - base) as usize])?;
                at = next;
            }
        }
        self.add_block(&mut contents, base, &block)?;
        contents.runs.shrink_to_fit();
        Ok(contents)
    }

    fn add_block(
        &mut self,
        contents: &mut Contents,
        base: u64,
        block: &[u8],
    ) -> Result<(), Problem> {
        if is_zero(block) {
            return Ok(());
        }
        let end = contents.size.min(base + BLOCK);
        self.file
            .write_all(&block[..(end - base) as usize])
            .map_err(|cause| self.store.unwritable(cause))?;
        self.length += end - base;
        match contents.runs.last_mut() {
            Some(run) if run.end == base => run.end = end,
            _ => contents.runs.push(base..end),
        }
        Ok(())
    }

    /// Makes all that was added readable.
    pub fn flush(&mut self) -> Result<(), Problem> {
        Ok(self
            .file
            .flush()
            .map_err(|cause| self.store.unwritable(cause))?)
    }

    pub fn read<'a>(&'a self, contents: &'a Contents) -> Reader<'a> {
        let Contents {
            start,
            size,
            ref runs,
        } = *contents;
        Reader {
            file: self.file.get_ref(),
            offset: start,
            runs,
            at: 0,
            size,
            holes: true,
        }
    }

    /// Like [`read`](Self::read), but passes over the holes.
    pub fn read_runs<'a>(&'a self, contents: &'a Contents) -> Reader<'a> {
        Reader {
            holes: false,
            ..self.read(contents)
        }
    }
}

pub struct Reader<'a> {
    file: &'a File,
    offset: u64,
    runs: &'a [Range<u64>],
    at: u64,
    size: u64,
    holes: bool,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let run = self.runs.first().cloned().unwrap_or(self.size..self.size);
        if !self.holes {
            self.at = self.at.max(run.start);
        }
        let in_hole = self.at < run.start;
        let length = (if in_hole { run.start } else { run.end } - self.at).min(buffer.len() as u64);
        let buffer = &mut buffer[..length as usize];
        if in_hole {
            buffer.fill(0);
        } else {
            self.file.read_exact_at(buffer, self.offset)?;
            self.offset += length;
        }
        self.at += length;
        if self.at == run.end {
            self.runs.split_off_first();
        }
        Ok(buffer.len())
    }
}
