//! Reading a process's memory as the process would.

use reprise_pc::cpu::paging::{self, Walk};
use reprise_pc::{PAGE_SIZE, Ram, VirtAddr};

use crate::Result;
use crate::structures::Mm;

const USER_END: u64 = 1 << 47;

/// Fills `buffer` from the user half of an address space, and says how many bytes could be read.
/// `mm` is asked only for a page that the process has yet to touch, and so is not in its tables.
pub fn read_user<'a>(
    ram: &Ram,
    page_table: u64,
    mm: impl Fn() -> Option<Mm<'a>>,
    address: VirtAddr,
    buffer: &mut [u8],
) -> usize {
    let length = buffer
        .len()
        .min(USER_END.saturating_sub(address.0) as usize);
    let mut done = 0;
    loop {
        done += paging::peek(
            ram,
            page_table,
            address + done as u64,
            &mut buffer[done..length],
        );
        let next = address + done as u64;
        let piece = &mut buffer[done..length.min(done + PAGE_SIZE - next.offset())];
        // Any other entry is that of a page which is forbidden, swapped out, or not in a pack.
        let untouched = || Walk::new(ram, page_table, next).last() == 0;
        if piece.is_empty()
            || !untouched()
            || mm().is_none_or(|mm| read_untouched(mm, next, piece) != Ok(true))
        {
            return done;
        }
        done += piece.len();
    }
}

/// Fills `piece` with what a page fault would bring in, unless it would fail.
fn read_untouched(mm: Mm, address: VirtAddr, piece: &mut [u8]) -> Result<bool> {
    let Some(mapping) = mm.mapping_at(address)? else {
        return Ok(false);
    };
    if !mapping.permissions()?.read {
        return Ok(false);
    }
    if mapping.is_vdso()? {
        return mm
            .read_vdso(mapping.offset_of(address)?, piece)
            .map(|()| true);
    }
    let Some(file) = mapping.file()? else {
        piece.fill(0);
        return mapping.is_anonymous();
    };
    let inode = file.inode()?;
    let offset = mapping.offset_of(address)?;
    let exists = offset - offset % (PAGE_SIZE as u64) < inode.size()?;
    Ok(exists && inode.read(offset, piece).is_ok())
}

impl Mm<'_> {
    /// What `/proc/PID/cmdline` holds, up to `limit` bytes, and whether that is all.
    pub fn command_line(self, limit: usize) -> Result<(Vec<u8>, bool)> {
        let start = self.arguments_start()?;
        let length = self.arguments_end()?.0.saturating_sub(start.0) as usize;
        let bytes = self.read(start, length.min(limit))?;
        let is_all = bytes.len() == length;
        Ok((bytes, is_all))
    }

    /// The path that `execve` was given, up to `limit` bytes. It lies beyond the arguments and the
    /// environment, so a process that retitles itself leaves it alone.
    pub fn requested_path(self, limit: usize) -> Result<Vec<u8>> {
        const AT_EXECFN: u64 = 31;
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &it| sum << 8 | u64::from(it));
        for word in [8, 4] {
            for entry in self.auxiliary_vector(word)?.chunks(2 * word) {
                if number(&entry[..word]) == AT_EXECFN {
                    let mut path = self.read(VirtAddr(number(&entry[word..])), limit)?;
                    path.truncate(path.iter().position(|&byte| byte == 0).unwrap_or(0));
                    return Ok(path);
                }
            }
        }
        Ok(Vec::new())
    }

    /// As much of it as is mapped.
    fn read(self, start: VirtAddr, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let table = self.page_table()?.0;
        let done = read_user(self.memory.ram, table, || Some(self), start, &mut bytes);
        bytes.truncate(done);
        Ok(bytes)
    }
}
