//! Naming code by its file and offset, which randomisation leaves alone.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use reprise_pass::structures::{Version, VmArea};
use reprise_pass::{Fault, Guest, Location, Memory, Program, VirtAddr, limit};
use reprise_schema::ImageId;
use rustc_hash::FxHashMap;

limit!(
    static HASHED = "diff-program",
    256 << 20,
    "bytes of one program that `diff` reads",
    "`diff` cannot tell whether both traces ran the same build",
);
limit!(
    static FILES = "diff-files",
    1 << 16,
    "programs and libraries in a trace that `diff` reads",
    "`diff` cannot distinguish the code of later files",
);

/// A routine of more instructions than this is nothing like `strlen`, so its branches are compared.
const LONGEST_ROUTINE: usize = 4096;
const ROUTINES_CACHED: usize = 1 << 20;
/// A DECREE program is beneath this, and its loader above.
const LOADER: u64 = 1 << 32;

/// The name of an instruction: an index into [`Code::files`], and an offset in that file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub file: usize,
    pub offset: u64,
}

/// A program or library.
pub struct File {
    pub name: String,
    /// A hash of the name, which is the same in every trace.
    pub hash: u64,
    /// A hash of the contents, if it is the program itself and could be read.
    pub contents: Option<ImageId>,
    symbols: Option<Rc<Program>>,
}

/// One mapping of code, or else a single address that is in no mapping.
#[derive(Clone, Default)]
pub struct Region {
    pub addresses: Range<u64>,
    pub start: Site,
    /// Whether its branches are compared.
    pub is_compared: bool,
}

impl Region {
    pub fn site(&self, address: u64) -> Site {
        Site {
            offset: self
                .start
                .offset
                .wrapping_add(address - self.addresses.start),
            ..self.start
        }
    }
}

/// The files of code that one run has executed.
#[derive(Default)]
pub struct Code {
    pub files: Vec<File>,
    indices: FxHashMap<(String, Option<Version>), usize>,
    /// Cached results of [`Self::depends_on_alignment`].
    routines: FxHashMap<Site, bool>,
}

impl Code {
    /// The name of the file that unmapped addresses are put in.
    pub const NO_CODE: &str = "[no code]";

    /// The index of a file. If the file is new, `read` gives its hash and symbols.
    fn file_index(
        &mut self,
        name: String,
        version: Option<Version>,
        read: impl FnOnce() -> (Option<ImageId>, Option<Rc<Program>>),
    ) -> usize {
        match self.indices.get(&(name.clone(), version)) {
            Some(&known) => return known,
            // The first file stands for all that find no room.
            None if !self.files.is_empty() && !FILES.allows(self.files.len() + 1) => return 0,
            None => drop(
                self.indices
                    .insert((name.clone(), version), self.files.len()),
            ),
        }
        let hash = bytemuck::pod_read_unaligned(&ImageId::of(name.as_bytes()).as_bytes()[..8]);
        let (contents, symbols) = read();
        self.files.push(File {
            name,
            hash,
            contents,
            symbols,
        });
        self.files.len() - 1
    }

    /// The region that holds an address of the running process. Branches in a library are compared
    /// only if `libraries` is set.
    pub fn region(&mut self, memory: &Memory, address: u64, libraries: bool) -> Region {
        self.mapped(memory, address, libraries)
            .ok()
            .flatten()
            .unwrap_or_else(|| {
                let start = Site {
                    file: self.file_index(Self::NO_CODE.into(), None, Default::default),
                    offset: address,
                };
                Region {
                    addresses: address..address.saturating_add(1),
                    start,
                    is_compared: true,
                }
            })
    }

