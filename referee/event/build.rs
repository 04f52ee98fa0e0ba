//! Hashes the source that findings depend on.

use std::io::Result;
use std::path::Path;

use walkdir::WalkDir;

/// The passes, all that they stand on, and what turns their findings into verdicts and bookmarks.
const SOURCES: [&str; 9] = [
    "Cargo.lock",
    "analyzers",
    "base",
    "guest/decree",
    "investigator/debugger",
    "machine",
    "referee/event/src",
    "replayer",
    "schema",
];

fn main() -> Result<()> {
    let root = Path::new("../..");
    let mut hasher = blake3::Hasher::new();
    for source in SOURCES.map(|source| root.join(source)) {
        println!("cargo::rerun-if-changed={}", source.display());
        let entries = WalkDir::new(source).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.file_name() != "tests") {
            let path = entry?.into_path();
            if path.extension().is_some_and(|kind| {
                ["rs", "toml", "lock", "sql"]
                    .iter()
                    .any(|ours| kind == *ours)
            }) {
                hasher.update(path.as_os_str().as_encoded_bytes());
                hasher.update(blake3::hash(&std::fs::read(&path)?).as_bytes());
            }
        }
    }
    println!(
        "cargo::rustc-env=SOURCE_HASH={:.16}",
        hasher.finalize().to_hex().as_str()
    );
    Ok(())
}
