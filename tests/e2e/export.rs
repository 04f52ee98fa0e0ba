//! `reprise export`, read by the tools that it is for. `serving` checks a capture's contents.

use std::time::SystemTime;

use crate::support::cli::User;
use crate::support::service::client;

fn gdb(user: &User, commands: &[&str]) -> String {
    let core = user.path("core");
    let mut arguments = vec!["-nx", "-batch", "-c", core.to_str().unwrap()];
    arguments.extend(
        commands
            .iter()
            .flat_map(|command| ["-ex", command])
            .chain(["-ex", "echo"]),
    );
    let ran = client("gdb", &arguments);
    ran.text() + &ran.stderr
}

#[test]
fn gdb_opens_the_machine_at_a_system_call() {
    let user = User::new();
    let recorded = user.shell("echo flag-$RANDOM").expect(0);
    let calls = user
        .run(&["analyze", "run.trace", "--json", "-a", "syscalls"])
        .json_lines();
    let write = calls
        .iter()
        .find(|call| call["name"] == "write" && call["comm"] == "sh")
        .unwrap();
    let before = write["at"].to_string();

    let written = user
        .run(&[
            "export",
            "memory",
            "run.trace",
            "--at",
            &before,
            "-o",
            "core",
            "--json",
        ])
        .expect(0)
        .json();
    assert!(
        written["mode"] == "user" && written["pc"] == write["pc"],
        "{written}"
    );
    let commands = [
        "x/i $pc",
        "p $rax",
        "p *(char *) $rsi@$rdx",
        "p $mxcsr",
        "x/s 0x10000000e0000",
        "x/x 0x1000000800000",
    ];
    let shown = gdb(&user, &commands);
    for expected in [
        "syscall",
        "$1 = 1\n",
        recorded.text().trim(),
        "IM DM",
        "RSD PTR",
    ] {
        assert!(shown.contains(expected), "no {expected:?} in:\n{shown}");
    }
    assert!(
        !shown.contains("Cannot access") && !shown.contains("warning"),
        "{shown}"
    );

    // A pack has the same, and what it lacks is not passed off as zeros.
    user.run(&["pack", "run.trace", "-o", "pack.trace"])
        .expect(0);
    user.run(&[
        "export",
        "memory",
        "pack.trace",
        "--at",
        &before,
        "-o",
        "core",
    ])
    .expect(2)
    .says("--force");
    user.run(&[
        "export",
        "memory",
        "pack.trace",
        "--at",
        &before,
        "-o",
        "core",
        "--force",
    ])
    .expect(0);
    let shown = gdb(&user, &commands);
    assert!(
        shown.contains(recorded.text().trim())
            && shown.contains("Cannot access memory at address 0x1000000800000"),
        "{shown}"
    );

    user.run(&["export", "memory", "run.trace", "--at", "1h", "-o", "none"])
        .expect(2)
        .says("is not in the trace");
    assert!(!user.path("none").exists());
}

#[test]
fn a_capture_has_the_recorded_times_and_directions() {
    let user = User::new();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = now();
    user.shell("ping -c 2 -i 0.3 10.0.2.2").expect(0);
    let after = now();
    user.run(&["export", "pcap", "run.trace", "-o", "run.pcapng"])
        .expect(0);
    let capture = user.path("run.pcapng");
    let fields = [
        "-Y",
        "icmp",
        "-T",
        "fields",
        "-e",
        "frame.time_epoch",
        "-e",
        "frame.packet_flags_direction",
    ];
    let rows = client(
        "tshark",
        &[&["-r", capture.to_str().unwrap()], &fields[..]].concat(),
    )
    .text();
    let (times, directions): (Vec<f64>, String) = rows
        .lines()
        .map(|row| {
            (
                row.split('\t').next().unwrap().parse::<f64>().unwrap(),
                row.chars().last().unwrap(),
            )
        })
        .unzip();
    assert_eq!(directions, "2121");
    assert!(
        [&[before][..], &times, &[after]].concat().is_sorted() && times[2] - times[0] > 0.25,
        "{times:?}"
    );
}
