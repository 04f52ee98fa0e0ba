//! Assembling a block in two parts. What seldom runs is kept far from the rest, since the speed of
//! large programs is that at which the host can fetch their translations.

use dynasmrt::{AssemblyOffset, DynasmApi};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Hot,
    Cold,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label(usize);

/// A target for `dynasm!`. Its labels are dynamic ones, and jumps to them take four bytes.
pub(super) struct Code {
    pub section: Section,
    /// For each section: its bytes, and their offset in the buffer.
    bytes: [Vec<u8>; 2],
    starts: [u32; 2],
    labels: Vec<Option<u32>>,
    /// Where each jump ends.
    jumps: Vec<(Section, usize, Label)>,
}

impl Code {
    pub fn new(starts: [u32; 2]) -> Self {
        let bytes = [(); 2].map(|()| Vec::with_capacity(1024));
        Self {
            section: Section::Hot,
            bytes,
            starts,
            labels: Vec::new(),
            jumps: Vec::new(),
        }
    }

    /// The offset in the buffer of what comes next.
    pub fn here(&self) -> u32 {
        self.starts[self.section as usize] + self.offset().0 as u32
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn label_at(&mut self, offset: u32) -> Label {
        self.labels.push(Some(offset));
        Label(self.labels.len() - 1)
    }

    pub fn dynamic_label(&mut self, label: Label) {
        self.place(label, self.here());
    }

    pub fn place(&mut self, label: Label, offset: u32) {
        self.labels[label.0] = Some(offset);
    }

    pub fn dynamic_reloc(
        &mut self,
        label: Label,
        target_offset: isize,
        field_offset: u8,
        _: u8,
        _: u8,
    ) {
        debug_assert_eq!((target_offset, field_offset), (0, 4));
        self.jumps.push((self.section, self.offset().0, label));
    }

    pub fn finish(mut self) -> [Vec<u8>; 2] {
        for (section, end, label) in self.jumps {
            let target = self.labels[label.0].expect("the labels are all defined");
            let distance = target.wrapping_sub(self.starts[section as usize] + end as u32);
            self.bytes[section as usize][end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        self.bytes
    }
}

impl Extend<u8> for Code {
    fn extend<T: IntoIterator<Item = u8>>(&mut self, bytes: T) {
        self.bytes[self.section as usize].extend(bytes);
    }
}

impl<'a> Extend<&'a u8> for Code {
    fn extend<T: IntoIterator<Item = &'a u8>>(&mut self, bytes: T) {
        self.bytes[self.section as usize].extend(bytes);
    }
}

impl DynasmApi for Code {
    fn offset(&self) -> AssemblyOffset {
        AssemblyOffset(self.bytes[self.section as usize].len())
    }

    fn push(&mut self, byte: u8) {
        self.bytes[self.section as usize].push(byte);
    }

    fn align(&mut self, alignment: usize, with: u8) {
        while !(self.here() as usize).is_multiple_of(alignment) {
            self.push(with);
        }
    }
}