    fn mapped(
        &mut self,
        memory: &Memory,
        address: u64,
        libraries: bool,
    ) -> Result<Option<Region>, Fault> {
        let Some(mm) = memory.current()?.mm()? else {
            return Ok(None);
        };
        let Some(mapping) = mm.mapping_at(VirtAddr(address))? else {
            return Ok(None);
        };
        let addresses = mapping.start()?.0..mapping.end()?.0;
        let file = mapping.file()?;
        let inode = file.map(|file| file.inode()).transpose()?;
        let (name, is_own) = match (file, inode) {
            (Some(file), _) if memory.in_hosted_program() => (file.name()?, address < LOADER),
            (Some(file), Some(inode)) => (
                file.name()?,
                mm.program()?
                    .map(|it| it.inode())
                    .transpose()?
                    .is_some_and(|it| it.address == inode.address),
            ),
            _ if mapping.is_vdso()? => (VmArea::VDSO.into(), false),
            _ => ("[anonymous]".into(), true),
        };
        // The vDSO's loops depend on the timer.
        let is_compared = is_own || libraries && file.is_some() && !memory.in_hosted_program();
        let file = self.file_index(
            name,
            inode.map(|inode| inode.version()).transpose()?,
            || {
                let contents = inode.filter(|_| is_own).and_then(|inode| {
                    let size = inode.size().ok().filter(|&size| HASHED.allows(size))?;
                    inode.contents(size).ok()?
                });
                (
                    contents.map(|bytes| ImageId::of(&bytes)),
                    memory.program(mapping).ok(),
                )
            },
        );
        let start = Site {
            file,
            offset: mapping.offset_of(VirtAddr(addresses.start))?,
        };
        Ok(Some(Region {
            addresses,
            start,
            is_compared,
        })
        .filter(|region| region.addresses.contains(&address)))
    }

    /// Names a site by its file and symbol.
    pub fn locate(&self, Site { file, offset }: Site) -> Location {
        let File { name, symbols, .. } = &self.files[file];
        let symbol = symbols
            .as_ref()
            .and_then(|symbols| symbols.symbol_at(offset));
        let (symbol, offset) = symbol.map_or((None, offset), |(name, within)| (Some(name), within));
        Location {
            file: name.clone(),
            symbol,
            offset,
        }
    }

    pub fn describe(&self, site: Site) -> String {
        match &*self.files[site.file].name {
            Self::NO_CODE => format!("{:#x}, where there is no code", site.offset),
            _ => self.locate(site).to_string(),
        }
    }

    /// Whether the code that is called at `address` is like `strlen` or `memcpy`, whose branches
    /// depend on where their data lies: it calls nothing, uses vectors, and looks at the low bits
    /// of a register.
    pub fn depends_on_alignment(
        &mut self,
        site: Site,
        address: u64,
        bitness: u32,
        guest: &Guest,
    ) -> bool {
        if self.routines.len() > ROUTINES_CACHED {
            self.routines.clear();
        }
        *self.routines.entry(site).or_insert_with(|| {
            let mut pending = vec![address];
            let mut seen = BTreeSet::new();
            let mut uses_vectors = false;
            let mut masks = false;
            while let Some(next) = pending.pop() {
                if seen.len() >= LONGEST_ROUTINE {
                    return false;
                }
                let mut bytes = [0; 15];
                let length = guest.read_user(VirtAddr(next), &mut bytes);
                let insn = Decoder::with_ip(bitness, &bytes[..length], next, DecoderOptions::NONE)
                    .decode();
                uses_vectors |= insn.op0_register().is_vector_register();
                let low_bits = |mask: u64| {
                    [mask as u32, !mask as u32]
                        .iter()
                        .any(|mask| [15, 31, 63, 0xfff].contains(mask))
                };
                masks |= matches!(
                    insn.mnemonic(),
                    Mnemonic::And | Mnemonic::Or | Mnemonic::Test
                ) && insn.op0_register().number() != reprise_pass::bits::gpr::RSP
                    && insn.try_immediate(1).is_ok_and(low_bits);
                let onward = match insn.flow_control() {
                    FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => {
                        return false;
                    }
                    FlowControl::Next => [Some(insn.next_ip()), None],
                    FlowControl::ConditionalBranch => {
                        [Some(insn.next_ip()), Some(insn.near_branch_target())]
                    }
                    FlowControl::UnconditionalBranch => [None, Some(insn.near_branch_target())],
                    _ => [None; 2],
                };
                pending.extend(
                    onward
                        .into_iter()
                        .flatten()
                        .filter(|&address| seen.insert(address)),
                );
            }
            uses_vectors && masks
        })
    }
}
