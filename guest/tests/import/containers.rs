use std::fs;

use reprise_guest::rootfs::Config;
use serde_json::{Value, json};

use crate::archives::{Container, Layout, Tar, sha256};
use crate::bad_input::refused;
use crate::{Bench, Disk, gzip, zstd};

fn flattened<const N: usize>(layers: [Tar; N]) -> String {
    Disk::of(&Container::of(layers).docker())
        .listing()
        .join(" ")
}

fn saying(text: &str) -> Container {
    Container::of([Tar::new().file("says", text)])
}

fn on(platform: &str, mut descriptor: Value) -> Value {
    let mut parts = platform.split('/');
    descriptor["platform"] = json!({ "os": parts.next(), "architecture": parts.next(), "variant": parts.next().unwrap_or("") });
    descriptor
}

#[test]
fn whiteouts_hide_only_lower_layers() {
    let lower = || {
        Tar::new()
            .file("a/old", "1")
            .file("a/sub/old", "2")
            .file("b", "3")
    };
    assert_eq!(
        flattened([lower(), Tar::new().file(".wh.a", "").file(".wh.never", "")]),
        "b=3"
    );
    assert_eq!(
        flattened([
            lower(),
            Tar::new()
                .file(".wh.a", "")
                .file("b", "4")
                .file(".wh.b", "")
        ]),
        "b=4"
    );
    let new = "a/sub/new";
    let opaque = "a/.wh..wh..opq";
    for [first, second] in [[new, opaque], [opaque, new], [new, ".wh.a"], [".wh.a", new]] {
        let upper = Tar::new().file(first, "").file(second, "");
        assert_eq!(
            flattened([lower(), upper]),
            "a/ a/sub/ a/sub/new= b=3",
            "{first}, then {second}"
        );
    }
    assert_eq!(
        Disk::of(&Tar::new().file("b", "").file(".wh.b", "").bytes()).listing(),
        [".wh.b=", "b="]
    );
}

#[test]
fn a_layer_from_aufs_has_links_for_whiteouts() {
    let lower = Tar::new().file("a", "1").file("b", "2").file("c/old", "3");
    let upper = Tar::new()
        .file(".wh.a", "")
        .hard_link(".wh.b", ".wh.a")
        .hard_link("c/.wh..wh..opq", ".wh.a")
        .folder(".wh..wh.plnk", 0o700)
        .file(".wh..wh.plnk/12.34", "4")
        .hard_link("d", ".wh..wh.plnk/12.34");
    assert_eq!(flattened([lower, upper]), "c/ d=4");
}

#[test]
fn an_empty_word_clears_the_entry_point() {
    let image = Container {
        execution: json!({ "Entrypoint": [""], "Cmd": ["sh"] }),
        ..saying("")
    };
    let config = Bench::holding(&image.docker())
        .import("image")
        .unwrap()
        .config;
    assert_eq!((config.entrypoint, config.cmd), (vec![], vec!["sh".into()]));
}

#[test]
fn an_entry_replaces_another_kind_but_folders_merge() {
    let lower = Tar::new()
        .file("a/x", "")
        .file("b", "")
        .file("c/x", "")
        .symlink("d", "c");
    let upper = Tar::new()
        .file("a", "")
        .folder("b", 0o755)
        .folder("c", 0o700)
        .folder("d", 0o755)
        .file("d/y", "");
    let disk = Disk::of(&Container::of([lower, upper]).docker());
    assert_eq!(disk.listing().join(" "), "a= b/ c/ c/x= d/ d/y=");
    disk.has("/c", &["Mode: 0700"]);
}

#[test]
fn a_hard_link_outlives_its_first_name() {
    let layers = [
        Tar::new().file("first", "old").hard_link("second", "first"),
        Tar::new()
            .hard_link("third", "first")
            .file(".wh.second", ""),
        Tar::new().file("first", "new"),
    ];
    assert_eq!(flattened(layers), "first=new third=old");
}

