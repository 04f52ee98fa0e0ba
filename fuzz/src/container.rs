//! Container images: their indexes, manifests, configurations and layers.

use sha2::{Digest, Sha256};
use tar::{Builder, EntryType};

use crate::disks::{header, import, sample_archive, with_checksums};
use crate::parts::{Part, join, split};

/// Each piece is a file: its path, a newline and its contents. `@` and a digit stand for the digest
/// of the file with that number, since no changed file would match one that is written out.
pub const CONTAINER: Part = Part { run, seeds };

const MAX_FILES: usize = 10;

fn with_digests(mut text: &[u8], digests: &[String]) -> Vec<u8> {
    let mut filled = Vec::new();
    while let Some((&byte, rest)) = text.split_first() {
        text = rest;
        if let (b'@', [digit @ b'0'..=b'9', rest @ ..]) = (byte, rest)
            && let Some(digest) = digests.get(usize::from(digit - b'0'))
        {
            filled.extend(digest.bytes());
            text = rest;
        } else {
            filled.push(byte);
        }
    }
    filled
}

fn run(input: &[u8]) -> bool {
    let mut tar = Builder::new(Vec::new());
    let mut digests = Vec::new();
    for file in split(input).into_iter().take(MAX_FILES) {
        let mut lines = file.splitn(2, |&byte| byte == b'\n');
        let [path, contents] = [lines.next(), lines.next()].map(Option::unwrap_or_default);
        let contents = with_checksums(&with_digests(contents, &digests));
        digests.push(hex::encode(Sha256::digest(&contents)));
        let path = String::from_utf8_lossy(&with_digests(path, &digests)).into_owned();
        let mut header = header(EntryType::Regular, contents.len());
        if tar.append_data(&mut header, path, &contents[..]).is_err() {
            return false;
        }
    }
    import(&tar.into_inner().unwrap(), |_| {})
}

fn seeds() -> Vec<Vec<u8>> {
    let mut whiteouts = Builder::new(Vec::new());
    for path in [".wh.soft", "etc/.wh..wh..opq"] {
        whiteouts
            .append_data(&mut header(EntryType::Regular, 0), path, &[][..])
            .unwrap();
    }
    let config = r#"{"os":"linux","architecture":"amd64",
        "config":{"Env":["A=b"],"Cmd":["sh"],"User":"1"},
        "rootfs":{"diff_ids":["sha256:@0","sha256:@1"]}}"#;
    let manifest = r#"{"layers":[{"digest":"sha256:@0"},{"digest":"sha256:@1"}],
        "config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":"sha256:@2"}}"#;
    let index = r#"{"manifests":[{"digest":"sha256:@3","platform":{"architecture":"amd64"},
        "annotations":{"org.opencontainers.image.ref.name":"a"}}]}"#;
    let saved = r#"[{"Config":"@2","RepoTags":["a:b"],"Layers":["@0","@1"]}]"#;

    let blobs = [
        sample_archive(),
        whiteouts.into_inner().unwrap(),
        config.into(),
    ];
    let image = |folder: &str, others: &[(&str, &str)]| {
        let blob = |(number, blob): (u8, &Vec<u8>)| {
            [format!("{folder}@{number}\n").as_bytes(), blob].concat()
        };
        let others = others
            .iter()
            .map(|(path, text)| format!("{path}\n{text}").into());
        join((0..).zip(&blobs).map(blob).chain(others))
    };
    let oci = [
        ("blobs/sha256/@3", manifest),
        ("index.json", index),
        ("oci-layout", ""),
    ];
    vec![
        image("blobs/sha256/", &oci),
        image("", &[("manifest.json", manifest), ("version", "")]),
        image("", &[("manifest.json", saved)]),
    ]
}
