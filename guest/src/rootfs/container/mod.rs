//! Container images, as `docker save`, skopeo and OCI tools write them.

mod digest;
mod json;
mod layout;
mod select;

use std::io::Read;

use reprise_store::Store;
use serde::de::DeserializeOwned;

use self::digest::{Digest, Hashing};
use crate::rootfs::tree::{ROOT, Tree};
use crate::rootfs::{Config, Problem, format};

/// Registries take no larger manifest.
const MAX_JSON: u64 = 4 << 20;

/// Whether these files are a container image, and not themselves a root. A web application may have
/// a manifest.json too, but not beside files that are named by digest.
pub fn is_image(files: &Tree) -> bool {
    let has = |wanted: &dyn Fn(&str) -> bool| files.children(ROOT).any(|(name, _)| wanted(name));
    has(&|name| name == "oci-layout")
        || has(&|name| name == "manifest.json")
            && has(&|name| name == "blobs" || Digest::in_name(name).is_some())
}

/// Lays an image's layers over each other.
pub fn flatten(store: &Store, files: Tree) -> Result<(Tree, Config), Problem> {
    let image = select::select(&files)?;
    let digests = image.config.rootfs.diff_ids.unwrap_or_default();
    if digests.len() != image.layers.len() {
        return Err(Problem::damaged(
            "its manifest and its configuration list different layers",
        ));
    }
    let mut tree = Tree::new(store)?;
    for (index, (path, digest)) in image.layers.iter().zip(&digests).enumerate() {
        add_layer(&mut tree, &files, path, digest)
            .map_err(|problem| problem.within(&format!("layer {} ({path})", index + 1)))?;
    }
    Ok((tree, image.config.config.unwrap_or_default().into()))
}

/// `digest` is of the layer once it is decompressed, and every layout has that one.
fn add_layer(tree: &mut Tree, files: &Tree, path: &str, digest: &Digest) -> Result<(), Problem> {
    let mut layer = Hashing::new(format::decompress(
        files.open(path)?.ok_or(Problem::Missing)?,
    )?);
    tree.add_layer(&mut layer)?;
    layer.check(digest)
}

/// Reads a JSON file, and checks it if it is named by its digest.
fn read_json<T: DeserializeOwned>(files: &Tree, path: &str) -> Result<T, Problem> {
    let read = || {
        let mut file = Hashing::new(files.open(path)?.ok_or(Problem::Missing)?);
        let mut json = Vec::new();
        if file.by_ref().take(MAX_JSON).read_to_end(&mut json)? as u64 == MAX_JSON {
            return Err(Problem::impossible("it is over 4 MiB, which is the limit"));
        }
        Digest::in_name(path).map_or(Ok(()), |digest| file.check(&digest))?;
        serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json))
            .map_err(Problem::damaged)
    };
    read().map_err(|problem| problem.within(path))
}
