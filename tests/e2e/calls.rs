//! The `calls` pass, with ltrace in the same guest as its oracle.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::pov_classify::script::Script;
use crate::pov_classify::truth::{Said, Toy};
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::service::client;

/// The calls are in the order in which they began.
fn calls(user: &User, options: &[&str], status: i32) -> Said {
    let mut found = user
        .run(&[&["analyze", "run.trace", "--json", "-a", "calls"], options].concat())
        .expect(status)
        .json_lines();
    found.sort_by_key(|finding| finding["at"].as_u64());
    Said(found)
}

/// Returns how many strings and results were compared.
fn agree(path: &str, arguments: &str) -> usize {
    let user = User::new();
    let name = path.rsplit('/').next().unwrap();
    user.write("words", "pear\napple\nfig\napple\n");
    let script = format!(
        "{path} {arguments} >/tmp/one; ltrace -s 64 -o /tmp/log {path} {arguments} >/tmp/two; cat /tmp/log"
    );
    let copies = [path, "/usr/bin/ltrace", "/etc/ltrace.conf", "words:/words"]
        .map(|copy| format!("--copy={copy}"));
    let log = user
        .record(
            &copies.each_ref().map(String::as_str),
            &["sh", "-c", &script],
        )
        .expect(0)
        .text();
    let theirs = Vec::from_iter(
        log.lines()
            .filter(|line| !line.starts_with(['<', '+', '-']))
            .filter_map(|line| line.split_once('(')),
    );

    // ltrace sees only the imports that have a stub of the usual kind.
    let relocations = client("objdump", &["-R", path]).text();
    let stubs = relocations
        .lines()
        .filter(|line| line.contains("JUMP_SLOT"));
    let stubs = BTreeSet::from_iter(stubs.map(|line| {
        line.split_whitespace()
            .last()
            .unwrap()
            .split('@')
            .next()
            .unwrap()
    }));
    let said = calls(&user, &["-p", name], 0);
    let all = said.all("call");
    let pid = &said.all("call")[0]["pid"];
    let ours = Vec::from_iter(
        all.into_iter()
            .filter(|call| call["pid"] == *pid && stubs.contains(call["name"].as_str().unwrap())),
    );
    assert_eq!(
        Vec::from_iter(ours.iter().map(|call| &call["name"])),
        Vec::from_iter(theirs.iter().map(|&(name, _)| name))
    );

    let mut compared = 0;
    for (call, (name, rest)) in ours.into_iter().zip(theirs) {
        let is_plain = |text: &&str| {
            !text.is_empty()
                && text.len() < 64
                && text
                    .chars()
                    .all(|it| it.is_alphanumeric() || "/_.-".contains(it))
        };
        if let Some(text) = rest
            .strip_prefix('"')
            .and_then(|rest| rest.split_once("\",").or(rest.split_once("\")")))
            .map(|(text, _)| text)
            .filter(is_plain)
            && call["decoded"][0]
                .as_str()
                .is_some_and(|first| !first.starts_with("0x"))
        {
            assert_eq!(call["decoded"][0], text, "{name}({rest}");
            compared += 1;
        }
        if let (Some(Ok(result)), Value::Number(_)) = (
            rest.rsplit_once("= ")
                .map(|(_, result)| result.parse::<i64>()),
            &call["returned"],
        ) {
            assert_eq!(
                call["returned"].as_i64().unwrap() as i32,
                result as i32,
                "{name}({rest}"
            );
            compared += 1;
        }
    }
    compared
}

#[test]
fn it_agrees_with_ltrace_on_sort() {
    assert!(agree("/usr/bin/sort", "-u /words") > 30);
}

#[test]
fn it_agrees_with_ltrace_on_grep() {
    assert!(agree("/usr/bin/grep", "-n ple /words") > 10);
}

#[test]
fn a_programs_own_functions_nest_and_an_unknown_one_is_named() {
    let user = User::new();
    let toy = Toy::new("menu");
    user.throw_script(
        &[&toy.path],
        &Script::default().word(2).word(3).filler(3),
        &[],
    );
    let said = calls(
        &user,
        &["-p", "menu", "--function", "s*_*,receive_word,absent"],
        3,
    );
    let shown = |call: &&Value| json!([call["name"], call["depth"]]);
    let nested = json!([
        ["receive_word", 0],
        ["sign_up", 0],
        ["set_name", 1],
        ["receive_word", 2]
    ]);
    assert_eq!(Value::from_iter(said.all("call").iter().map(shown)), nested);
    assert_eq!(
        [
            &said.all("call")[0]["result"],
            &said.all("call")[3]["result"]
        ],
        [2, 3]
    );
    assert_eq!(said.one("unknown-symbol")["name"], "absent");
}

#[test]
fn each_thread_has_a_track() {
    let user = User::new();
    let threaded = program("rewind");
    user.record(&[], &[&threaded]);
    let said = calls(
        &user,
        &["-o", "out", "--function", "work,main,pthread_*"],
        0,
    );
    let file = user.read(&format!(
        "out/run/{}",
        said.one("chrome-trace")["file"].as_str().unwrap()
    ));
    let trace: Value = serde_json::from_slice(&file).unwrap();
    let threads = |name: &str, value: &str| {
        let events = trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event[name] == value);
        Vec::from_iter(events.map(|event| (event["pid"].as_u64(), event["tid"].as_u64())))
    };
    let slices = threads("ph", "X");
    let tracks = BTreeSet::from_iter(threads("name", "thread_name"));
    assert_eq!(slices.len(), said.all("call").len());
    assert!(
        tracks == BTreeSet::from_iter(slices) && tracks.iter().any(|(pid, tid)| pid != tid),
        "{tracks:?}"
    );
}
