//! The kernel's symbols, at the addresses that its image gives them.

use std::ops::Range;

use memchr::{memchr_iter, memmem};

/// A kernel's symbol table. It is kept in columns, which load without hashing and compress well.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbols {
    /// Sorted.
    addresses: Vec<u64>,
    kinds: Vec<u8>,
    /// Each name has a newline before and after it.
    names: String,
    /// Where those newlines are.
    breaks: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// For a per-CPU variable, its offset from the GS base.
    pub address: u64,
    /// The letter that `nm` shows.
    pub kind: char,
    pub name: &'a str,
}

impl Symbols {
    /// Returns nothing if the columns disagree.
    pub(crate) fn from_columns(addresses: Vec<u64>, kinds: Vec<u8>, names: String) -> Option<Self> {
        let breaks: Vec<_> = memchr_iter(b'\n', names.as_bytes())
            .map(u32::try_from)
            .collect::<Result<_, _>>()
            .ok()?;
        let agree = kinds.len() == addresses.len()
            && breaks.len() == addresses.len() + 1
            && names.ends_with('\n')
            && addresses.is_sorted();
        agree.then_some(Self {
            addresses,
            kinds,
            names,
            breaks,
        })
    }

    pub(crate) fn columns(&self) -> (&[u64], &[u8], &str) {
        (&self.addresses, &self.kinds, &self.names)
    }

    fn get(&self, index: usize) -> Option<Symbol<'_>> {
        Some(Symbol {
            address: *self.addresses.get(index)?,
            kind: self.kinds[index].into(),
            name: &self.names[self.breaks[index] as usize + 1..self.breaks[index + 1] as usize],
        })
    }

    /// All symbols, in the order of their addresses.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..).map_while(|index| self.get(index))
    }

    /// The lowest address of this name. It searches all the names, so keep the answer.
    pub fn address(&self, name: &str) -> Option<u64> {
        let at = memmem::find(self.names.as_bytes(), format!("\n{name}\n").as_bytes())?;
        Some(self.addresses[self.breaks.binary_search(&(at as u32)).ok()?])
    }

    /// The symbols whose names begin with `prefix`. It is slow, as it searches all the names.
    pub fn beginning_with(&self, prefix: &str) -> impl Iterator<Item = Symbol<'_>> {
        let starts = memmem::find_iter(self.names.as_bytes(), &format!("\n{prefix}")).into_owned();
        starts.filter_map(|at| self.get(self.breaks.binary_search(&(at as u32)).ok()?))
    }

    /// The last symbol at or before `address`. Among aliases it is the first, as in the kernel's
    /// own logs.
    pub fn before(&self, address: u64) -> Option<Symbol<'_>> {
        let start = self.surrounding(address)?.start;
        self.get(self.addresses.partition_point(|&other| other < start))
    }

    /// The range from the last symbol at or before `address` to the next one.
    pub fn surrounding(&self, address: u64) -> Option<Range<u64>> {
        let next = self.addresses.partition_point(|&start| start <= address);
        Some(self.addresses[next.checked_sub(1)?]..*self.addresses.get(next)?)
    }
}
