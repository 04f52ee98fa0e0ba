//! The manifests in the store's cache.

use std::sync::LazyLock;

use reprise_schema::ImageId;
use reprise_store::{BLOCK_SIZE, Store};
use tempfile::TempDir;

use crate::Target;

/// The start of a manifest says which file it is for, and must be right for the rest to be read.
const STAMP: usize = 24;

struct Fixture {
    folder: TempDir,
    contents: Vec<u8>,
    image: ImageId,
    manifest: Vec<u8>,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let store = Store::at(folder.path());
    let contents = Vec::from_iter((0..1 << 20).map(|at| (at / BLOCK_SIZE % 3) as u8));
    let image = store.put(&contents).unwrap();
    store.open(image).unwrap();
    let manifest = store.cached(&key(image)).unwrap();
    Fixture {
        folder,
        contents,
        image,
        manifest,
    }
});

fn key(image: ImageId) -> String {
    format!("manifest-{image}")
}

pub const MANIFEST: Target = Target {
    name: "manifest",
    run: |input| {
        let Fixture {
            folder,
            contents,
            image,
            manifest,
        } = &*FIXTURE;
        let store = Store::at(folder.path());
        store.cache(&key(*image), &[&manifest[..STAMP], input].concat());
        let blocks = store.open(*image).unwrap();
        let is_read = |(number, expected)| {
            blocks
                .read(number)
                .inspect(|block| assert!(block == expected))
                .is_ok()
        };
        let all_are_read = (0..).zip(contents.chunks(BLOCK_SIZE)).all(is_read);
        // A wrong manifest may raise a false alarm, but only once.
        assert!(store.get(*image).or_else(|_| store.get(*image)).is_ok());
        all_are_read
    },
    seeds: || vec![FIXTURE.manifest[STAMP..].into()],
};
