//! What `syscalls` and `taint` make of io_uring, and of the other ways to move bytes without a
//! plain read or write, on both of Debian's kernels.

use serde_json::{Value, json};

use crate::pov_classify::truth::Said;
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::kernels::{KERNELS, Unpacked};

/// Runs `/movers` in each of these ways, under the way's name.
fn record(kernel: &Unpacked, ways: &str) -> User {
    let user = User::new();
    user.write("flag", "FLAG{0123456789abcdef}");
    let movers = format!("{}:/movers", program("movers"));
    let options = [
        "--kernel",
        &kernel.image(),
        "--copy",
        &movers,
        "--copy",
        "flag:/flag",
    ];
    let script =
        format!("for way in {ways}; do cp /movers /tmp/$way; /tmp/$way $way || exit; done");
    user.record(&options, &["sh", "-c", &script]).expect(0);
    user
}

#[track_caller]
fn analyze(user: &User, options: &[&str], status: i32) -> Said {
    let args = [&["analyze", "run.trace", "--json", "-a"], options].concat();
    Said(user.run(&args).expect(status).json_lines())
}

/// For each write that `taint` lists: its process, its kind, its data, and their offsets in the
/// source.
fn writes(said: &Said) -> Value {
    let all = said.0.iter().filter(|finding| finding["data"].is_string());
    Value::from_iter(all.map(|it| {
        json!([
            it["comm"],
            it["kind"],
            it["data"],
            it["sources"][0]["offsets"]
        ])
    }))
}

#[test]
fn operations_are_listed_and_followed_whichever_thread_carries_them_out() {
    let ways = ["inline", "worker", "polled"];
    for kernel in KERNELS.iter() {
        let user = record(kernel, &ways.join(" "));
        for way in ways {
            let said = analyze(&user, &["syscalls", "-p", way], 0);
            let operations = said.all("operation");
            let line = |it: &&Value| {
                let message = it["message"].as_str().unwrap();
                message
                    .split(" <")
                    .next()
                    .unwrap()
                    .replace("[io_uring] ", "")
            };
            assert_eq!(
                Vec::from_iter(operations.iter().map(line)),
                [
                    r#"openat(AT_FDCWD, "/missing", O_RDONLY) = -1 ENOENT (No such file or directory)"#,
                    r#"openat(AT_FDCWD, "/flag", O_RDONLY) = 8"#,
                    r#"read(8, "0123", 4, 5) = 4"#,
                    r#"send(4, "0123", 4, 0) = 4"#,
                    "splice(8, 9, 7, -1, 3, 0) = 3",
                    "splice(6, -1, 4, -1, 3, 0) = 3",
                ],
                "{way} on {}",
                kernel.series
            );
            let caller = &said.all("syscall")[0]["tid"];
            for (number, operation) in operations.iter().enumerate() {
                assert_eq!(
                    (&operation["tid"], &operation["user_data"]),
                    (caller, &json!(number))
                );
                assert_eq!(operation["polled"] == true, way == "polled");
            }
            assert_eq!(operations[0]["result"], -2);
            // Which of the others need a worker depends on the kernel.
            let is_inline = |it: &&Value| it["completed_by"].is_null();
            assert_eq!(operations.iter().any(is_inline), way == "inline", "{way}");
        }

        let expected = ways.map(|way| {
            [
                json!([way, "socket", "0123", [[5, 8]]]),
                json!([way, "pipe", "456", [[9, 11]]]),
                json!([way, "socket", "456", [[9, 11]]]),
            ]
        });
        let said = analyze(&user, &["taint", "--source", "file:/flag"], 0);
        assert_eq!(writes(&said), json!(expected.concat()), "{}", kernel.series);
    }
}

#[test]
fn a_client_is_followed_through_provided_buffers_batches_and_splices() {
    for kernel in KERNELS.iter() {
        let user = record(kernel, "multishot batches splices");
        let said = analyze(
            &user,
            &["syscalls", "-p", "multishot", "--calls", "recv"],
            0,
        );
        let results = said.0.iter().map(|it| json!([it["result"], it["more"]]));
        assert_eq!(
            Value::from_iter(results),
            json!([[4, true], [4, true], [0, null]])
        );
        assert_eq!(
            [&said.0[0]["decoded"][1], &said.0[1]["decoded"][1]],
            ["abcd", "efgh"]
        );

        assert_eq!(
            writes(&analyze(&user, &["taint", "--source", "port:9"], 0)),
            json!([
                ["multishot", "socket", "efgh", [[4, 7]]],
                ["batches", "socket", "def", [[3, 5]]],
                ["batches", "socket", "abc", [[0, 2]]],
                ["splices", "pipe", "abcdefgh", [[0, 7]]],
                ["splices", "socket", "abc", [[0, 2]]],
                ["splices", "pipe", "de", [[3, 4]]],
                ["splices", "file", "defgh", [[3, 7]]],
            ]),
            "{}",
            kernel.series
        );
    }
}

#[test]
fn the_operations_of_linux_5_10_are_unchecked() {
    let user = record(&Unpacked::of("bullseye"), "inline");
    for pass in [&["syscalls"][..], &["taint", "--source", "file:/flag"]] {
        let said = analyze(&user, pass, 3);
        let message = said.one("unreadable")["message"].as_str().unwrap();
        assert!(message.contains("io_issue_defs"), "{message}");
    }
}

#[test]
fn what_cannot_be_followed_is_said() {
    let user = record(&KERNELS[0], "message inline");
    let said = analyze(&user, &["taint", "--source", "file:/flag"], 3);
    let message = said.one("unfollowed")["message"].as_str().unwrap();
    assert!(message.contains("`recvmsg`"), "{message}");
}
