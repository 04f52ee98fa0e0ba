//! `reprise export files`

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::{images, text};

/// The index, and the contents of each file that it names.
fn export(user: &User, status: i32) -> Vec<(Value, Vec<u8>)> {
    user.run(&["export", "files", "run.trace", "-o", "out"])
        .expect(status);
    let entry = |line| {
        let entry: Value = serde_json::from_str(line).unwrap();
        let Some(name) = entry["file"].as_str() else {
            return (entry, Vec::new());
        };
        let bytes = user.read(&format!("out/run/{name}"));
        assert_eq!(entry["sha256"], format!("{:x}", Sha256::digest(&bytes)));
        (entry, bytes)
    };
    text(&user.read("out/run/index.jsonl"))
        .lines()
        .map(entry)
        .collect()
}

fn check_writer(recovered: &[(Value, Vec<u8>)]) {
    let (files, code): (Vec<_>, Vec<_>) = recovered
        .iter()
        .partition(|(entry, _)| entry["kind"] == "file");
    let line = |(entry, bytes): &&(Value, Vec<u8>)| {
        let [path, fate] = ["path", "fate"].map(|field| entry[field].as_str().unwrap());
        assert!(
            entry["comm"] == "writer" && entry["first_write"].as_u64() <= entry["at"].as_u64(),
            "{entry}"
        );
        assert_eq!(entry["executed"], path == "/memfd:dropped");
        let path = if path.starts_with("/tmp/#") {
            "#"
        } else {
            path.trim_start_matches("/tmp/")
        };
        format!("{path} {fate} {}", bytes.escape_ascii())
    };
    let mut expected = [
        "source kept abcdef",
        "writev kept one two",
        r"hole kept \x00\x00end",
        "sendfile kept bcd",
        "copied kept cde",
        "splice kept piped",
        "log kept first second",
        "/memfd:../\x1b[2J deleted in memory",
        "# deleted nameless",
        "deleted deleted gone",
        "truncated truncated long ago",
        "truncated kept now",
        "shredded overwritten secret",
        "shredded kept xxxxxx",
        "punched overwritten solid",
        r"punched kept \x00\x00lid",
        "after/target deleted old",
        "after/target kept new",
        "database kept t",
        r"/memfd:dropped deleted \x90\xc3",
    ]
    .map(String::from)
    .to_vec();
    expected.extend(('a'..='s').map(|letter| format!("database overwritten {letter}")));
    let mut lines: Vec<_> = files.iter().map(line).collect();
    [&mut lines, &mut expected]
        .into_iter()
        .for_each(|list| list.sort());
    assert_eq!(lines, expected);
    let with = |bytes: &[u8]| &files.iter().find(|(_, its)| its == bytes).unwrap().0;
    assert_eq!(
        [&with(b"new")["written_as"], &with(b"t")["skipped_versions"]],
        [&json!("/tmp/staged"), &json!(0)]
    );

    assert_eq!(
        code.len(),
        2,
        "{:?}",
        code.iter().map(|(entry, _)| entry).collect::<Vec<_>>()
    );
    for ((entry, bytes), number) in code.into_iter().zip(1..) {
        let start = entry["pc"].as_u64().unwrap() - entry["address"].as_u64().unwrap();
        assert_eq!(bytes[start as usize..][..6], [0xb8, number, 0, 0, 0, 0xc3]);
    }
}

#[test]
fn every_way_of_writing_and_destroying_is_seen_in_memory() {
    let user = User::new();
    user.record(&["--workdir", "/tmp"], &[&program("writer")])
        .expect(0);
    let recovered = export(&user, 0);
    check_writer(&recovered);
    assert_eq!(
        user.path("out/run").read_dir().unwrap().count(),
        recovered.len() + 1
    );

    user.run(&["export", "files", "run.trace", "-o", "out"])
        .expect(2)
        .says("--force");
    user.write("precious", "mine");
    fs::remove_file(user.path("out/run/index.jsonl")).unwrap();
    std::os::unix::fs::symlink(user.path("precious"), user.path("out/run/index.jsonl")).unwrap();
    let shown = user
        .run(&["export", "files", "run.trace", "-o", "out", "--force"])
        .expect(0)
        .text();
    assert!(user.read("precious") == b"mine" && !shown.contains('\x1b'));
}

