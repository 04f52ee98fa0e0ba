//! `reprise store`

use std::fs;
use std::os::unix::fs::symlink;

use reprise_guest::rootfs::{Config, Rootfs};
use reprise_recorder::Base;
use reprise_schema::{ImageId, NamedImage, Trace};
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::User;

/// Each image's kind and names.
fn contents(user: &User) -> Vec<String> {
    let listing = user.run(&["store", "list", "--json"]).expect(0).json();
    let images = listing["images"].as_array().unwrap().iter();
    let mut rows: Vec<_> = images
        .map(|image| format!("{} {}", image["kind"].as_str().unwrap(), image["names"]))
        .collect();
    rows.sort();
    rows
}

/// Stores a prepared guest whose snapshot is no more than its magic number.
fn prepare(store: &Store, name: &str, image: ImageId) {
    let guest = Base {
        cpu: Default::default(),
        agent: Default::default(),
        snapshot: store
            .put(&[b"\x89RPRSNAP", name.as_bytes()].concat())
            .unwrap(),
        kernel: NamedImage {
            name: "kernel".into(),
            hash: ImageId::of(b"kernel"),
        },
        rootfs: Some(Rootfs {
            name: "disk".into(),
            image,
            size: 4096,
            config: Config::default(),
        }),
        shimmed: true,
        profile: Vec::new(),
    };
    guest.keep_as(store, name).unwrap();
}

#[test]
fn the_list_says_what_a_recording_needs() {
    let user = User::new();
    user.write("listed", "a file that only this test copies");
    user.record(&["--copy", "listed"], &["true"]).expect(0);
    let info = user.run(&["info", "run.trace", "--json"]).json();
    let listing = user.run(&["store"]).expect(0).text();
    for (role, kind) in [
        ("snapshot", "snapshot"),
        ("kernel", "kernel"),
        ("copy", "copied files"),
    ] {
        let image = info["images"]
            .as_array()
            .unwrap()
            .iter()
            .find(|image| image["role"] == role)
            .unwrap();
        let row = listing
            .lines()
            .find(|row| row.starts_with(&image["hash"].as_str().unwrap()[..16]))
            .unwrap();
        assert!(row.contains(kind) && row.contains(" MB  20"), "{row}");
    }
    assert!(listing.contains(&format!("({})", user.path("listed").display())));
    assert!(
        listing.contains("default-kernel")
            && listing.ends_with(&format!("in {}\n", user.home.display()))
    );
}

#[test]
fn a_trace_needs_what_is_removed() {
    let user = User::new();
    user.write("removed", "a file that only this test copies");
    user.record(&["--copy", "removed"], &["cat", "removed"])
        .expect(0);
    let info = user.run(&["info", "run.trace", "--json"]).json();
    let copy = info["images"]
        .as_array()
        .unwrap()
        .iter()
        .find(|image| image["role"] == "copy")
        .unwrap();
    let hash = copy["hash"].as_str().unwrap();

    let removed = user.run(&["store", "remove", &hash[..10]]).expect(0).text();
    assert!(removed.contains(
        "1 image, 0.1 MB, removed; traces that need any of these images no longer replay"
    ));
    user.run(&["replay", "run.trace"])
        .expect(2)
        .says(&format!("{hash} is not in the store"));
}

#[test]
fn a_prepared_guest_goes_with_its_snapshot_and_guards_its_disk() {
    let home = TempDir::new().unwrap();
    let store = Store::at(home.path());
    let user = User::with_store(home.path());
    assert!(
        user.run(&["store"])
            .expect(0)
            .text()
            .starts_with("0 images, 0.0 MB")
    );
    let disk = store.put(&[&[0; 1080][..], b"\x53\xef"].concat()).unwrap();
    store.set_name("rootfs-my \x1b[2Japp.tar", disk).unwrap();
    for name in ["web", "db"] {
        prepare(&store, name, disk);
    }
    assert!(
        user.run(&["store"])
            .text()
            .contains("root disk       my \\u{1b}[2Japp.tar (for ")
    );

    let disk = disk.to_string();
    user.run(&["store", "remove", "web", "typo"])
        .expect(2)
        .says("the store has no image typo");
    user.run(&["store", "remove", "web", &disk[..3]])
        .expect(2)
        .says("the store has no image");
    user.run(&["store", "remove", "web", &disk])
        .expect(2)
        .says("the prepared guest db needs the root disk");
    assert_eq!(contents(&user).len(), 5);

    fs::write(home.path().join("images/.new-killed"), "half").unwrap();
    user.run(&["store", "remove", "web"])
        .expect(0)
        .says("left unfinished");
    assert_eq!(
        contents(&user),
        [
            r#"prepared guest ["db"]"#,
            r#"root disk ["my \u001b[2Japp.tar"]"#,
            "snapshot []"
        ]
    );
    user.run(&["store", "remove", &disk, "db"]).expect(0);
    assert_eq!(fs::read_dir(home.path().join("images")).unwrap().count(), 0);
}

#[test]
fn a_word_that_fits_two_images_removes_neither() {
    let home = TempDir::new().unwrap();
    let store = Store::at(home.path());
    let user = User::with_store(home.path());
    let prefix = format!("{:.4}", store.put(b"one").unwrap());
    store
        .set_name(&prefix, store.put(b"another").unwrap())
        .unwrap();
    user.run(&["store", "remove", &prefix])
        .expect(2)
        .says("give one of those hashes");
    assert_eq!(contents(&user).len(), 2);
}

#[test]
fn only_what_nothing_names_or_needs_is_unused() {
    let home = TempDir::new().unwrap();
    let store = Store::at(home.path());
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let trace = user.path("run.trace");
    let owner = User::with_store(home.path());
    let needed = Trace::open(&trace).unwrap().header.images();
    store
        .set_name("named", store.put(b"named").unwrap())
        .unwrap();
    prepare(&store, "web", store.put(b"disk").unwrap());
    needed
        .iter()
        .for_each(|&id| symlink(Store::at(&user.home).path(id), store.path(id)).unwrap());
    let stray = store.put(b"stray").unwrap();

    let remove = [
        "store",
        "remove",
        "--json",
        "--unused-by",
        trace.to_str().unwrap(),
    ];
    owner
        .run(&[&remove[..], &["typo.trace"]].concat())
        .expect(2)
        .says("cannot read typo.trace");
    let removed = owner.run(&remove).expect(0).json();
    assert_eq!(removed["images"][0]["hash"], stray.to_string());
    assert_eq!(store.list().unwrap().len(), 4 + needed.len());
}
