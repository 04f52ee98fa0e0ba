//! What a process has in its address space.

use std::ops::Range;

use rangemap::RangeMap;
use reprise_pass::{Guest, Image};

pub struct Space {
    /// As `Mm::id`.
    pub id: u64,
    pub images: Vec<Image>,
    /// Whether each mapping can be written. Neighbours that are alike in that count as one.
    mappings: RangeMap<u64, bool>,
}

impl Space {
    /// That of the running process, if it can be read.
    pub fn of(guest: &Guest) -> Option<Self> {
        let memory = guest.memory()?;
        let mm = memory.current().ok()?.mm().ok()??;
        let mut mappings = RangeMap::new();
        for mapping in mm.mappings().ok()? {
            let addresses = mapping.start().ok()?.0..mapping.end().ok()?.0;
            let permissions = mapping.permissions().ok()?;
            if permissions.read && !addresses.is_empty() {
                mappings.insert(addresses, permissions.write);
            }
        }
        Some(Self {
            id: mm.id().ok()?,
            images: mm.images().ok()?,
            mappings,
        })
    }

    pub fn mapping_at(&self, address: u64) -> Option<Range<u64>> {
        let (addresses, _) = self.mappings.get_key_value(&address)?;
        Some(addresses.clone())
    }

    /// Whether a number may be a pointer.
    pub fn is_address(&self, value: u64) -> bool {
        self.mappings.contains_key(&value)
    }

    pub fn is_constant(&self, address: u64) -> bool {
        self.mappings.get(&address) == Some(&false)
    }

    /// The name and the addresses of the global variable that holds this byte.
    pub fn variable_at(&self, address: u64) -> Option<(String, Range<u64>)> {
        let image = self.images.iter().rfind(|image| image.start() <= address)?;
        image.variable_at(address)
    }
}