#[test]
fn and_on_the_disk() {
    let user = User::new();
    let writer = program("writer");
    user.write("root.tar", images::busybox().bytes());
    let script =
        format!("cd /tmp; {writer}; sync; echo 3 >/proc/sys/vm/drop_caches; {writer} scattered");
    user.record(
        &["--rootfs", "root.tar", "--copy", &writer],
        &["sh", "-c", &script],
    )
    .expect(0);
    let mut recovered = export(&user, 0);
    let (_, scattered) = recovered.pop().unwrap();
    let block = |index: u8| {
        [if index.is_multiple_of(2) {
            b'a' + index / 2
        } else {
            0
        }; 4096]
    };
    assert!(scattered == (0..15).flat_map(block).collect::<Vec<_>>());
    check_writer(&recovered);
}

#[test]
fn a_file_that_changes_through_a_mapping_is_recovered_and_not_called_complete() {
    for root in [&[][..], &["--rootfs", "root.tar"]] {
        let user = User::new();
        user.write("root.tar", images::busybox().bytes());
        let writer = program("writer");
        user.record(
            &[root, &["--workdir", "/tmp", "--copy", &writer]].concat(),
            &[&writer, "mapped"],
        )
        .expect(0);
        let recovered = export(&user, 1);
        let found = recovered
            .iter()
            .map(|(entry, bytes)| json!([entry["kind"], entry["path"], text(bytes)]));
        assert_eq!(
            Value::from_iter(found),
            json!([
                ["file", "/tmp/mapped", "stored"],
                ["missed", "/tmp/mapped", ""]
            ])
        );
    }
}

#[test]
fn a_rename_is_followed_inside_a_chroot_and_out_of_it() {
    let user = User::new();
    let script = "mkdir -p /jail/d; cd /jail; touch busybox; mount --bind /reprise/busybox busybox
        chroot . /busybox sh -c 'echo a >/d/a; echo b >/d/b; /busybox mv /d/a /d/moved'
        mv d/b /escaped";
    user.shell(script).expect(0);
    let recovered = export(&user, 0);
    let names = recovered.iter().map(|(entry, _)| &entry["path"]);
    assert_eq!(Vec::from_iter(names), ["/d/moved", ".../escaped"]);
}

#[test]
fn a_path_without_end_loses_no_file() {
    let user = User::new();
    user.record(&["--workdir", "/tmp"], &[&program("writer"), "buried"])
        .expect(0);
    let recovered = export(&user, 1);
    let found: Value = recovered
        .iter()
        .map(|(entry, bytes)| json!([entry["path"], text(bytes)]))
        .collect();
    assert_eq!(
        found,
        json!([
            [null, ""],
            ["/tmp/sunk", "moved down"],
            [null, ""],
            [".../buried", "deep"]
        ])
    );
    assert_eq!(recovered[0].0["limit"], "path-depth");
    let message = recovered[2].0["message"].as_str().unwrap();
    assert!(
        message.contains("missed, because the limit of 2,048 names in one path"),
        "{message}"
    );
}

#[test]
fn what_is_not_all_there_is_not_called_complete() {
    let user = User::new();
    let summary = |status| {
        user.run(&[
            "export",
            "files",
            "run.trace",
            "-o",
            "out",
            "--force",
            "--json",
        ])
        .expect(status)
        .json()
    };
    let overwrite = |times: u32| {
        let script = format!(
            "i=0; while [ $i -le {times} ]; do echo $((i++)) 1<>/tmp/count; done; echo last >/tmp/other"
        );
        user.shell(&script).expect(0)
    };
    overwrite(22);
    let all = summary(0);
    assert_eq!(
        [&all["complete"], &all["files"]],
        [&json!(true), &json!(24)]
    );

    overwrite(10_002);
    assert_eq!(summary(1)["complete"], false);
    let index = Vec::from_iter(
        text(&user.read("out/run/index.jsonl"))
            .lines()
            .map(|line| line.parse::<Value>().unwrap()),
    );
    let [missed, limit, last, other] = &index[10_000..] else {
        panic!("{} entries", index.len())
    };
    let cause = "later versions of /tmp/count are missed, because the limit of 10,000 overwritten versions of one file";
    assert!(
        missed["message"].as_str().unwrap().starts_with(cause),
        "{missed}"
    );
    assert_eq!(limit["limit"], "file-versions");
    assert_eq!(
        [&last["skipped_versions"], &other["path"]],
        [&json!(2), &json!("/tmp/other")]
    );

    overwrite(0);
    let trace = user.read("run.trace");
    user.write("run.trace", &trace[..trace.len() - 1]);
    assert_eq!(summary(3)["complete"], false);
}
