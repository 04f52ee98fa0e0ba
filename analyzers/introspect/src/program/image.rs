//! Programs and libraries, as one process has loaded them.

use std::ops::Range;
use std::rc::Rc;

use crate::structures::Mm;
use crate::{Program, Result};

/// A program or a library in a process's memory.
#[derive(Clone)]
pub struct Image {
    /// The last part of its path. It is the guest's text, and may hold anything.
    pub name: String,
    pub program: Rc<Program>,
    /// What was added to the addresses that it was linked at.
    pub bias: u64,
}

impl Image {
    /// The address of its ELF header.
    pub fn start(&self) -> u64 {
        self.program.base().wrapping_add(self.bias)
    }

    /// The name and the addresses of the variable that holds this byte.
    pub fn variable_at(&self, address: u64) -> Option<(String, Range<u64>)> {
        let (name, linked) = self.program.variable_at(address.wrapping_sub(self.bias))?;
        let start = linked.start.wrapping_add(self.bias);
        Some((name, start..start.checked_add(linked.end - linked.start)?))
    }
}

impl Mm<'_> {
    /// The files whose code is mapped, in the order of their addresses. One that cannot be read as
    /// ELF is left out.
    pub fn images(self) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        for mapping in self.mappings()? {
            if mapping.permissions()?.execute
                && let Some(file) = mapping.file()?
                && let Ok(program) = self.memory.program(mapping)
                && let Some((code, linked)) = program.code.clone()
            {
                let start = mapping.start()?.0;
                let into = code.start.wrapping_sub(mapping.offset()?);
                if into < mapping.end()?.0.saturating_sub(start) {
                    images.push(Image {
                        name: file.name()?,
                        program,
                        bias: (start + into).wrapping_sub(linked),
                    });
                }
            }
        }
        Ok(images)
    }
}