#[test]
fn every_layout_gives_the_same_disk_and_configuration() {
    let again = || Tar::new().file("again", [0; 9000]);
    let mut image = Container::of([
        again(),
        Tar::new().file(".wh.again", ""),
        Tar::new(),
        again(),
    ]);
    // umoci leaves out the padding and the end marker.
    image
        .layers
        .push(Tar::new().file("last", "!").bytes()[..513].into());
    image.execution = json!({
        "Entrypoint": ["/init", "--"], "Cmd": null, "Env": ["A=b=c", "EMPTY="], "User": "www:1", "WorkingDir": "",
    });
    let bench = Bench::holding(&image.docker());
    fs::write(bench.path("docker.gz"), gzip(&image.docker())).unwrap();
    for (name, compress) in [
        ("gzip", gzip as fn(&[u8]) -> _),
        ("zstd", zstd),
        ("plain", <[u8]>::to_vec),
    ] {
        let mut layout = Layout::default();
        let manifest = layout.image(&image, compress);
        fs::write(
            bench.path(name),
            layout.archive(&[manifest.clone(), manifest]),
        )
        .unwrap();
    }
    let mut layout = Layout::default();
    let manifest = layout.image(&image, gzip);
    fs::write(bench.path("dir"), layout.dir(&manifest)).unwrap();
    let index = json!({ "manifests": [on("linux/amd64", manifest)] });
    let index = layout.blob("index.v1+json", index.to_string());
    fs::write(bench.path("dir-of-all"), layout.dir(&index)).unwrap();
    bench.shell("mkdir layout; tar xf gzip -C layout");

    let config = Config {
        is_container: true,
        entrypoint: vec!["/init".into(), "--".into()],
        env: vec![("A".into(), "b=c".into()), ("EMPTY".into(), String::new())],
        user: Some("www:1".into()),
        ..Config::default()
    };
    let first = bench.import("image").unwrap().image;
    for name in [
        "image",
        "docker.gz",
        "gzip",
        "zstd",
        "plain",
        "layout",
        "dir",
        "dir-of-all",
    ] {
        let rootfs = bench.import(name).unwrap();
        assert_eq!((rootfs.image, &rootfs.config), (first, &config), "{name}");
    }
    assert_eq!(
        bench.disk("image").listing(),
        [format!("again={}", "\0".repeat(9000)), "last=!".into()]
    );
}

#[test]
fn amd64_is_chosen_from_a_nested_index() {
    let mut layout = Layout::default();
    let signature = json!({ "config": layout.blob("empty", "{}"), "layers": [] });
    let manifests = [
        on(
            "linux/arm64",
            layout.image(
                &Container {
                    architecture: "arm64",
                    ..saying("arm")
                },
                gzip,
            ),
        ),
        on(
            "linux/386",
            layout.image(
                &Container {
                    architecture: "386",
                    ..saying("386")
                },
                gzip,
            ),
        ),
        on("linux/amd64", layout.image(&saying("amd64"), gzip)),
        on("linux/amd64/v3", layout.image(&saying("avx"), gzip)),
        on(
            "unknown/unknown",
            layout.image(&saying("attestation"), gzip),
        ),
        on(
            "linux/s390x",
            Layout::default().image(&saying("never pulled"), gzip),
        ),
        layout.blob("manifest.v1+json", signature.to_string()),
    ];
    let index = layout.blob(
        "index.v1+json",
        json!({ "manifests": manifests }).to_string(),
    );
    assert_eq!(
        Disk::of(&layout.archive(&[index])).listing(),
        ["says=amd64"]
    );
}

