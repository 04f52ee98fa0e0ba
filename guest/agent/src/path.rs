//! Paths as the kernel takes them: bytes, in no particular encoding.

use alloc::string::String;
use alloc::vec::Vec;

/// An absolute `rest` replaces `folder`.
pub fn join(folder: impl AsRef<[u8]>, rest: impl AsRef<[u8]>) -> Vec<u8> {
    match (folder.as_ref(), rest.as_ref()) {
        ([], rest) | (_, rest @ [b'/', ..]) => rest.into(),
        (folder @ [.., b'/'], rest) => [folder, rest].concat(),
        (folder, rest) => [folder, b"/", rest].concat(),
    }
}

/// All but the last name, if there is one.
pub fn parent(path: &[u8]) -> Option<&[u8]> {
    let last = path.iter().rposition(|&byte| byte != b'/')?;
    let start = path[..last]
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 1);
    Some(&path[..start])
}

/// The last name, or nothing.
pub fn name(path: &[u8]) -> &[u8] {
    names(path).last().unwrap_or_default()
}

/// Whether two paths differ only in slashes and `.`s that mean nothing.
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.starts_with(b"/") == other.starts_with(b"/") && names(one).eq(names(other))
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
}

/// The folders of a list such as PATH.
pub fn split_list(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b':')
}

pub fn display(path: &[u8]) -> String {
    String::from_utf8_lossy(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_come_apart_and_together() {
        let joined =
            [("/", "a"), ("/a", "b"), ("", "a"), ("/a", "/b")].map(|(a, b)| display(&join(a, b)));
        assert_eq!(joined, ["/a", "/a/b", "a", "/b"]);
        let parents = ["/a/b/", "/a", "a", "/"].map(|path| parent(path.as_bytes()).map(display));
        assert_eq!(
            parents,
            [Some("/a/".into()), Some("/".into()), Some("".into()), None]
        );
        assert!(is_same(b"/usr/bin", b"/usr/.//bin/") && !is_same(b"/usr/bin", b"usr/bin"));
    }
}
