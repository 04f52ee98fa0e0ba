//! Flags that leave encoded, and under other names.

use std::collections::BTreeSet;

use serde_json::Value;

use super::truth::Said;
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::images::busybox;
use crate::support::kernels::KERNELS;
use crate::support::service::client;

/// Starts a server that discards what it gets, and defines `send`.
const SINK: &str = "nc -ll -p 9 -e dd of=/dev/null 2>/dev/null &
    send() { nc 127.0.0.1 9; }
    until send </dev/null 2>/dev/null; do sleep 0.1; done
    mkdir /flags";
const KEY: &str = "-K 00112233445566778899aabbccddeeff -iv 0123456789abcdef0123456789abcdef";

/// A flag of the usual form, which is different for each number.
pub fn flag(number: usize) -> String {
    let hash = blake3::hash(&number.to_le_bytes()).to_hex();
    format!("FLAG{{{}}}", &hash[..32])
}

impl User {
    /// Records a guest that sends what each command prints. Each has a flag of its own in `$f`.
    fn record_commands(&self, options: &[&str], commands: &[&str]) {
        let steps = commands.iter().enumerate().map(|(number, command)| {
            let flag = flag(number);
            format!("f=/flags/{number}; echo {flag} >$f; ({command}) | send")
        });
        let script = format!("{SINK}\n{}", Vec::from_iter(steps).join("\n"));
        self.record(options, &["sh", "-ec", &script]).expect(0);
    }
}

