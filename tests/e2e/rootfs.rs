//! `--rootfs`. The conversion has tests of its own; here the guest's kernel reads the disks.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tar::EntryType;

use crate::record::on_terminal;
use crate::support::cli::{Ran, User};
use crate::support::guests::program;
use crate::support::images::{Container, Layout, Tar, busybox, container, services};
use crate::support::kernels::KERNELS;

fn shell(user: &User, image: &str, script: &str) -> Ran {
    user.record(&["--rootfs", image], &["sh", "-ec", script])
        .expect(0)
}

fn on_host(user: &User, script: &str) {
    let script = format!("PATH=$PATH:/usr/sbin; {script}");
    Ran::from(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(user.path(""))
            .output()
            .unwrap(),
    )
    .expect(0);
}

#[test]
fn each_kind_of_image_runs_and_replays_and_is_never_changed() {
    let user = User::new();
    let root = || busybox().file("note", "shipped\n");
    let mut layout = Layout::default();
    let manifest = layout.image(&Container::of([root()]), <[u8]>::to_vec);
    user.write("root.tar", root().bytes());
    user.write("dir.tar", layout.dir(&manifest));
    user.write("oci.tar", layout.archive(&[manifest]));
    on_host(
        &user,
        "mkdir folder; tar xmf root.tar -C folder; gzip -1 root.tar
         for kind in ext2 ext4; do mke2fs -q -t $kind -d folder $kind.img 16M; done",
    );
    let original = user.read("ext4.img");
    // All but the file systems become one disk, so a write that outlasted its run would show in the
    // next.
    for image in [
        "root.tar.gz",
        "oci.tar",
        "dir.tar",
        "folder",
        "ext2.img",
        "ext4.img",
        "ext4.img",
    ] {
        let script = "echo written >> /note; sync; echo 3 > /proc/sys/vm/drop_caches; cat /note";
        let recorded = shell(&user, image, script);
        assert_eq!(recorded.text(), "shipped\nwritten\n", "{image}");
        user.replays_as(&recorded);
    }
    assert!(user.read("ext4.img") == original);
}

#[test]
fn a_container_runs_as_shipped_unless_told_otherwise() {
    let user = User::new();
    let lower = busybox()
        .file("app/old", "")
        .file("app/cache/stale", "")
        .file("app/kept", "");
    let upper = Tar::new()
        .file("app/.wh.old", "")
        .file("app/cache/.wh..wh..opq", "")
        .file(
            "bin/start",
            "#!/bin/sh\necho $(id -u):$(id -g) $PWD $HOME $MODE \"$@\" /app/* /app/cache/*",
        );
    let execution = json!({
        "Entrypoint": ["start", "always"], "Cmd": ["usually"], "Env": ["PATH=/bin", "MODE=shipped"],
        "User": "www", "WorkingDir": "/app",
    });
    user.write(
        "app.tar",
        Container {
            execution,
            ..Container::of([lower, upper])
        }
        .docker(),
    );
    let says = |options: &[&str], command: &[&str], expected: &str| {
        let recorded = user
            .record(&[&["--rootfs", "app.tar"], options].concat(), command)
            .expect(0);
        assert_eq!(
            recorded.text(),
            format!("{expected} /app/cache /app/kept /app/cache/*\n")
        );
        recorded
    };
    user.replays_as(&says(
        &[],
        &[],
        "33:33 /app /var/www shipped always usually",
    ));
    says(
        &[],
        &["--flag"],
        "33:33 /app /var/www shipped always --flag",
    );
    says(
        &["--user", "root", "--workdir", "/tmp", "--env", "MODE=mine"],
        &["start"],
        "0:0 /tmp /root mine",
    );
}

#[test]
fn a_kernel_and_a_disk_are_enough_on_a_host_without_apt() {
    let user = User::stranger();
    user.write("root.tar", busybox().bytes());
    let options = ["--kernel", &KERNELS[0].image(), "--rootfs", "root.tar"];
    let mut recorder = user.recorder(&options, &["echo", "booted"]);
    let recorded = Ran::from(recorder.env("PATH", "").output().unwrap());
    assert_eq!(recorded.expect(0).text(), "booted\n");
}

#[test]
fn only_a_container_gets_what_docker_gives() {
    let user = User::new();
    user.write("root.tar", busybox().bytes());
    user.write("app.tar", container());
    let script = r#"
        socket(my $web, 2, 1, 0);
        print "port " if bind($web, pack("SnNx8", 2, 80, 0));
        print "ping " if socket(my $icmp, 2, 2, 1);
        print $ENV{HOSTNAME} // "nameless";"#;
    let says = |options: &[&str]| {
        let options = [options, &["--user", "www"]].concat();
        user.record(&options, &["perl", "-e", script])
            .expect(0)
            .text()
            .to_owned()
    };
    assert_eq!(says(&["--rootfs", "root.tar"]), "nameless");
    assert_eq!(says(&["--rootfs", "app.tar"]), "port ping reprise");
    assert_eq!(
        says(&["--rootfs", "app.tar", "--hostname", "db"]),
        "port ping db"
    );
}

