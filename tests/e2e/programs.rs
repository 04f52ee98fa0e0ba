//! Real programs give in the guest what they give here, and replay.

use std::process::Command;

use crate::support::cli::{Ran, User};
use crate::support::guests::{WORKLOADS, object, program};

fn same_as_native(folders: &[&str], command: &[&str]) {
    let user = User::new();
    let native = Command::new(command[0])
        .args(&command[1..])
        .env_clear()
        .current_dir(user.path(""))
        .output()
        .unwrap();
    let native = Ran::from(native).expect(0);
    let options: Vec<_> = folders
        .iter()
        .flat_map(|folder| ["--copy", folder])
        .collect();
    let recorded = user.record(&options, command).expect(0);
    assert!(!native.stdout.is_empty());
    assert_eq!(recorded.text(), native.text());
    user.replays_as(&recorded);
}

/// The folders in which an interpreter looks for its library, by its own account.
fn library(command: &[&str]) -> String {
    Ran::from(
        Command::new(command[0])
            .args(&command[1..])
            .output()
            .unwrap(),
    )
    .expect(0)
    .text()
}

#[test]
fn python() {
    let script = "
import decimal, hashlib, json, random, re, zlib
random.seed(1)
data = json.dumps(sorted(random.random() / 3 for _ in range(5000))).encode()
print(hashlib.sha256(zlib.decompress(zlib.compress(data))).hexdigest(), len(re.findall(rb'0\\.1', data)))
print(decimal.Decimal(2).sqrt(), pow(3, 9999, 10 ** 40), 'Straße'.upper().encode())";
    let folder = library(&[
        "/usr/bin/python3",
        "-c",
        "import sysconfig; print(sysconfig.get_path('stdlib'))",
    ]);
    same_as_native(&[folder.trim()], &["/usr/bin/python3", "-S", "-c", script]);
}

#[test]
fn perl() {
    let script = r#"
use strict; use List::Util 'sum'; use POSIX 'floor';
my %seen; $seen{$_ * $_ % 97}++ for 1 .. 20000;
printf "%s %.12f %d\n", join(",", sort { $a <=> $b } keys %seen), sum(map { sqrt } 1 .. 999), floor(-2.5);
print "aXbXc" =~ s/X(.)/\u$1/gr, "\n";"#;
    same_as_native(
        &["/usr/lib/x86_64-linux-gnu/perl-base"],
        &["/usr/bin/perl", "-e", script],
    );
}

#[test]
fn sqlite() {
    let script = "
create table t(n integer primary key, s text, f real);
with recursive c(n) as (select 1 union all select n + 1 from c where n < 5000) insert into t select n, hex(n * n), 1.0 / n from c;
create index by_s on t(s);
select n % 7, count(*), max(s), sum(f), printf('%.15g', avg(f)) from t group by 1;";
    same_as_native(&[], &["/usr/bin/sqlite3", "test.db", script]);
}

#[test]
fn openssl() {
    let openssl = "/usr/bin/openssl";
    let file = "/usr/lib/x86_64-linux-gnu/libc.so.6";
    same_as_native(&[], &[openssl, "dgst", "-sha512", "-hmac", "key", file]);
    same_as_native(
        &[],
        &[
            openssl,
            "enc",
            "-aes-256-cbc",
            "-pbkdf2",
            "-S",
            "0011223344556677",
            "-k",
            "word",
            "-a",
            "-in",
            openssl,
        ],
    );
    same_as_native(
        &[],
        &[openssl, "prime", "170141183460469231731687303715884105727"],
    );
}

#[test]
fn segment_instructions_and_software_interrupts() {
    same_as_native(&[], &[&program("segments")]);
}

#[test]
fn code_that_rewrites_itself() {
    same_as_native(&[], &[&WORKLOADS, "0", "rewrite"]);
}

#[test]
fn string_instructions_that_fault() {
    same_as_native(&[], &[&WORKLOADS, "0", "string-faults"]);
}

#[test]
fn a_debugger_in_the_guest() {
    let user = User::new();
    let recorded = user.record(&[], &[&program("debugger")]).expect(0);
    assert_eq!(recorded.text(), "stepped 2\nwatched 7\n");
    user.replays_as(&recorded);
}

#[test]
fn the_emu_engine_refuses_rdrand() {
    let user = User::new();
    user.replays_as(&user.record(&[], &[&program("rdrand")]).expect(128 + 4));
}

#[test]
fn a_copied_module_has_its_clock_reads_rewritten() {
    let user = User::new();
    let module = object("clock");
    user.write(
        "copied.ko",
        user.record(&["--copy", &module], &["cat", &module])
            .expect(0)
            .stdout,
    );
    let [before, after] = [module.into(), user.path("copied.ko")].map(|file| {
        let code = Ran::from(
            Command::new("objdump")
                .arg("-d")
                .arg(file)
                .output()
                .unwrap(),
        )
        .expect(0)
        .text();
        ["\trdtsc", "%al,$0xe0"].map(|instruction| code.matches(instruction).count())
    });
    assert_eq!((before, after), ([2, 0], [0, 2]));
}
