//! The guest's standard programs.

use object::LittleEndian;
use object::elf::{EM_X86_64, PT_INTERP};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use reprise_store::{Store, StoreError};

/// The stored binary's name.
pub const NAME: &str = "busybox";

/// Reads the applets' names without running the binary. They form one sorted table of C strings,
/// which starts with the two spellings of `test`.
pub fn applets(binary: &[u8]) -> Vec<String> {
    let table = memchr::memmem::find(binary, b"[\0[[\0").map_or(&[][..], |start| &binary[start..]);
    let mut names: Vec<String> = Vec::new();
    for name in table.split(|&byte| byte == 0).map(String::from_utf8_lossy) {
        let is_plain = name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "[-_.".contains(c));
        if !is_plain || *name <= *names.last().map_or("", String::as_str) {
            break;
        }
        names.push(name.into());
    }
    names
}

/// Whether this is a busybox that has a shell, and runs in a guest with no libraries.
pub fn is_usable(binary: &[u8]) -> bool {
    let Ok(elf) = ElfFile64::<LittleEndian>::parse(binary) else {
        return false;
    };
    let mut segments = elf.elf_program_headers().iter();
    let is_static = segments.all(|segment| segment.p_type(LittleEndian) != PT_INTERP);
    let is_amd64 = elf.elf_header().e_machine(LittleEndian) == EM_X86_64;
    is_static && is_amd64 && applets(binary).iter().any(|name| name == "sh")
}

/// Empty if the store has no busybox.
pub fn stored_applets(store: &Store) -> Result<Vec<String>, StoreError> {
    store
        .name(NAME)?
        .map_or(Ok(Vec::new()), |id| Ok(applets(&store.get(id)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_ends_where_its_order_does() {
        for end in ["", "\0zz\0", "main\0zz\0", "z/z\0"] {
            assert_eq!(
                applets(format!("junk[\0[[\0awk\0sh\0{end}").as_bytes()),
                ["[", "[[", "awk", "sh"]
            );
        }
        assert!(applets(b"no table").is_empty());
    }
}
