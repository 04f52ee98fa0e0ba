//! Whether an access broke a real bound.

use std::ops::Range;

use reprise_pass::SeekError;

use super::bounds::Bounds;
use super::calls;
use super::history::{Access, History};
use super::space::Space;
use super::sum::Origin;
use crate::explain::details::{Bound, BoundKind, Flaw};

/// A pointer this near an object's end may be meant for the next one. Compilers make `a[i - 1]`
/// from a pointer just before `a`, and an allocator points at the header between two blocks.
const MARGIN: u64 = 16;
/// The size of a chunk of glibc's is in the word before its block.
const SIZE_FIELD: u64 = 8;
/// A fault after this many adjacent bytes is the end of a sweep.
const SWEEP: u64 = 256;

/// An access that is out of bounds.
pub struct Breach {
    pub flaw: Flaw,
    pub access: Access,
    pub bound: Bound,
    /// The bytes of the whole operation.
    pub extent: Range<u64>,
    /// For a wild access, the position at which its address was computed.
    pub aimed_at: Option<u64>,
    /// Whether it is evidence only if input made its address or its length.
    pub needs_input: bool,
}

/// An access that a flag or a bad pointer passed through.
pub struct Suspect {
    pub access: Access,
    pub origin: Origin,
    /// Whether the byte that it moved is the flag's.
    pub has_flag: bool,
}

impl Suspect {
    /// Judges it by the object that its pointer was made from.
    pub fn breach(
        &self,
        history: &mut History,
        space: &Space,
        bounds: &mut Bounds,
    ) -> Result<Option<Breach>, SeekError> {
        let address = self.access.address;
        let Some(base) = self.origin.base.filter(|&base| base != address) else {
            return Ok(None);
        };
        let extent = calls::extent(history, self.access)?;
        let is_sweep = base < address && extent.start < address;
        if !is_sweep && self.origin.stride.is_none() {
            return Ok(None);
        }
        let Some(bound) = bounds.of(history, self.access.index, base)? else {
            return Ok(None);
        };
        let swept = extent.start.max(base)..extent.end;
        let breach = if (bound.start..bound.end).contains(&address) {
            // The flag may share an object with the buffer. A length that runs out of both is wrong.
            let reads_flag = self.has_flag && !self.access.write;
            (reads_flag && is_sweep && extent.end > bound.end)
                .then(|| self.sweep(bound, swept, true))
        } else if self.is_by_allocator(&bound) {
            None
        } else if address >= bound.end && extent.start < bound.end {
            // A linker may make a table of many small variables, which a program then runs through.
            let may_be_table =
                bound.kind == BoundKind::Symbol && !self.has_flag && !self.access.write;
            is_meant_for(base, &bound).then(|| self.sweep(bound, swept, may_be_table))
        } else {
            self.is_index_into(base, &bound, space)
                .then(|| self.wild(bound))
        };
        Ok(breach)
    }

    /// Judges one that has faulted, by the end of a mapping.
    pub fn breach_of_mapping(
        &self,
        history: &mut History,
        space: &Space,
    ) -> Result<Option<Breach>, SeekError> {
        let address = self.access.address;
        let left_from = |start: u64| {
            let mapping = space.mapping_at(start);
            let mapping = mapping.filter(|mapping| !mapping.contains(&address))?;
            Some(Bound::new(BoundKind::Mapping, mapping))
        };
        let extent = calls::extent(history, self.access)?;
        if address - extent.start >= SWEEP {
            return Ok(left_from(extent.start).map(|bound| Breach {
                flaw: Flaw::Runaway,
                ..self.sweep(bound, extent, false)
            }));
        }
        let base = self.origin.base.filter(|_| self.origin.stride.is_some());
        Ok(base.and_then(left_from).map(|bound| self.wild(bound)))
    }

    fn sweep(&self, bound: Bound, extent: Range<u64>, needs_input: bool) -> Breach {
        Breach {
            flaw: match self.access.write {
                true => Flaw::Overflow,
                false => Flaw::OverRead,
            },
            access: self.access,
            bound,
            extent,
            aimed_at: None,
            needs_input,
        }
    }

    fn wild(&self, bound: Bound) -> Breach {
        Breach {
            flaw: match self.access.write {
                true => Flaw::WildWrite,
                false => Flaw::WildRead,
            },
            access: self.access,
            bound,
            extent: self.access.address..self.access.address,
            aimed_at: self.origin.offset_at,
            needs_input: true,
        }
    }

    /// `free` goes from one block to the next by the size in its header.
    fn is_by_allocator(&self, bound: &Bound) -> bool {
        let reads_size = |access: &Access| access.address == bound.start.wrapping_sub(SIZE_FIELD);
        bound.kind == BoundKind::Block && self.origin.through.iter().any(reads_size)
    }

    /// Whether the address is an element of this object but for its index.
    fn is_index_into(&self, base: u64, bound: &Bound, space: &Space) -> bool {
        let Some(stride) = self.origin.stride else {
            return false;
        };
        let address = self.access.address;
        if bound.kind == BoundKind::Frame {
            return address >= bound.end;
        }
        let is_array = base - bound.start < stride && (bound.end - bound.start) / 2 >= stride;
        // The start of one variable is also the end of another, from which a program may count back.
        let counts_back = stride == 1
            && space
                .variable_at(address)
                .is_some_and(|(_, other)| other.end == base);
        is_array && !counts_back
    }
}

fn is_meant_for(base: u64, bound: &Bound) -> bool {
    bound.kind == BoundKind::Frame || base == bound.start || bound.end - base >= MARGIN
}