#[test]
fn a_cosign_signature_is_no_image() {
    let mut layout = Layout::default();
    let mut payload = layout.blob("", r#"{"critical":{}}"#);
    payload["mediaType"] = json!("application/vnd.dev.cosign.simplesigning.v1+json");
    let rootfs = json!({ "type": "layers", "diff_ids": [payload["digest"]] });
    let config = json!({ "architecture": "", "os": "", "config": {}, "rootfs": rootfs });
    let config = layout.blob("config.v1+json", config.to_string());
    let signature = json!({ "config": config, "layers": [payload] });
    let signature = layout.blob("manifest.v1+json", signature.to_string());
    let image = layout.image(&saying("signed"), gzip);
    let both = layout.archive(&[signature.clone(), image]);
    assert_eq!(Disk::of(&both).listing(), ["says=signed"]);
    refused(&layout.archive(&[signature]), "it lists no image");
}

#[test]
fn a_platform_that_was_not_pulled_is_passed_over() {
    let built_for = |architecture| Container {
        architecture,
        ..saying(architecture)
    };
    for (pulled, other) in [("amd64", "386"), ("386", "amd64"), ("amd64", "arm64")] {
        // An image's blobs are its layer, its configuration and its manifest.
        for lacking in [1, 2] {
            let mut layout = Layout::default();
            let other = layout.image(&built_for(other), gzip);
            layout.0.drain(..lacking);
            let manifests = [other, layout.image(&built_for(pulled), gzip)];
            let disk = Disk::of(&layout.archive(&manifests));
            assert_eq!(disk.listing(), [format!("says={pulled}")]);
        }
    }
}

#[test]
fn a_web_applications_manifest_makes_no_container() {
    assert_eq!(
        Disk::of(&Tar::new().file("manifest.json", "{}").bytes()).listing(),
        ["manifest.json={}"]
    );
}

#[test]
fn an_archive_must_hold_one_image_that_runs_here() {
    let arm = Container {
        architecture: "arm64",
        ..saying("arm")
    };
    refused(
        &arm.docker(),
        "it is for linux/arm64, and the guest is linux/amd64",
    );

    let mut layout = Layout::default();
    let absent = on(
        "linux/amd64",
        Layout::default().image(&saying("never pulled"), gzip),
    );
    let arm = on("linux/arm/v7", layout.image(&arm, gzip));
    refused(
        &layout.archive(&[absent.clone(), arm]),
        "it is for linux/arm/v7,",
    );
    refused(&layout.archive(&[absent]), "it is missing");
    refused(&layout.archive(&[]), "it lists no image");

    let tagged = ["web", "db"].map(|tag| {
        let mut manifest = layout.image(&saying(tag), gzip);
        manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
        manifest
    });
    refused(&layout.archive(&tagged), "several images (db, web)");
}

#[test]
fn a_changed_or_missing_part_is_named() {
    let image = Container {
        execution: json!({ "User": "nobody" }),
        ..saying("the truth")
    };
    let changed = |old: &str, new: &str| {
        let mut archive = image.docker();
        let at = archive
            .windows(old.len())
            .position(|bytes| bytes == old.as_bytes())
            .unwrap();
        archive[at..][..new.len()].copy_from_slice(new.as_bytes());
        archive
    };
    refused(
        &changed("the truth", "a fib"),
        "layer.tar): it is damaged (its contents do not match its digest)",
    );
    refused(
        &changed("nobody", "toor"),
        ".json: it is damaged (its contents do not match its digest)",
    );
    refused(
        &changed("\"Layers\":[", "\"Layers\":{"),
        "manifest.json: it is damaged (invalid type",
    );
    refused(
        &changed("\"Layers\"", "\"Others\""),
        "list different layers",
    );

    let mut layout = Layout::default();
    let manifest = layout.image(&image, gzip);
    let layer = sha256(&layout.0.remove(0));
    refused(
        &layout.archive(&[manifest]),
        &format!("layer 1 (blobs/sha256/{layer}): it is missing"),
    );
    refused(
        &layout.archive(&[json!({ "digest": "sha256:../../x" })]),
        "is not a SHA-256 digest",
    );
}