#[test]
fn only_a_containers_command_is_process_1() {
    let user = User::new();
    user.write("root.tar", busybox().bytes());
    user.write("app.tar", container());
    assert_ne!(shell(&user, "root.tar", "echo $$").text(), "1\n");

    // The orphan is process 3, and is still asleep when the command ends.
    let script = "(sleep 600 &); echo $$ /proc/[0-9]*; grep PPid /proc/3/status; kill $$; exit 7";
    let options = ["--rootfs", "app.tar", "--user", "www"];
    let recorded = user.record(&options, &["sh", "-c", script]).expect(7);
    assert_eq!(recorded.text(), "1 /proc/1 /proc/3\nPPid:\t1\n");
    user.replays_as(&recorded);

    let listed = user.run(&["analyze", "--json", "-a", "processes", "run.trace"]);
    let events = listed.expect(0).json_lines();
    let exits = events.iter().filter(|it| it["kind"] == "exit");
    let exits = exits.map(|it| json!([it["namespace_pid"], it["status"], it["signal"]]));
    let expected = json!([
        [2, 0, null],
        [4, 0, null],
        [1, 7, null],
        [3, null, "SIGKILL"]
    ]);
    assert_eq!(Value::from_iter(exits), expected);
}

#[test]
fn a_container_that_is_prepared_keeps_its_services() {
    let user = User::with_own_store();
    user.write("app.tar", container());
    let prepare = [
        "prepare", "app", "--engine", "emu", "--rootfs", "app.tar", "--",
    ];
    let start = ["sh", "-c", "sleep 600 & echo $! >/pid"];
    user.run(&[&prepare[..], &start].concat()).expect(0);
    user.record(&["--from", "app"], &["sh", "-c", "kill $(cat /pid)"])
        .expect(0);
}

#[test]
fn ctrl_c_ends_a_process_1_unless_it_has_a_handler() {
    let user = User::new();
    user.write("app.tar", container());
    for (handler, status) in [("DEFAULT", 130), ("stop", 7)] {
        let script = format!(
            "sub stop {{ exit 7 }} $SIG{{INT}} = '{handler}'; syswrite STDOUT, 'ready'; sleep 600"
        );
        let record = "record --engine emu --timeout 60 --force -o run.trace --rootfs app.tar";
        let words = Vec::from_iter(record.split(' ').chain(["perl", "-e", &script]));
        let (ended, shown) = on_terminal(&user, &words, &[("ready", "\x03")]);
        assert_eq!(ended, Some(status), "{shown}");
    }
}

#[test]
fn a_signal_in_a_container_is_a_crash_only_if_the_process_sent_it_itself() {
    let user = User::new();
    user.write("app.tar", container());
    let faulty = format!("{}:/faulty", program("faulty"));
    // Perl signals its own group, so its call does not name it. Process 1 cannot kill itself by a
    // signal, and dies when its fault is repeated.
    let script = "/faulty killed; perl -e 'setpgrp; kill ABRT => 0'; exec /faulty handler-raise";
    let options = [
        "--rootfs",
        "app.tar",
        "--copy",
        &faulty,
        "--copy",
        "/usr/bin/perl",
    ];
    user.record(&options, &["sh", "-c", script]).expect(139);
    let said = user.classify(&["run.trace"], 1);
    let found = said
        .0
        .iter()
        .map(|it| json!([it["kind"], it["comm"], it["signal"]]));
    let expected = json!([["crash", "perl", "SIGABRT"], ["crash", "faulty", "SIGSEGV"]]);
    assert_eq!(Value::from_iter(found), expected);
}

#[test]
fn an_image_cannot_ask_for_a_file_of_the_hosts() {
    let user = User::new();
    for entry in ["/usr/bin/sqlite3", "sqlite3"] {
        let execution = json!({ "Entrypoint": [entry, "-version"] });
        user.write(
            "app.tar",
            Container {
                execution,
                ..Container::of([busybox()])
            }
            .docker(),
        );
        user.record(&["--rootfs", "app.tar"], &[])
            .expect(127)
            .says("command not found");
        assert!(!user.run(&["info", "run.trace"]).text().contains("copy"));
    }
    user.record(&["--rootfs", "app.tar"], &["sqlite3", "-version"])
        .expect(0);
}

