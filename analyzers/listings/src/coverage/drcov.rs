//! DynamoRIO's coverage file, in version 2 with a table of version 2, which all its readers take.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// A program, a library, or a mapping of code that has no file.
#[derive(Clone, PartialEq, Eq)]
pub struct Module {
    pub path: String,
    pub addresses: Range<u64>,
}

/// The contents of one drcov file.
#[derive(Default)]
pub struct Log {
    /// With the length of each block, by its offset from the module's start.
    modules: Vec<(Module, BTreeMap<u32, u16>)>,
    /// By path.
    numbers: HashMap<String, usize>,
    blocks: usize,
}

impl Log {
    /// A module's number, unless the format's 16 bits cannot hold it. It keeps the addresses that
    /// it had first.
    pub fn number(&mut self, module: Module) -> Option<usize> {
        let size = |module: &Module| module.addresses.end - module.addresses.start;
        let known = self.numbers.get(&module.path).copied();
        if let Some(number) = known {
            let (known, _) = &mut self.modules[number];
            known.addresses.end = known
                .addresses
                .start
                .saturating_add(size(known).max(size(&module)));
        } else if u16::try_from(self.modules.len()).is_ok() {
            self.numbers.insert(module.path.clone(), self.modules.len());
            self.modules.push((module, BTreeMap::new()));
            return Some(self.modules.len() - 1);
        }
        known
    }

    pub fn add(&mut self, module: usize, offset: u32, length: u16) {
        let known = self.modules[module].1.entry(offset).or_default();
        self.blocks += usize::from(*known == 0);
        *known = length.max(*known);
    }

    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// Each module's path, and how many blocks of it ran.
    pub fn modules(&self) -> impl Iterator<Item = (&str, usize)> {
        self.modules
            .iter()
            .map(|(module, blocks)| (&module.path[..], blocks.len()))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = format!(
            "DRCOV VERSION: 2\nDRCOV FLAVOR: reprise\nModule Table: version 2, count {}\n\
             Columns: id, base, end, entry, path\n",
            self.modules.len()
        );
        for (number, (module, _)) in self.modules.iter().enumerate() {
            let Range { start, end } = module.addresses;
            // Readers split the table at line ends and commas.
            let path = module
                .path
                .replace(|letter: char| letter.is_control() || letter == ',', "_");
            text += &format!(
                "{number:3}, {start:#018x}, {end:#018x}, {:#018x}, {path}\n",
                0
            );
        }
        let mut bytes = format!("{text}BB Table: {} bbs\n", self.blocks).into_bytes();
        for ((_, blocks), number) in self.modules.iter().zip(0..=u16::MAX) {
            for (offset, length) in blocks {
                bytes.extend(
                    [
                        &offset.to_le_bytes()[..],
                        &length.to_le_bytes(),
                        &number.to_le_bytes(),
                    ]
                    .concat(),
                );
            }
        }
        bytes
    }
}
