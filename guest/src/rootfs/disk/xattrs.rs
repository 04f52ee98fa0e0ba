//! Extended attributes, as ext4 stores them.

/// `None` for an attribute that Linux would not let anyone set, such as those of macOS.
pub fn on_disk(name: &str, value: &[u8]) -> Option<Vec<u8>> {
    match name.split_once('.')? {
        ("user" | "trusted" | "security", _) => Some(value.into()),
        ("system", "posix_acl_access" | "posix_acl_default") => acl(value),
        _ => None,
    }
}

/// On disk an ACL has version 1, not 2, and only the entries for named users and groups keep their
/// id.
fn acl(value: &[u8]) -> Option<Vec<u8>> {
    const USER: u8 = 2;
    const GROUP: u8 = 8;
    let (entries, _) = value.strip_prefix(&2u32.to_le_bytes())?.as_chunks::<8>();
    let entries = entries.iter().flat_map(|entry| {
        if matches!(entry[0], USER | GROUP) {
            entry
        } else {
            &entry[..4]
        }
    });
    Some(1u32.to_le_bytes().iter().chain(entries).copied().collect())
}
