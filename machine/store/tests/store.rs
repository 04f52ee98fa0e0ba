use std::os::unix::fs::{FileExt, PermissionsExt};
use std::{fs, io, thread};

use reprise_schema::ImageId;
use reprise_store::{Store, StoreError};
use tempfile::TempDir;

fn empty() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::at(folder.path().join("store"));
    (folder, store)
}

fn images(store: &Store) -> usize {
    fs::read_dir(store.root().join("images")).unwrap().count()
}

#[test]
fn images_come_back_and_are_read_only() {
    let (_folder, store) = empty();
    for contents in [vec![], vec![7; 1 << 20]] {
        let id =
            store.put_with(|out| contents.chunks(1000).try_for_each(|part| out.write_all(part))).unwrap();
        assert_eq!(store.put(&contents).unwrap(), id);
        let image = store.get(id).unwrap();
        assert!(*image == *contents);
        assert_eq!(image.file().metadata().unwrap().permissions().mode() & 0o222, 0);
    }
    assert_eq!(images(&store), 2);
}

#[test]
fn reading_makes_no_folder_and_says_what_is_missing() {
    let (_folder, store) = empty();
    let id = ImageId::of(b"absent");
    let message = store.get(id).unwrap_err().to_string();
    for part in [&id.to_string(), store.root().to_str().unwrap(), "REPRISE_HOME"] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(store.name("kernel").unwrap(), None);
    assert_eq!(store.cached("index"), None);
    assert!(!store.root().exists());
}

#[test]
fn damage_is_found_and_mended() {
    let (_folder, store) = empty();
    let id = store.put(b"sound").unwrap();
    let streamed = || store.put_with(|out| out.write_all(b"sound"));
    for put in [&streamed as &dyn Fn() -> _, &|| store.put(b"sound")] {
        fs::remove_file(store.path(id)).unwrap();
        fs::write(store.path(id), b"wound").unwrap();
        assert!(matches!(store.verify(id), Err(StoreError::Damaged { .. })));
        put().unwrap();
        store.verify(id).unwrap();
    }
}

#[test]
fn a_failed_stream_leaves_nothing_and_does_not_blame_the_store() {
    let (_folder, store) = empty();
    let error = store.put_with(|out| out.write_all(b"half").and(Err(io::Error::other("gone")))).unwrap_err();
    assert_eq!(error.to_string(), "gone");
    assert_eq!(images(&store), 0);
}

#[test]
fn writers_may_race() {
    let (_folder, store) = empty();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| store.verify(store.put(&[1; 100_000]).unwrap()).unwrap());
        }
    });
    assert_eq!(images(&store), 1);
}

#[test]
fn any_text_is_a_name_or_a_key() {
    let (folder, store) = empty();
    for key in ["kernel", "../../outside", "", &"long".repeat(100)] {
        let id = store.put(key.as_bytes()).unwrap();
        store.set_name(key, id).unwrap();
        store.cache(key, b"old");
        store.cache(key, key.as_bytes());
        assert_eq!(store.name(key).unwrap(), Some(id));
        assert_eq!(store.cached(key).unwrap(), key.as_bytes());
        fs::remove_file(store.path(id)).unwrap();
        assert_eq!(store.name(key).unwrap(), None);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn holes_take_no_space() {
    let (_folder, store) = empty();
    let id = store.put_file(|file| file.write_all_at(b"end", 8 << 20).map_err(StoreError::Contents)).unwrap();
    assert_eq!(id, ImageId::of(&[&vec![0; 8 << 20][..], b"end"].concat()));
    assert!(store.list().unwrap()[0].size < 1 << 20);
}

#[test]
fn an_image_is_listed_and_removed_with_its_names() {
    let (_folder, store) = empty();
    assert!(store.list().unwrap().is_empty());
    let (named, other) = (store.put(b"named").unwrap(), store.put(b"other").unwrap());
    for (name, id) in [("plain", named), ("../not plain\n", named), ("kept", other)] {
        store.set_name(name, id).unwrap();
    }
    let listed = store.list().unwrap().into_iter().find(|image| image.id == named).unwrap();
    assert_eq!(listed.names, ["../not plain\n", "plain"]);

    store.remove(&listed).unwrap();
    assert!(!store.contains(named));
    store.put(b"named").unwrap();
    assert_eq!([store.name("plain").unwrap(), store.name("kept").unwrap()], [None, Some(other)]);
}

#[test]
fn only_a_dead_writers_file_is_abandoned() {
    let (_folder, store) = empty();
    let id = store.put_file(|file| {
        file.write_all_at(b"alive", 0).unwrap();
        fs::write(store.root().join("images/.new-dead"), [1; 5000]).unwrap();
        store.remove_abandoned().map(|size| assert!(size >= 5000))
    });
    store.verify(id.unwrap()).unwrap();
    assert_eq!(images(&store), 1);
}
