//! Other clients than GDB: IDA's script, and bad ones.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::Command;

use super::with_rewind;
use crate::support::cli::Ran;
use crate::support::project;

#[test]
fn the_server_survives_bad_clients() {
    let user = with_rewind();
    let mut server = user.listen(&["run.trace"]);
    let mut client = server.connect();
    let start = client.position();
    let registers = client.ask("g");
    client.monitor("bookmark kept");

    client.0.write_all(b"noise$g#00").unwrap();
    assert_eq!(client.byte(), b'-');
    let long = "m".repeat(100_000);
    let bad = [
        "m",
        "mzz,4",
        "m0,ffffffffffffffff",
        "m123456789012345678,1",
        "Z0,",
        "Z2,0,0",
        "Hg-1",
        "vCont;q",
        "qRcmd,z",
        "T",
        &long,
    ];
    for packet in
        bad.into_iter()
            .chain(["m0,8", "mffffffffffffffff,8", "M1000,1:00", "G00", "vRun;"])
    {
        assert!(client.ask(packet).starts_with('E'), "{packet:.40}");
        assert_eq!(client.ask("g"), registers, "{packet:.40}");
    }
    assert_eq!(
        client.ask(&format!("vFile:open:{},0,0", hex::encode("/etc/passwd"))),
        "F-1,02"
    );
    for (command, why) in [
        ("process 9999", "no process `9999`"),
        ("goto nowhere", "no bookmark `nowhere`"),
        ("goto 999999999999", "not in the replay"),
        ("forget nothing", "no bookmark `nothing`"),
        ("bookmark kept", "already"),
        ("bookmark 90s", "begins with a letter"),
        ("last-write flags", "give a general or vector register"),
        ("back-to 0x10", "was not executed"),
        ("caller", "no call to this function was found"),
        ("origin 0x0", "not in memory"),
        ("fly", "unrecognized"),
    ] {
        let answer = client.monitor(command);
        assert!(
            answer.starts_with("error: ") && answer.contains(why),
            "{command}: {answer}"
        );
    }
    assert_eq!(client.position(), start);

    // An interrupt that comes too early is kept for the next move.
    for resume in ["c", "bc"] {
        client.0.write_all(b"\x03").unwrap();
        assert!(client.ask(resume).starts_with("T02"));
    }
    client.0.write_all(b"$qRcmd,67").unwrap();
    drop(client);
    server.says("127.0.0.1");
    server.connect().send("c");
    server.says("127.0.0.1");
    let mut client = server.connect();
    client.monitor("goto kept");
    assert_eq!((client.position(), client.ask("g")), (start, registers));

    for (words, why) in [
        (["-p", "nobody"], "no process `nobody`"),
        (["--at", "99999999999"], "not in the replay"),
        (["--gdb", "/absent"], "install GDB"),
    ] {
        user.run(&[&["debug", "run.trace"][..], &words].concat())
            .expect(2)
            .says(why);
    }
    user.run(&["debug", "run.trace", "--listen", &server.address])
        .expect(2)
        .says("cannot listen");
}

#[test]
fn each_of_the_hotkeys_in_ida_does_its_work() {
    let user = with_rewind();
    let addresses = "> tbreak main\n> continue\n> eval \"monitor bookmark addresses %p %p %p\", twice, &counter, &shared";
    user.converse(&["run.trace", "-p", "rewind"], addresses);
    let noted = user
        .bookmarks()
        .lines()
        .find(|line| line.contains("addresses"))
        .map(serde_json::from_str);
    let noted: serde_json::Value = noted.unwrap().unwrap();
    let [twice, counter, shared] = Vec::from_iter(noted["note"].as_str().unwrap().split(' '))[..]
    else {
        panic!("{noted}")
    };

    let presses = [
        ("Alt-Shift-O".into(), "rewind!main+"),
        ("Alt-Shift-D=rax".into(), "rewind!main+"),
        ("Alt-Shift-F9".into(), "rewind!work+"),
        ("Alt-Shift-F8".into(), "rewind!work+"),
        (format!("Alt-Shift-A={counter} 4"), "rewind!main+"),
        ("Alt-Shift-P=store".into(), "rewind!main+"),
        ("Alt-Shift-R=rax".into(), "rewind!twice+"),
        ("Alt-Shift-S".into(), "rewind!twice+0x0"),
        ("Alt-F6".into(), "rewind!main+"),
        ("Alt-Shift-T".into(), "ld-linux"),
        ("Alt-Shift-J=store".into(), "rewind!main+"),
        ("Alt-Shift-F7".into(), "rewind!twice+"),
        (format!("Alt-Shift-F4={twice}"), "rewind!twice+0x0"),
        ("Alt-Shift-J=store".into(), "rewind!main+"),
        ("Alt-Shift-F9".into(), "rewind!twice+0x0"),
        ("Alt-Shift-U".into(), "rewind!twice+0x0"),
    ];
    let server = user.listen(&["run.trace"]);
    let mut python = Command::new("python3");
    python.arg("-B").args([
        project("tests/e2e/debug/ida/press.py"),
        project("investigator/debugger/clients/reprise_ida.py"),
    ]);
    python
        .args([twice, shared])
        .args(presses.iter().map(|(press, _)| press))
        .stdin(OwnedFd::from(server.connect().0));
    let said = Ran::from(python.output().unwrap()).expect(0).text();
    let places = Vec::from_iter(said.lines().filter(|line| line.contains(" leaves ")));
    assert_eq!(places.len(), presses.len(), "{said}");
    for (place, (_, expected)) in places.iter().zip(presses) {
        assert!(
            place.contains(expected) && !said.contains("error"),
            "{place}, in:\n{said}"
        );
    }
    assert!(
        user.bookmarks().contains("the kernel stores the value"),
        "{said}"
    );
}
