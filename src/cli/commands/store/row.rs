//! What each stored image is. The store itself knows only hashes and names.

use reprise_recorder::Base;
use reprise_schema::ImageId;
use reprise_store::{Store, Stored};

const COPY: &str = "copied files";
/// A magic number's offset and bytes, and what it marks.
const KINDS: [(usize, &[u8], &str); 5] = [
    (0, b"\x89RPRSNAP", "snapshot"),
    (0, b"\x7fELF", "program"),
    (257, b"ustar", COPY),
    (514, b"HdrS", "kernel"),
    (1080, b"\x53\xef", "root disk"),
];

/// One image of the store, as `reprise store` lists it.
pub struct Row {
    pub stored: Stored,
    pub kind: &'static str,
    /// Where copied files go in the guest.
    pub place: Option<String>,
    pub prepared: Option<Base>,
}

impl Row {
    /// A damaged image gets a row too, since it is the likeliest to be removed.
    pub fn read(store: &Store, stored: Stored) -> Self {
        if stored
            .names
            .iter()
            .any(|name| name.starts_with("prepared-"))
        {
            let prepared = store
                .get(stored.id)
                .ok()
                .and_then(|json| serde_json::from_slice(&json).ok());
            return Self {
                stored,
                kind: "prepared guest",
                place: None,
                prepared,
            };
        }
        let bytes = &store.peek(stored.id);
        let kind = KINDS
            .iter()
            .find(|(at, magic, _)| bytes.get(*at..at + magic.len()) == Some(magic));
        let kind = kind.map_or("other", |&(.., kind)| kind);
        Self {
            stored,
            kind,
            place: (kind == COPY).then(|| first_path(bytes)),
            prepared: None,
        }
    }

    /// Its names as users know them. A booted guest's name is only a hash of how it was booted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self
            .stored
            .names
            .iter()
            .filter(|name| !name.starts_with("snapshot-"));
        names.map(|name| {
            name.strip_prefix("prepared-")
                .or(name.strip_prefix("rootfs-"))
                .unwrap_or(name)
        })
    }

    /// Whether `word` is one of its names, or the start of its hash.
    pub fn matches(&self, word: &str) -> bool {
        self.names().any(|name| name == word)
            || word.len() >= 4 && self.stored.id.to_string().starts_with(word)
    }

    /// Whether it is a prepared guest that needs this image.
    pub fn needs(&self, id: ImageId) -> bool {
        self.prepared.as_ref().is_some_and(
            |Base {
                 snapshot,
                 kernel,
                 rootfs,
                 ..
             }| {
                [*snapshot, kernel.hash].contains(&id)
                    || rootfs.as_ref().is_some_and(|rootfs| rootfs.image == id)
            },
        )
    }
}

/// A tar starts with its first entry's path, unless that is long and has a record of its own.
fn first_path(tar: &[u8]) -> String {
    let field = if tar.starts_with(b"././@LongLink") {
        tar.get(512..1024)
    } else {
        tar.get(..100)
    };
    let path = field
        .unwrap_or_default()
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    format!("/{}", String::from_utf8_lossy(path))
}
