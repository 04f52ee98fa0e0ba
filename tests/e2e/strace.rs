//! The `syscalls` pass beside strace, which runs in the guest and watches the same processes.

use crate::support::cli::User;
use crate::support::guests::program;

/// Arguments must be the same to the letter, but for three kinds of call. Of these we show fewer
/// fields or less punctuation, so our words must be among strace's, in order.
const ABRIDGED: &str = "newfstatat fstat statx statfs sysinfo rt_sigaction rt_sigreturn clone3 utimensat \
    connect getsockname getpeername";
/// These we write in our own way, so only their strings are compared.
const OWN_NOTATION: &str =
    "clone futex getrandom poll ppoll pselect6 prlimit64 ugetrlimit set_thread_area wait4";
/// And in these we show strings that strace leaves out.
const OWN_STRINGS: &str = "getdents64 uname";

fn among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

/// The strings of a line, as bytes.
fn strings(line: &str) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let mut rest = line;
    while let Some((_, inside)) = rest.split_once('"') {
        let mut bytes = Vec::new();
        rest = inside;
        while !rest.starts_with('"') {
            let digits = rest
                .bytes()
                .skip(1)
                .take(3)
                .take_while(|digit| (b'0'..=b'7').contains(digit))
                .count();
            let (byte, length) = match *rest.as_bytes() {
                [b'\\', b'x', ..] => (u8::from_str_radix(&rest[2..4], 16).unwrap(), 4),
                [b'\\', ..] if digits > 0 => (
                    u8::from_str_radix(&rest[1..=digits], 8).unwrap(),
                    1 + digits,
                ),
                [b'\\', letter, ..] => (
                    "tnvfr"
                        .find(char::from(letter))
                        .map_or(letter, |at| 9 + at as u8),
                    2,
                ),
                _ => (rest.as_bytes()[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        found.push(bytes);
        rest = &rest[1..];
    }
    found
}

/// A result, without the remarks that either adds to it.
fn outcome(text: &str) -> String {
    let words: Vec<_> = text.split(' ').collect();
    match words[0] {
        "-1" => text.split(" <").next().unwrap().into(),
        number => match number.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).unwrap().to_string(),
            None => number.into(),
        },
    }
}

fn abridges(ours: &str, theirs: &str) -> bool {
    let gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
    // For a device, strace gives its number instead.
    let ours = if ours.contains("S_IFCHR") {
        &ours.replace("st_size=0", "")
    } else {
        ours
    };
    let mut theirs = theirs.split(gap);
    ours.split(gap)
        .all(|word| word.is_empty() || theirs.any(|other| other == word))
}

fn agree(ours: &str, theirs: &str) -> bool {
    let (Some((our_call, our_result)), Some((their_call, their_result))) =
        (ours.rsplit_once(") = "), theirs.rsplit_once(") = "))
    else {
        // A signal's name, or how the thread ended.
        return ours.split('{').next() == theirs.split('{').next();
    };
    let [name, their_name] = [our_call, their_call].map(|call| call.split('(').next().unwrap());
    let same_strings = strings(our_call) == strings(their_call);
    let same_arguments = match name {
        _ if among(ABRIDGED, name) => same_strings && abridges(our_call, their_call),
        _ if among(OWN_NOTATION, name) => same_strings,
        _ => among(OWN_STRINGS, name) || our_call == their_call,
    };
    name == their_name && same_arguments && outcome(our_result) == outcome(their_result)
}

/// Runs `command` under strace after `before`, and checks each thread's calls. `least` is how many.
fn compare(before: &str, command: &str, least: usize) {
    let user = User::new();
    let path = command.split(' ').next().unwrap();
    let script = format!(
        "cd /tmp; {before}\n/usr/bin/strace -qff -a1 -s200 -o /tmp/log {command} >/dev/null; grep -H '' log.*"
    );
    let options = ["--copy", "/usr/bin/strace", "--copy", path];
    let logs = user
        .record(&options, &["sh", "-c", &script])
        .expect(0)
        .text();
    let found = user
        .run(&["analyze", "run.trace", "-a", "syscalls", "-s200", "--json"])
        .expect(0)
        .json_lines();
    let logs: Vec<_> = logs
        .lines()
        .map(|line| line["log.".len()..].split_once(':').unwrap())
        .collect();
    // A traced process is told even of the children that it ignores.
    let counts = |line: &&str| !line.starts_with("--- SIGCHLD");

    let mut compared = 0;
    let mut differences = Vec::new();
    for log in logs.chunk_by(|one, next| one.0 == next.0) {
        let thread = log[0].0.parse::<u64>().unwrap();
        let first = log[0].1;
        let theirs: Vec<_> = log.iter().map(|&(_, line)| line).filter(counts).collect();
        let ours = found.iter().filter(|finding| finding["tid"] == thread);
        let ours = ours.map(|finding| {
            finding["message"]
                .as_str()
                .unwrap()
                .trim_start_matches("[32-bit] ")
        });
        // Until its exec, the first process is strace's own child, and is not reported.
        let own = |line: &&str| {
            first.starts_with(&format!("execve(\"{path}")) && !line.starts_with("execve(")
        };
        let ours: Vec<_> = ours.skip_while(own).filter(counts).collect();
        let pairs = ours
            .iter()
            .zip(&theirs)
            .filter(|(ours, theirs)| !agree(ours, theirs));
        differences.extend(pairs.map(|(ours, theirs)| format!("ours:   {ours}\nstrace: {theirs}")));
        assert_eq!(ours.len(), theirs.len(), "{}", differences.join("\n"));
        compared += ours.len();
    }
    println!("{path}: {compared} lines");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(compared >= least, "{compared}");
}

#[test]
fn ls() {
    compare(
        "mkdir d; ln -s gone d/link; echo text >'d/é \"'",
        "/usr/bin/ls -lR d /missing",
        100,
    );
}

#[test]
fn sqlite() {
    compare(
        "",
        "/usr/bin/sqlite3 db 'create table t(x); insert into t values(42); select * from t'",
        150,
    );
}

#[test]
fn perl() {
    let script = r#"$SIG{USR1} = sub { print "hi" }; kill USR1 => $$; print `echo child; exit 3`;
        pipe R, W; syswrite W, "x"; vec($r, fileno R, 1) = 1; select $r, undef, undef, 1; mkdir "a"; rename "a", "b""#;
    compare("", &format!("/usr/bin/perl -e '{script}'"), 100);
}

#[test]
fn curl() {
    compare(
        "seq 3000 >page; httpd -p 127.0.0.1:80",
        "/usr/bin/curl -s http://127.0.0.1/page",
        300,
    );
}

#[test]
fn xz_with_threads() {
    compare(
        "seq 20000 >text",
        "/usr/bin/xz -0 -T2 --block-size=30000 text",
        80,
    );
}

#[test]
fn a_32_bit_program() {
    compare("", &program("compat"), 30);
}
