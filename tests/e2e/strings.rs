//! The `strings` pass.

use serde_json::{Value, json};

use crate::instructions::{analyze, subject};
use crate::support::cli::User;
use crate::support::images;

const NEEDLE: &str = "needle-in-a-haystack";

#[test]
fn a_string_is_followed_however_it_is_moved() {
    let (user, [_, from, to]) = subject();
    let search = |options: &[&str]| {
        analyze(
            &user,
            "run.trace",
            &[&["strings", "--from", &from, "--to", &to], options].concat(),
        )
    };
    let found = search(&["--find", NEEDLE, "--repeats", "99"]);
    let (total, finds) = found.split_last().unwrap();
    let spelled = finds[0]["address"].as_u64().unwrap();
    let story: Vec<_> = (finds.iter())
        .map(|find| {
            let [access, mode, symbol] =
                ["access", "mode", "symbol"].map(|field| find[field].as_str().unwrap());
            let offset = find["address"]
                .as_u64()
                .unwrap()
                .wrapping_sub(spelled - 4089);
            let file = symbol.split(['!', '+']).next().unwrap();
            assert_eq!(
                (mode == "kernel", &find["comm"]),
                (file == "vmlinux", &json!("subject"))
            );
            (
                access,
                file,
                Some(offset).filter(|&offset| offset < 3 * 4096),
                find["bytewise"] == true,
            )
        })
        .collect();
    let mut expected = vec![("write", "subject", Some(4089), false)];
    for round in 0..10 {
        expected.push(("read", "libc.so.6", Some(4089), false));
        expected.push(("write", "libc.so.6", Some(8192 + 100 * round), false));
    }
    // Into the pipe, and out of it a byte at a time.
    expected.push(("read", "vmlinux", Some(4089), false));
    expected.extend(
        [("write", false), ("read", false), ("write", true)]
            .map(|(how, bytewise)| (how, "vmlinux", None, bytewise)),
    );
    assert_eq!(story, expected);
    assert_eq!(
        (&total["listed"], &total["unlisted"]),
        (&json!(25), &json!(0))
    );

    user.write(
        "list",
        "\u{feff}absent\r\n\r\nHEX: 6e 65 65 64 6c 65 2d\r\n",
    );
    let found = search(&["--find-file", "list", "--find", NEEDLE, "--mode", "user"]);
    let totals = found.iter().filter(|finding| finding["kind"] == "total");
    let totals: Value = totals
        .map(|total| json!([total["string"], total["listed"], total["unlisted"]]))
        .collect();
    assert_eq!(
        totals,
        json!([
            ["absent", 0, 0],
            ["hex:6e6565646c652d", 9, 12],
            [NEEDLE, 9, 12]
        ])
    );
}

#[test]
fn what_a_device_stores_is_found() {
    let user = User::new();
    user.write("root.tar", images::busybox().file("note", NEEDLE).bytes());
    user.record(&["--rootfs", "root.tar"], &["cat", "/note"])
        .expect(0);
    let opened = analyze(
        &user,
        "run.trace",
        &["syscalls", "-p", "cat", "--calls", "openat"],
    );
    let from = opened.last().unwrap()["at"].to_string();
    let found = analyze(
        &user,
        "run.trace",
        &["strings", "--find", NEEDLE, "--from", &from],
    );
    assert_eq!(
        (&found[0]["mode"], &found[0]["pid"]),
        (&json!("device"), &Value::Null),
        "{found:?}"
    );
}

#[test]
fn bad_needles_are_refused() {
    let user = User::stranger();
    user.write("bad", "fine\n\nhex:123\n");
    user.write("wide", "t\0e\0x\0t\0");
    user.write("blank", "\n \n");
    for (option, phrase) in [
        ("--find=", "1 to 256 bytes"),
        ("--find-hex=xy", "two hexadecimal digits"),
        ("--find-file=bad", "line 3: give two"),
        ("--find-file=wide", "UTF-8"),
        ("--find-file=blank", "no search strings"),
        ("--find-file=/dev/zero", "limit of 1 MiB"),
    ] {
        user.run(&["analyze", "none.trace", "-a", "strings", option])
            .expect(2)
            .says(phrase);
    }
}
