//! The archive that the kernel unpacks at boot.
//!
//! The kernel would replace an earlier archive's link, such as /bin, with a later one's folder. So
//! ours keeps to /reprise and /dev, and the agent lays the rest out around what it finds.

use std::io::{self, Write};

use cpio::newc::{Builder, trailer};

use super::modules::Modules;
use crate::description::{APPLETS, BUSYBOX, LOADER, MODULES};
use crate::{AGENT, LOADER_PROGRAM, busybox};

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const TEXT: u32 = 0o100_644;
const DEVICE: u32 = 0o020_600;

pub fn build(initrd: Option<&[u8]>, busybox: Option<&[u8]>, modules: &Modules) -> Vec<u8> {
    let mut image = Vec::new();
    if let Some(initrd) = initrd {
        // An archive starts on a word, and only a word of zeros ends an LZ4 stream before it.
        image.extend_from_slice(initrd);
        image.resize(initrd.len().next_multiple_of(4) + 4, 0);
    }
    append(&mut image, busybox, modules).expect("writing to memory cannot fail");
    image
}

fn append(image: &mut Vec<u8>, busybox: Option<&[u8]>, modules: &Modules) -> io::Result<()> {
    let entry = |path: &str, mode| Builder::new(path.trim_start_matches('/')).mode(mode);
    let applets = busybox
        .map(|binary| busybox::applets(binary).join("\n") + "\nbusybox\n")
        .unwrap_or_default();
    let entries = [
        (entry("/dev", FOLDER), &[][..]),
        // The kernel opens this for the agent, before /dev is mounted.
        (
            entry("/dev/console", DEVICE).rdev_major(5).rdev_minor(1),
            &[],
        ),
        (entry("/reprise", FOLDER), &[]),
        (entry("/reprise/agent", PROGRAM), AGENT),
        (entry(LOADER, PROGRAM), LOADER_PROGRAM),
        (entry(APPLETS, TEXT), applets.as_bytes()),
        (entry(MODULES, TEXT), &modules.for_agent()),
    ];
    for (header, contents) in entries
        .into_iter()
        .chain(busybox.map(|binary| (entry(BUSYBOX, PROGRAM), binary)))
    {
        let mut writer = header.write(&mut *image, contents.len() as u32);
        writer.write_all(contents)?;
        writer.finish()?;
    }
    trailer(image).map(drop)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io::Read;

    use super::*;

    #[test]
    fn ours_follows_the_users_and_keeps_out_of_its_way() {
        let image = build(Some(b"odd"), Some(b"[\0[[\0sh\0"), &Modules::default());
        let mut rest = image.strip_prefix(b"odd\0\0\0\0\0").unwrap();
        let mut files = BTreeMap::new();
        while let Some(mut reader) = cpio::NewcReader::new(rest)
            .ok()
            .filter(|next| !next.entry().is_trailer())
        {
            let contents = files.entry(reader.entry().name().to_owned()).or_default();
            reader.read_to_end(contents).unwrap();
            rest = reader.finish().unwrap();
        }
        assert!(
            files
                .keys()
                .all(|name| name.starts_with("reprise") || name.starts_with("dev"))
        );
        assert_eq!(files["reprise/applets"], b"[\n[[\nsh\nbusybox\n");
        assert!(files["reprise/agent"] == AGENT);
    }

    #[test]
    fn our_programs_do_not_say_where_they_were_built() {
        for path in [env!("CARGO_MANIFEST_DIR"), "/.cargo/", "/.rustup/"] {
            assert!(
                memchr::memmem::find(&[AGENT, LOADER_PROGRAM].concat(), path.as_bytes()).is_none(),
                "{path}"
            );
        }
    }
}
