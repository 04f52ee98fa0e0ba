//! What the tests share.

pub mod cli;
pub mod decree;
pub mod guests;
pub mod images;
pub mod kernels;
pub mod library;
pub mod schema;
pub mod service;
pub mod terminal;
pub mod traces;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A folder that lasts between runs of the tests, so that the guest is fetched once.
pub fn lasting(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// A file of the manual must hold what the product says today. `REPRISE_BLESS=1` rewrites it.
#[track_caller]
pub fn assert_generated(path: &Path, current: &str) {
    if std::env::var_os("REPRISE_BLESS").is_some() {
        std::fs::write(path, current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "{} is out of date; run this test with REPRISE_BLESS=1",
        path.display()
    );
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn until(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
