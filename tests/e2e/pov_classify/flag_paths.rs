//! Finding the file that `--flag` names.

use std::process::Command;

use crate::support::cli::{Ran, User};
use crate::support::images::busybox;
use crate::support::kernels::KERNELS;

/// Serves /www, and defines `get`.
const SERVE: &str =
    r#"httpd -p 8000 -h /www; get() { printf "GET /$1 HTTP/1.0\r\n\r\n" | nc 127.0.0.1 8000; }"#;

#[track_caller]
fn assert_clean(user: &User, path: &str) {
    assert_eq!(
        user.classify(&["run.trace", "--flag", path], 0).0,
        [0; 0],
        "{path}"
    );
}

#[track_caller]
fn assert_unchecked(user: &User, path: &str, why: &str) {
    let said = user.classify(&["run.trace", "--flag", path], 3);
    assert!(
        said.one("flag-unseen")["message"]
            .as_str()
            .unwrap()
            .contains(why),
        "{path}: {:#?}",
        said.0
    );
}

#[track_caller]
fn assert_leaks(user: &User, path: &str, flag: &str) {
    assert_eq!(
        user.classify(&["run.trace", "--flag", path], 1).flags(),
        [flag],
        "{path}"
    );
}

#[test]
fn a_flag_is_known_by_its_file_and_a_path_that_names_none_is_unchecked() {
    let script = format!(
        "mkdir /www /vault; {SERVE}
         echo by-link >/dev/shm/real; ln -s ../dev/shm /vault/link; cp /dev/shm/real /www/copy; get copy
         echo by-rename >/tmp/new; ln /tmp/new /www/alias; mv /tmp/new /vault/moved; get alias
         echo short-lived >/vault/gone; rm /vault/gone
         echo ab >/vault/short; touch /vault/empty; ln -s loop /vault/loop"
    );
    for kernel in &*KERNELS {
        let user = User::new();
        user.record(&["--kernel", &kernel.image()], &["sh", "-ec", &script])
            .expect(0);
        assert_leaks(&user, "/vault/link/real", "by-link");
        assert_leaks(&user, "/vault/moved", "by-rename");
        assert_clean(&user, "/vault/gone");
        assert_clean(&user, "/etc/group");
        assert_unchecked(&user, "/vault/mistyped", "does not exist in the guest");
        assert_unchecked(&user, "/vault/loop", "does not exist in the guest");
        assert_unchecked(&user, "/vault/link", "not a regular file");
        assert_unchecked(&user, "/vault/short", "fewer than 4 bytes");
        assert_unchecked(&user, "/vault/empty", "was empty throughout the run");
        assert_unchecked(&user, "/proc/mistyped", "cannot be looked up");
    }
}

/// Debian's generic kernels have ext4 as a module, whose types are not among the kernel's own.
#[test]
fn a_flag_that_was_opened_and_never_read_is_found_on_the_root_disk() {
    let root = busybox()
        .file("flag", "only on the disk\n")
        .file("www/copy", "only on the disk\n");
    let root = root.bytes();
    let script = format!("exec 3</flag; {SERVE}; get copy");
    for kernel in &*KERNELS {
        let user = User::new();
        user.write("root.tar", &root);
        let options = ["--kernel", &kernel.image(), "--rootfs", "root.tar"];
        user.record(&options, &["sh", "-ec", &script]).expect(0);
        assert_leaks(&user, "/flag", "only on the disk");
    }
}

#[test]
fn a_flag_that_nobody_has_looked_up_is_found_on_the_root_disk() {
    let user = User::new();
    let mut root = busybox()
        .file("srv/a/flag", "untouched\n")
        .symlink("srv/link", "/srv/../srv/a");
    root = root
        .file("srv/b/flag", "on the disk\n")
        .file("www/copy", "it was on the disk\n");
    for number in 0..300 {
        root = root.file(&format!("srv/a/file-{number}"), "one of many");
    }
    user.write("root.tar", root.bytes());
    let script = "PATH=$PATH:/usr/sbin; mkdir folder; tar xmf root.tar -C folder; mke2fs -q -t ext2 -d folder ext2.img 16M";
    Ran::from(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(user.path(""))
            .output()
            .unwrap(),
    )
    .expect(0);
    for image in ["root.tar", "ext2.img"] {
        user.record(
            &["--rootfs", image],
            &["sh", "-ec", &format!("{SERVE}; get copy")],
        )
        .expect(0);
        assert_clean(&user, "/srv/link/flag");
        assert_clean(&user, "/srv/a/file-299");
        assert_leaks(&user, "/srv/b/flag", "on the disk");
        assert_unchecked(&user, "/srv/a/mistyped", "does not exist in the guest");
    }
}

#[test]
fn a_pack_shows_the_leak_of_a_flag_that_was_opened() {
    let user = User::new();
    user.shell(&format!(
        "mkdir /www; echo packed >/www/flag; {SERVE}; get flag"
    ))
    .expect(0);
    user.run(&["pack", "run.trace", "-o", "run.pack"]).expect(0);
    let said = user.classify(&["run.pack", "--flag", "/www/flag"], 1);
    assert_eq!(said.flags(), ["packed"]);
    said.assert_all_checked();
    user.classify(&["run.pack", "--flag", "/www/mistyped"], 3)
        .one("flag-unseen");
}

#[test]
fn a_flag_that_was_read_before_the_trace_began_is_known() {
    let user = User::new();
    let set_up = "mkdir /www; echo prepared >/flag; cp /flag /www/copy";
    user.run(&[
        "prepare", "flagged", "--engine", "emu", "--force", "--", "sh", "-c", set_up,
    ])
    .expect(0);
    user.record(
        &["--from", "flagged"],
        &["sh", "-c", &format!("{SERVE}; get copy")],
    )
    .expect(0);
    assert_leaks(&user, "/flag", "prepared");
}

#[test]
fn one_line_of_a_file_is_a_leak_unless_it_is_a_greeting() {
    let script = format!(
        r"mkdir /www; {SERVE}
          send() {{ grep $1 $2 >/www/line; get line; }}
          for round in $(seq 400); do echo FLAG{{round_$round}} >>/rounds; done; send _400 /rounds
          printf 'Well done! Your flag is\nFLAG{{second}}\n' >/banner; send FLAG /banner
          printf 'Welcome, player\nFLAG{{kept}}\n' >/greeted; send Welcome /greeted
          printf 'The password is\nopen sesame\n' >/plain; send sesame /plain"
    );
    let user = User::new();
    user.shell(&script).expect(0);
    assert_leaks(&user, "/rounds", "FLAG{round_400}");
    assert_leaks(&user, "/banner", "FLAG{second}");
    assert_clean(&user, "/greeted");
    assert_unchecked(&user, "/plain", "`open sesame` is sent");
}

#[test]
fn the_path_is_not_blamed_for_a_replay_that_stops_short() {
    let user = User::new();
    user.shell("echo secret >/flag").expect(0);
    let trace = std::fs::read(user.path("run.trace")).unwrap();
    let opens = |&length: &usize| {
        user.write("cut.trace", &trace[..length]);
        reprise_schema::Trace::open(&user.path("cut.trace")).is_ok()
    };
    // It is left with its header alone.
    (0..trace.len()).find(opens).unwrap();
    let said = user.classify(&["cut.trace", "--flag", "/flag"], 3);
    let message = said.one("flag-unseen")["message"].to_string();
    assert!(
        message.contains("stops before") && !message.contains("check the path"),
        "{message}"
    );
}