#[test]
fn the_kernel_honours_modes_owners_and_acls() {
    let user = User::new();
    // The owner's, user 33's, the group's, the mask's and others' rights, as getxattr gives them.
    let acl = [(1, 6, 0), (2, 4, 33), (4, 0, 0), (0x10, 4, 0), (0x20, 0, 0)];
    let acl = acl
        .map(|(tag, rights, id)| [tag, 0, rights, 0, id, 0, 0, 0])
        .concat();
    let tar = busybox()
        .entry(EntryType::Regular, "private", b"secret\n", |header| {
            header.set_mode(0o640)
        })
        .pax(
            "SCHILY.xattr.system.posix_acl_access",
            [&[2, 0, 0, 0], &acl[..]].concat(),
        )
        .entry(EntryType::Regular, "shared", b"allowed\n", |header| {
            header.set_mode(0o640)
        })
        .pax("mtime", "4000000000")
        .entry(EntryType::Regular, "first", b"", |header| {
            header.set_mode(0o4711);
            header.set_uid(100_000);
        })
        .hard_link("second", "first");
    user.write("root.tar", tar.bytes());
    let script = "stat -c '%a %u %h %Y' /second; cat /shared /private";
    let recorded = user.record(
        &["--rootfs", "root.tar", "--user", "www"],
        &["sh", "-c", script],
    );
    assert_eq!(
        recorded.expect(1).says("Permission denied").text(),
        "4711 100000 2 4000000000\nallowed\n"
    );
}

#[test]
fn reads_are_not_logged_and_writes_have_room() {
    let user = User::new();
    let mut noise = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    user.write("noise", &noise);
    user.write("root.tar", busybox().file("noise", noise).bytes());
    on_host(&user, "md5sum < noise > sum");
    // Linux spreads new top-level folders over the block groups, and so into the spare ones.
    let script = "for n in $(seq 20); do mkdir /$n; echo $n > /$n/file; done; cat /noise > /20/copy
                  sync; echo 3 > /proc/sys/vm/drop_caches; md5sum < /20/copy; cat /*/file | wc -l
                  df -m / | awk 'END { print ($4 > 3900) }'; cat /sys/fs/ext4/vda/errors_count";
    let recorded = shell(&user, "root.tar", script);
    assert_eq!(
        recorded.text(),
        fs::read_to_string(user.path("sum")).unwrap() + "20\n1\n0\n"
    );
    assert!(user.read("run.trace").len() < 200_000);
    user.replays_as(&recorded);
}

#[test]
fn debians_servers_run() {
    let user = User::new();
    let script = "nginx; wget -qO- 127.0.0.1
                  redis-server --daemonize yes > /dev/null; until redis-cli ping 2> /dev/null; do sleep 0.1; done";
    let recorded = shell(&user, services(), script);
    assert_eq!(recorded.text(), "served by nginx\nPONG\n");
    user.replays_as(&recorded);
}

#[test]
fn a_bad_image_is_refused_before_anything_is_recorded() {
    let user = User::new();
    let tar = busybox().bytes();
    user.write("sound.tar", &tar);
    user.write("cut.tar", &tar[..100_000]);
    user.write(
        "escape.tar",
        Tar::new().file("../\x1b[2Jescape", "").bytes(),
    );
    for (image, phrase) in [
        (
            "absent.tar",
            "cannot use absent.tar as a root disk: No such file",
        ),
        ("cut.tar", "bin/busybox: it is cut off"),
        (
            "escape.tar",
            "../\\u{1b}[2Jescape: it points outside the image",
        ),
        (
            "sound.tar",
            "the image has no entry point or command of its own",
        ),
    ] {
        user.record(&["--rootfs", image], &[])
            .expect(125)
            .says(phrase);
        assert!(!user.path("run.trace").exists());
    }
}

#[test]
fn a_file_system_that_only_the_kernel_refuses_is_explained() {
    let user = User::new();
    on_host(
        &user,
        "mke2fs -q -t ext4 new.img 4M; debugfs -w -R 'feature FEATURE_I30' new.img",
    );
    user.record(&["--rootfs", "new.img"], &["true"])
        .expect(125)
        .says("cannot mount its root disk");
}

#[test]
fn a_script_that_cannot_start_is_told_why() {
    let user = User::new();
    let root = Tar::new()
        .file("windows", "#!/bin/sh\r\necho\r\n")
        .file("needy", "#! /bin/bash -e\necho\n")
        // Docker runs an image whose /tmp leads nowhere yet.
        .symlink("tmp", "/run/tmp");
    user.write("root.tar", root.bytes());
    for (script, why) in [
        ("/windows", "ends in a carriage return"),
        ("/needy", "add /bin/bash with --copy"),
    ] {
        user.record(&["--rootfs", "root.tar"], &[script])
            .expect(127)
            .says(why);
    }
}
