//! The `taint` pass, on whole runs. Its rules have a property test of their own.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::pov_classify::script::Script;
use crate::pov_classify::truth::{Said, Toy};
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::images;

const FLAG: &str = "FLAG{0123456789abcdef}\n";

#[track_caller]
fn follow(user: &User, options: &[&str], status: i32) -> Said {
    Said(
        user.run(&[&["analyze", "run.trace", "--json", "-a", "taint"], options].concat())
            .expect(status)
            .json_lines(),
    )
}

/// The offsets that a finding has of its one source.
#[track_caller]
fn offsets(finding: &Value) -> &Value {
    let [only] = &finding["sources"].as_array().unwrap()[..] else {
        panic!("{finding}")
    };
    assert_eq!(finding["exact"], true);
    &only["offsets"]
}

fn through(finding: &Value) -> Vec<&str> {
    finding["through"]
        .as_array()
        .unwrap()
        .iter()
        .map(|hop| hop["comm"].as_str().unwrap())
        .collect()
}

/// Records a script that serves one client, which sends this.
fn serve(user: &User, script: &str, request: &str) -> String {
    user.write("flag", FLAG);
    user.write("serve", script);
    let client = format!(
        "nc -l -p 9 -e sh /serve & until printf '{request}' | nc 127.0.0.1 9; do :; done; wait"
    );
    user.record(
        &["--copy", "flag:/flag", "--copy", "serve:/serve"],
        &["sh", "-c", &client],
    )
    .expect(0)
    .text()
}

#[test]
fn a_flag_is_followed_through_a_pipe_and_base64_to_a_socket() {
    let user = User::new();
    let script = "echo welcome; cat /etc/passwd /flag /etc/passwd | base64 -w0; echo; head -c 9 /flag | tail -c 4 >/tmp/part";
    let answer = serve(&user, script, "");
    let before = user
        .run(&[
            "analyze",
            "run.trace",
            "--json",
            "-a",
            "syscalls",
            "-p",
            "cat",
        ])
        .json_lines();
    let before = before
        .iter()
        .find(|call| call["name"] == "sendfile")
        .unwrap()["result"]
        .as_u64()
        .unwrap();
    assert!(answer.starts_with("welcome\n") && !answer.contains("FLAG"));

    let said = follow(&user, &["--source", "file:/flag"], 0);
    // Neither the greeting nor the other files, though the same processes encode and send them.
    let sent = said.one("socket");
    assert_eq!(
        sent["labelled"],
        json!([[before * 8 / 6, ((before + FLAG.len() as u64) * 8 - 1) / 6]])
    );
    assert_eq!(
        (offsets(sent), &sent["how"]),
        (&json!([[0, FLAG.len() - 1]]), &json!("looked-up"))
    );
    assert_eq!(through(sent), ["cat", "base64"]);
    let kept = said.one("file");
    assert_eq!(
        [&kept["to"], &kept["data"], &kept["how"]],
        ["/tmp/part", "0123", "direct"]
    );
    assert_eq!(
        (offsets(kept), through(kept)),
        (&json!([[5, 8]]), vec!["head", "tail"])
    );

    let options = ["--source", "file:/flag", "--lookups", "off"];
    let plain = follow(&user, &options, 0);
    assert!(plain.all("socket").is_empty() && plain.one("file") == kept);
    assert_eq!(
        follow(&user, &[&options[..], &["--interpreter"]].concat(), 0).0,
        plain.0
    );
}

#[test]
fn a_client_is_followed_into_a_command_line() {
    let user = User::new();
    serve(
        &user,
        "read verb name; /reprise/busybox touch /tmp/$name",
        "make note\\n",
    );
    let said = follow(
        &user,
        &[
            "--source",
            "port:9",
            "--source",
            "port:10",
            "--source",
            "file:/flag",
        ],
        3,
    );
    let exec = said
        .all("argument")
        .into_iter()
        .find(|it| it["name"] == "execve" && it["value"] == "/tmp/note")
        .unwrap();
    assert_eq!(
        (offsets(exec), &exec["argument"]),
        (&json!([[5, 8]]), &json!(2))
    );
    let unread = Vec::from_iter(
        said.all("source-unread")
            .iter()
            .map(|finding| &finding["source"]),
    );
    assert_eq!(unread, ["port:10", "file:/flag"]);

    // Where the shell keeps each word depends on the lengths of those before.
    let has_compared = |said: &Said| said.0.iter().any(|finding| finding["how"] == "compared");
    assert!(
        !has_compared(&said)
            && has_compared(&follow(&user, &["--source", "port:9", "--comparisons"], 0))
    );
}

