//! Reading a whole file that a user names, which may be huge, or a device that never ends.
//!
//! Limits are in MiB. No error names the path, since the caller knows what to call the file.

use std::io::{Error, ErrorKind, Read, Result};
use std::path::Path;

pub fn read(path: impl AsRef<Path>, mebibytes: u64) -> Result<Vec<u8>> {
    let file = crate::fs::open(path.as_ref())?;
    let limit = mebibytes << 20;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
    {
        let why = format!("it is larger than the limit of {mebibytes} MiB");
        return Err(Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

/// Reads a text file. It is UTF-8, or what its byte order mark says.
pub fn text(path: impl AsRef<Path>, mebibytes: u64) -> Result<String> {
    match encoding_rs::UTF_8.decode(&read(path, mebibytes)?) {
        (text, _, false) => Ok(text.into()),
        _ => Err(Error::new(
            ErrorKind::InvalidData,
            "it is not UTF-8 text; save it as UTF-8",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_itself_is_allowed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let length = |size| {
            file.as_file()
                .set_len(size)
                .and_then(|()| read(&file, 1))
                .map(|all| all.len())
        };
        assert_eq!(length(1 << 20).unwrap(), 1 << 20);
        assert_eq!(
            length((1 << 20) + 1).unwrap_err().kind(),
            ErrorKind::FileTooLarge
        );
        assert_eq!(
            read("/dev/zero", 1).unwrap_err().kind(),
            ErrorKind::FileTooLarge
        );
    }

    #[test]
    fn a_mark_is_no_part_of_the_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let saved = |bytes: &[u8]| std::fs::write(&file, bytes).and_then(|()| text(&file, 1));
        assert_eq!(saved("\u{feff}é".as_bytes()).unwrap(), "é");
        assert_eq!(saved(b"\xff\xfe\xe9\0").unwrap(), "é");
        assert_eq!(saved(b"\xe9").unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
