//! Code that was written and then run: an instruction whose bytes are neither its file's nor yet
//! saved.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use reprise_pass::structures::{Inode, VmArea};
use reprise_pass::{Finding, Guest, PAGE_SIZE, Severity, VirtAddr, finding_kinds, limit};
use schemars::JsonSchema;
use serde::Serialize;

use crate::files::budget::Budget;
use crate::files::versions::sha256;
use crate::files::{Context, Result};

limit!(
    static NEW_PAGES = "code-pages",
    8192,
    "new pages before or after an entry point into written code",
    "`export files` saves further pages only if they run",
);
/// Past this many, the saved pages are forgotten, and may be saved again.
const PAGES_CACHED: usize = 1 << 15;

finding_kinds!("files":
    "code" => GeneratedCode,
);

#[derive(Serialize, JsonSchema)]
struct GeneratedCode {
    /// Where the saved pages begin.
    address: u64,
    /// The file that is mapped there, if any.
    path: Option<String>,
    /// In bytes.
    size: usize,
    /// Of those bytes, in hexadecimal.
    sha256: String,
}

/// A mapping in which code runs, with the ID of its address space.
#[derive(Clone, Copy)]
pub struct CodeMapping<'a> {
    pub space: u64,
    pub mapping: VmArea<'a>,
    /// The file that it was loaded from. Bytes that still match it are not new code.
    pub original: Option<Inode<'a>>,
}

pub struct Code {
    saved: BTreeMap<(u64, VirtAddr), Vec<u8>>,
    /// A child runs what its parent wrote.
    reported: HashSet<(VirtAddr, String)>,
    budget: Budget,
}

impl Default for Code {
    fn default() -> Self {
        Self {
            saved: BTreeMap::new(),
            reported: HashSet::new(),
            budget: Budget::code(),
        }
    }
}

impl Code {
    /// An instruction runs for the first time. Saves its pages if its bytes are new.
    pub fn run(
        &mut self,
        area: CodeMapping,
        address: VirtAddr,
        length: u8,
        context: &mut Context,
    ) -> Result<()> {
        let start = address.offset();
        let end = address.offset() + usize::from(length);
        let page = address.page();
        let next = address.page() + PAGE_SIZE as u64;
        for (page, part) in [
            (page, start..end.min(PAGE_SIZE)),
            (next, 0..end.saturating_sub(PAGE_SIZE)),
        ] {
            if !part.is_empty()
                && self
                    .changed_bytes(area, page, part, context.guest)?
                    .is_some()
            {
                return self.save(area, page, address, context);
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, space: u64) {
        self.saved
            .extract_if(
                (space, VirtAddr(0))..=(space, VirtAddr(u64::MAX)),
                |_, _| true,
            )
            .for_each(drop);
    }

    /// That part of a page, if it is in the mapping and in RAM, and is not as it was.
    fn changed_bytes<'a>(
        &self,
        area: CodeMapping,
        page: VirtAddr,
        part: Range<usize>,
        guest: &Guest<'a>,
    ) -> Result<Option<&'a [u8]>> {
        let address = page + part.start as u64;
        let mapped = (area.mapping.start()?..area.mapping.end()?).contains(&page);
        let physical = guest
            .physical(address)
            .filter(|&physical| mapped && guest.ram.holds(physical));
        let Some(Ok(now)) = physical.map(|physical| guest.ram.slice(physical, part.len())) else {
            return Ok(None);
        };
        let same = match (self.saved.get(&(area.space, page)), area.original) {
            (Some(saved), _) => saved[part] == *now,
            (None, Some(inode)) => {
                let mut original = vec![0; now.len()];
                inode.read(area.mapping.offset_of(address)?, &mut original)?;
                original == now
            }
            (None, None) => false,
        };
        Ok((!same).then_some(now))
    }

    /// An unpacker writes much before it runs any, so the new pages on either side go along.
    fn save(
        &mut self,
        area: CodeMapping,
        page: VirtAddr,
        pc: VirtAddr,
        context: &mut Context,
    ) -> Result<()> {
        self.budget.check()?;
        let nth = |distance: isize| page + (distance * PAGE_SIZE as isize) as u64;
        let new = |distance| {
            self.changed_bytes(area, nth(distance), 0..PAGE_SIZE, context.guest)
                .ok()
                .flatten()
        };
        let mut pages: Vec<_> = NEW_PAGES
            .take((1..).map(|distance| -distance).map_while(new))
            .collect();
        let start = nth(-(pages.len() as isize));
        pages.reverse();
        pages.extend(NEW_PAGES.take((0..).map_while(new)));
        let bytes = pages.concat();
        self.budget.spend(bytes.len() as u64);

        if self.saved.len() > PAGES_CACHED {
            self.saved.clear();
        }
        let keys = (0..)
            .step_by(PAGE_SIZE)
            .map(|offset| (area.space, start + offset));
        self.saved
            .extend(keys.zip(pages.into_iter().map(Vec::from)));
        let hash = sha256(&bytes);
        if self.reported.insert((start, hash.clone())) {
            let current = context.memory.current()?;
            let task = current.describe()?;
            let path = area
                .mapping
                .file()?
                .map(|file| current.path_of(file))
                .transpose()?;
            let message = format!("code at {start}, {} bytes, entered at {pc}", bytes.len());
            let finding = Finding::new("code", Severity::Info, context.guest.at, message)
                .by(Some(&task), pc)
                .with_details(GeneratedCode {
                    address: start.0,
                    path,
                    size: bytes.len(),
                    sha256: hash,
                });
            context
                .found
                .push(finding.attach(format!("{}-{}-{start}.code", task.comm, task.pid), bytes));
        }
        Ok(())
    }
}
