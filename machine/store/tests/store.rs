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
        let id = store
            .put_with(|out| {
                contents
                    .chunks(1000)
                    .try_for_each(|part| out.write_all(part))
            })
            .unwrap();
        assert_eq!(store.put(&contents).unwrap(), id);
        let image = store.get(id).unwrap();
        assert!(*image == *contents);
        assert_eq!(
            image.file().metadata().unwrap().permissions().mode() & 0o222,
            0
        );
    }
    assert_eq!(images(&store), 2);
}

#[test]
fn reading_makes_no_folder_and_says_what_is_missing() {
    let (_folder, store) = empty();
    let id = ImageId::of(b"absent");
    let message = store.get(id).unwrap_err().to_string();
    for part in [
        &id.to_string(),
        store.root().to_str().unwrap(),
        "REPRISE_HOME",
    ] {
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
    let error = store
        .put_with(|out| out.write_all(b"half").and(Err(io::Error::other("gone"))))
        .unwrap_err();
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
    let id = store
        .put_file(|file| {
            file.write_all_at(b"end", 8 << 20)
                .map_err(StoreError::Contents)
        })
        .unwrap();
    assert_eq!(id, ImageId::of(&[&vec![0; 8 << 20][..], b"end"].concat()));
    assert!(store.list().unwrap()[0].size < 1 << 20);
}

#[test]
fn an_image_is_listed_and_removed_with_its_names() {
    let (_folder, store) = empty();
    assert!(store.list().unwrap().is_empty());
    let named = store.put(b"named").unwrap();
    let other = store.put(b"other").unwrap();
    for (name, id) in [("plain", named), ("../not plain\n", named), ("kept", other)] {
        store.set_name(name, id).unwrap();
    }
    let listed = store
        .list()
        .unwrap()
        .into_iter()
        .find(|image| image.id == named)
        .unwrap();
    assert_eq!(listed.names, ["../not plain\n", "plain"]);

    store.remove(&listed).unwrap();
    assert!(!store.contains(named));
    store.put(b"named").unwrap();
    assert_eq!(
        [store.name("plain").unwrap(), store.name("kept").unwrap()],
        [None, Some(other)]
    );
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

/// Data, a hole, a block of written zeros and a last block that is cut short. It is large enough
/// for a manifest.
fn sparse(store: &Store, random: &mut fastrand::Rng) -> (ImageId, Vec<u8>) {
    let mut contents = vec![0; (3 << 20) + random.usize(1..4096)];
    let pieces = [
        0..random.usize(1..20_000),
        1 << 20..(1 << 20) + 4096,
        2 << 20..contents.len(),
    ];
    random.fill(&mut contents[pieces[0].clone()]);
    random.fill(&mut contents[pieces[2].clone()]);
    let write = |file: &fs::File| {
        pieces
            .iter()
            .try_for_each(|at| file.write_all_at(&contents[at.clone()], at.start as u64))
    };
    let id = store
        .put_file(|file| write(file).map_err(StoreError::Contents))
        .unwrap();
    assert_eq!(id, ImageId::of(&contents));
    (id, contents)
}

/// Changes an image as decay would, and returns the store as a new process sees it.
fn decay(store: &Store, id: ImageId, change: impl FnOnce(&fs::File)) -> Store {
    let modified = store.path(id).metadata().unwrap().modified().unwrap();
    fs::set_permissions(store.path(id), fs::Permissions::from_mode(0o600)).unwrap();
    let file = fs::File::options()
        .write(true)
        .open(store.path(id))
        .unwrap();
    change(&file);
    file.set_modified(modified).unwrap();
    Store::at(store.root())
}

#[test]
fn any_flipped_bit_is_found_in_its_own_block_and_in_no_other() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let (_folder, store) = empty();
        let (id, mut contents) = sparse(&store, &mut random);
        let at = random.usize(..contents.len());
        let flipped = contents[at] ^ 1 << random.u8(..8);
        let store = decay(&store, id, |file| {
            file.write_all_at(&[flipped], at as u64).unwrap()
        });

        let blocks = store.open(id).unwrap();
        contents.resize(contents.len().next_multiple_of(4096) + 4096, 0);
        for (number, expected) in contents.chunks(4096).enumerate() {
            match blocks.read(number as u64) {
                Ok(block) => assert!(block == expected && number != at / 4096),
                Err(error) => {
                    assert!(matches!(error, StoreError::Damaged { .. }) && number == at / 4096)
                }
            }
        }
        assert!(store.is_damaged(id));
    }
}

#[test]
fn a_whole_image_is_refused_for_a_bit_a_new_hole_or_a_new_length() {
    let changes: [fn(&fs::File); 4] = [
        |file| file.write_all_at(&[1], 900_000).unwrap(),
        |file| {
            let length = file.metadata().unwrap().len();
            file.set_len(2 << 20)
                .and_then(|()| file.set_len(length))
                .unwrap();
        },
        |file| file.set_len(2 << 20).unwrap(),
        |file| file.set_len(4 << 20).unwrap(),
    ];
    for change in changes {
        let (_folder, store) = empty();
        let (id, contents) = sparse(&store, &mut fastrand::Rng::with_seed(2));
        assert!(*Store::at(store.root()).get(id).unwrap() == *contents);
        assert!(matches!(
            decay(&store, id, change).get(id),
            Err(StoreError::Damaged { .. })
        ));
    }
}

#[test]
fn a_manifest_grows_with_the_data_and_not_with_the_holes() {
    let (_folder, store) = empty();
    let id = store
        .put_file(|file| {
            file.write_all_at(b"end", 1 << 30)
                .map_err(StoreError::Contents)
        })
        .unwrap();
    assert!(store.cached(&format!("manifest-{id}")).unwrap().len() < 100);
    assert!(
        Store::at(store.root())
            .open(id)
            .unwrap()
            .read(1 << 18)
            .unwrap()
            .starts_with(b"end")
    );
}

#[test]
fn an_image_that_is_held_is_not_removed() {
    let (_folder, store) = empty();
    let held = store.hold(store.put(b"needed").unwrap()).unwrap();
    let listed = &store.list().unwrap()[0];
    assert!(matches!(store.remove(listed), Err(StoreError::InUse(_))));
    drop(held);
    store.remove(listed).unwrap();
}