#[test]
fn standard_input_and_memory_are_sources() {
    let user = User::new();
    let mut recorder = user
        .recorder(&[], &["sh", "-c", "echo other | cat; cut -c 3-5"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    recorder
        .stdin
        .take()
        .unwrap()
        .write_all(b"abcdefg\n")
        .unwrap();
    assert!(recorder.wait().unwrap().success());
    let said = follow(&user, &["--source", "stdin"], 0);
    assert_eq!(
        (&said.one("pipe")["data"], offsets(said.one("pipe"))),
        (&json!("cde"), &json!([[2, 4]]))
    );

    let calls = user
        .run(&[
            "analyze",
            "run.trace",
            "--json",
            "-a",
            "syscalls",
            "-p",
            "sh",
        ])
        .json_lines();
    let write = calls.iter().find(|call| call["name"] == "write").unwrap();
    let source = format!(
        "memory:{}+3@{}",
        write["args"][1].as_u64().unwrap() + 1,
        write["at"]
    );
    let said = follow(&user, &["--source", &source], 0);
    let writes = Vec::from_iter(
        said.all("pipe")
            .into_iter()
            .map(|it| (it["comm"].clone(), it["labelled"].clone())),
    );
    assert_eq!(writes[0], (json!("sh"), json!([[1, 3]])));
}

#[test]
fn a_file_is_labelled_as_the_disk_brings_it() {
    let user = User::new();
    user.record(
        &["--rootfs", images::services()],
        &[
            "sh",
            "-c",
            "cat /usr/bin/redis-cli /usr/bin/nginx | tail -c 7",
        ],
    );
    let said = follow(&user, &["--source", "file:/usr/bin/nginx"], 0);
    let last = |finding: &Value| offsets(finding)[0][1].as_u64().unwrap();
    let sent = said.all("pipe");
    let tail = *said.all("pipe").last().unwrap();
    assert!(
        tail["comm"] == "tail" && last(tail) > 500_000 && last(tail) == last(sent[sent.len() - 2]),
        "{tail}"
    );
    assert_eq!(offsets(tail), &json!([[last(tail) - 6, last(tail)]]));
}

/// What was written to each file, and the stream that it came from.
fn copies(said: &Said) -> Value {
    let files = said.all("file").into_iter();
    Value::from_iter(files.map(|it| json!([it["to"], it["data"], it["sources"][0]["stream"]])))
}

#[test]
fn a_file_is_a_source_under_any_name() {
    let user = User::new();
    let script = "cd /tmp; mkdir in; for name in a b c d; do echo $name$name >in/$name; done; \
        ln in/a hard; mv in/b moved; ln -s in/c soft; echo ee >staged; ln staged old; mv staged in/e; \
        echo other >in/b.txt; for name in hard moved soft old in/b.txt; do head -c 2 $name >$name.copy; done";
    user.record(&[], &["sh", "-c", script]).expect(0);
    assert_eq!(
        copies(&follow(&user, &["--source", "file:/tmp/in/?"], 0)),
        json!([
            ["/tmp/hard.copy", "aa", "/tmp/hard"],
            ["/tmp/moved.copy", "bb", "/tmp/moved"],
            ["/tmp/soft.copy", "cc", "/tmp/in/c"],
            ["/tmp/old.copy", "ee", "/tmp/old"],
        ])
    );
    // Two sources may name one file. One that was written and never read is still unread.
    let sources = ["file:/tmp/soft", "file:/tmp/in/c", "file:/tmp/in/d"];
    let said = follow(&user, &sources.map(|it| ["--source", it]).concat(), 3);
    assert_eq!(copies(&said), json!([["/tmp/soft.copy", "cc", null]]));
    assert_eq!(said.one("source-unread")["source"], "file:/tmp/in/d");
}

#[test]
fn labels_cross_the_disk() {
    let user = User::new();
    user.write("flag", FLAG);
    let script = "head -c 9 /flag >/kept; sync; echo 3 >/proc/sys/vm/drop_caches; \
        dd if=/kept of=/back bs=1 skip=5 count=1 iflag=fullblock; dd if=/kept of=/direct iflag=direct";
    let options = ["--rootfs", images::services(), "--copy", "flag:/flag"];
    user.record(&options, &["sh", "-c", script]).expect(0);
    let said = follow(&user, &["--source", "file:/flag"], 0);
    let files = said
        .all("file")
        .into_iter()
        .map(|it| json!([it["to"], offsets(it)]));
    assert_eq!(
        Value::from_iter(files),
        json!([
            ["/kept", [[0, 8]]],
            ["/back", [[5, 5]]],
            ["/direct", [[0, 8]]]
        ])
    );
}

#[test]
fn standard_input_is_labelled_before_it_is_spliced() {
    let user = User::new();
    user.write("input", "abcdefgh");
    let movers = format!("{}:/movers", program("movers"));
    let mut recorder = user.recorder(
        &["--copy", &movers],
        &["sh", "-c", "/movers stdin; /movers stdin"],
    );
    let recorded = recorder
        .stdin(File::open(user.path("input")).unwrap())
        .status();
    assert!(recorded.unwrap().success());
    let said = follow(&user, &["--source", "stdin"], 0);
    let sent = said
        .all("socket")
        .into_iter()
        .map(|it| json!([it["data"], offsets(it)]));
    assert_eq!(
        Value::from_iter(sent),
        json!([["abcd", [[0, 3]]], ["efgh", [[4, 7]]]])
    );
}

#[test]
fn input_that_becomes_the_instruction_pointer_is_an_alert() {
    let user = User::new();
    let toy = Toy::new("callback");
    user.throw_script(
        &[&toy.path],
        &Script::default().word(24).filler(20).word(0x4142_4344),
        &[],
    );
    let said = follow(&user, &["--source", "stdin"], 1);
    assert_eq!(
        (offsets(said.one("jump")), &said.one("jump")["target"]),
        (&json!([[24, 27]]), &json!(0x4142_4344))
    );

    user.throw_script(&[&toy.path], &Script::default().word(16).filler(16), &[]);
    assert!(
        follow(&user, &["--source", "stdin"], 0)
            .all("jump")
            .is_empty()
    );
}

#[test]
fn an_encoded_part_of_the_flag_page_is_named() {
    let user = User::new();
    let toy = Toy::new("encoded");
    user.throw_script(
        &[&toy.path],
        &Script::default().word(7).read(16, "ALL"),
        &[],
    );
    let said = follow(&user, &["--source", "flag-page"], 0);
    let sent = Vec::from_iter(said.0.iter().filter(|finding| finding["data"].is_string()));
    assert_eq!(
        (sent.len(), offsets(sent[0]), &sent[0]["labelled"]),
        (1, &json!([[100, 103]]), &json!([[0, 7]]))
    );
}

#[test]
fn a_bad_source_is_named() {
    let user = User::new();
    let flaws = [
        ("flag", "give file:PATH"),
        ("file:flag", "whole path"),
        ("port:99999", "up to 65535"),
        ("memory:0x1000+4", "name the process or the position"),
        ("memory:sh:0x1000+0", "length must be"),
        ("memory:0x1000+4@soon", "count of instructions"),
    ];
    for (source, cause) in flaws {
        user.run(&["analyze", "run.trace", "-a", "taint", "--source", source])
            .expect(2)
            .says(cause);
    }
    user.run(&["analyze", "run.trace", "-a", "taint"])
        .expect(2)
        .says("needs --source");
}