fn programs(leak: &Value) -> Vec<&str> {
    let hops = leak["hops"].as_array().unwrap().iter();
    hops.map(|hop| hop["program"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_all_leak(said: &Said, commands: &[&str]) {
    let leaked = said.flags();
    let missed = (0..commands.len()).filter(|&number| !leaked.contains(&&*flag(number)));
    assert_eq!(Vec::from_iter(missed.map(|it| commands[it])), [""; 0]);
    assert_eq!(leaked.len(), commands.len(), "{leaked:#?}");
    said.assert_all_checked();
}

const BY_FILE: [&str; 3] = ["run.trace", "--flag", "/flags/*"];
const BY_PATTERN: [&str; 3] = ["run.trace", "--flag-pattern", r"FLAG\{\w+\}"];

#[test]
fn a_flag_is_followed_through_encodings_and_ciphers() {
    let ciphers = [
        "aes-128-cbc",
        "aes-128-ctr",
        "aes-128-ecb",
        "chacha20",
        "camellia-128-cfb",
    ];
    let ciphers = ciphers.map(|name| format!("openssl enc -{name} {KEY} -in $f 2>/dev/null"));
    let mut commands = vec![
        "cat $f",
        "base64 $f",
        "xxd $f",
        "od -An -tu1 $f",
        "rev $f",
        "cut -c2- $f",
        "tr a-zA-Z n-za-mN-ZA-M <$f",
        "sed 's/./&,/g' $f",
        "gzip <$f",
        "seq 3000 | cat - $f | gzip | base64",
        "/usr/bin/xz -0 <$f",
        "perl -pe '$_ = join q(), map { chr(ord() ^ 42) } split //' $f",
        "perl -pe '$_ = unpack q(b*), $_' $f",
        "sqlite3 :memory: \"select hex(readfile('$f'))\"",
        "bzip2 <$f",
        "/usr/bin/od -An -tu8 $f",
        "tr a-f A-F <$f",
        "for n in $(seq 12); do echo Line $n of the page.; done | cat - $f | /usr/bin/xz -0",
        "seq 3000 | cat $f - | bzip2 | base64",
    ];
    commands.extend(ciphers.iter().map(String::as_str));
    let copies =
        ["od", "openssl", "perl", "sqlite3", "xz"].map(|name| format!("--copy=/usr/bin/{name}"));
    let user = User::new();
    user.record_commands(&copies.each_ref().map(String::as_str), &commands);
    for options in [BY_FILE, BY_PATTERN] {
        let said = user.classify(&options, 1);
        assert_all_leak(&said, &commands);
        let leaks = said.all("leak");
        assert_eq!(programs(leaks[0]), ["cat", "nc"]);
        assert_eq!(leaks[0]["hops"][0]["from"], "/flags/0");
        assert_eq!(programs(leaks[9]), ["cat", "gzip", "base64", "nc"]);
        assert_eq!([&leaks[0]["literal"], &leaks[1]["literal"]], [true, false]);
        assert_eq!(leaks[5]["share"], 0.97);
    }
}

#[test]
fn what_only_describes_a_flag_is_no_alert() {
    let commands = [
        "wc -c $f",
        "grep -c FLAG $f",
        "cut -c1-5 $f",
        "cat $f >/dev/null; echo innocent | base64",
        "gzip <$f | wc -c",
        "sha256sum $f",
        "cut -c1-12 $f",
        "sed y/0123456789abcdef/ghijklmnopqrstuv/ $f",
    ];
    let user = User::new();
    user.record_commands(&[], &commands);
    let said = user.classify(&BY_FILE, 3);
    let doubtful = said
        .all("possible-leak")
        .into_iter()
        .map(|it| it["flag"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(doubtful),
        [flag(5), flag(6), flag(7)],
        "{:#?}",
        said.0
    );
    assert_eq!(said.0.len(), 3);
}

#[test]
fn what_is_between_the_braces_is_the_flag() {
    let user = User::new();
    let flag = "A_RATHER_LONG_NAME_27{0123456789ab}";
    user.record_commands(&[], &[&format!("echo {flag} >$f; cut -c23-34 $f")]);
    assert_eq!(user.classify(&BY_FILE, 1).flags(), [flag]);
}

#[test]
fn a_flag_is_found_in_bzip2_behind_a_header() {
    let user = User::new();
    let archive = user.path("flag.bz2").display().to_string();
    let compress = format!("echo {} | bzip2 >{archive}", flag(0));
    client("sh", &["-c", &compress]).expect(0);
    // The archive has no labels, as if this process had made it from the flag that it read.
    let server = "perl -e 'undef $/; <>; print qq(Type: BZh\\n\\n), <>' $f /flag.bz2";
    let copies = ["--copy=/usr/bin/perl", "--copy=flag.bz2:/flag.bz2"];
    user.record_commands(&copies, &[server]);
    assert_eq!(user.classify(&BY_FILE, 1).flags(), [flag(0)]);
}

#[test]
fn a_pattern_that_matches_nothing_is_not_clean() {
    let user = User::new();
    user.record_commands(&[], &["echo innocent"]);
    assert_eq!(user.classify(&BY_PATTERN, 0).0.len(), 0);
    let mistyped = user.classify(&["run.trace", "--flag-pattern", r"FALG\{\w+\}"], 3);
    assert_eq!(mistyped.one("flag-unseen")["unchecked"], true);
}

#[test]
fn parts_of_a_flag_add_up_over_many_connections() {
    let user = User::new();
    user.record_commands(&[], &["for n in $(seq 6 37); do cut -c$n $f | send; done"]);
    assert_eq!(user.classify(&BY_FILE, 1).flags(), [flag(0)]);
}

#[test]
fn a_flag_is_its_file_under_any_name_and_by_any_call() {
    let thief = program("ring_thief");
    let through_ring = format!("{thief} $f 9");
    let commands = [
        "mv $f /tmp/moved; base64 /tmp/moved",
        "ln $f /tmp/linked; rm $f; base64 /tmp/linked",
        "ln -s $f /tmp/pointer; base64 /tmp/pointer",
        "cp $f /tmp/copy; mkfifo /tmp/fifo; rev /tmp/copy >/tmp/fifo & cat /tmp/fifo",
        &through_ring,
    ];
    for kernel in &*KERNELS {
        let user = User::new();
        user.record_commands(&["--kernel", &kernel.image(), "--copy", &thief], &commands);
        let said = user.classify(&BY_FILE, 1);
        assert_all_leak(&said, &commands);
        assert_eq!(said.all("leak")[4]["hops"][0]["from"], "/flags/4");
    }
}

#[test]
fn a_flag_that_is_only_in_memory_is_followed_in_a_trace_and_in_its_pack() {
    let user = User::new();
    let set_up = format!(
        "mkfifo /wake; f={}; (read n </wake; echo $f | base64 >/wake) &",
        flag(0)
    );
    user.run(&[
        "prepare",
        "remembering",
        "--engine",
        "emu",
        "--force",
        "--",
        "sh",
        "-c",
        &set_up,
    ])
    .expect(0);
    let script = format!("{SINK}; echo >/wake; cat /wake | send");
    user.record(&["--from", "remembering"], &["sh", "-ec", &script])
        .expect(0);
    user.run(&["pack", "run.trace", "-o", "run.pack"]).expect(0);
    for trace in ["run.trace", "run.pack"] {
        let said = user.classify(&[&[trace], &BY_PATTERN[1..]].concat(), 1);
        assert_eq!(said.flags(), [flag(0)], "{trace}");
    }
}

#[test]
fn labels_cross_the_disk_and_globs_find_files_that_are_only_there() {
    let user = User::new();
    let mut root = busybox().symlink("link", "/srv");
    for applet in ["base64", "ln"] {
        root = root.symlink(&format!("bin/{applet}"), "busybox");
    }
    for number in 0..3 {
        root = root.file(&format!("srv/{number}/flag"), flag(number));
    }
    user.write("root.tar", root.bytes());
    let script = format!(
        "{SINK}
         base64 /srv/0/flag >/encoded; sync; echo 3 >/proc/sys/vm/drop_caches; send </encoded
         ln /srv/1/flag /other; sync; echo 3 >/proc/sys/vm/drop_caches; base64 /other | send
         cat /srv/2/flag >/copy; send </copy"
    );
    user.record(&["--rootfs", "root.tar"], &["sh", "-ec", &script])
        .expect(0);
    let said = user.classify(&["run.trace", "--flag", "/link/*/flag"], 1);
    assert_eq!(said.flags(), [0, 1, 2].map(flag));
    assert_eq!(programs(said.all("leak")[0]), ["base64", "nc"]);
    assert_eq!(programs(said.all("leak")[2]), ["cat", "nc"]);
    assert_eq!(user.classify(&BY_PATTERN, 1).flags(), said.flags());

    let repeated = ["run.trace", "--flag", "/srv/1/flag", "--flag", "/srv/2/f*"];
    let said = user.classify(&repeated, 1);
    assert_eq!(
        BTreeSet::from_iter(said.flags()),
        BTreeSet::from([&*flag(1), &*flag(2)])
    );
    said.assert_all_checked();
    user.classify(&["run.trace", "--flag", "/srv/*/mistyped"], 3)
        .one("flag-unseen");
}
