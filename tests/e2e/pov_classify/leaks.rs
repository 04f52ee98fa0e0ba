//! Flags that leave in every way, and among decoys.

use std::io::Read;
use std::net::TcpStream;

use super::truth::Said;
use crate::rotation::assert_rotation_changes_nothing;
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::kernels::KERNELS;
use crate::support::service::Service;

const PATTERN: [&str; 3] = ["run.trace", "--flag-pattern", r"FLAG\{\w+\}"];

impl User {
    /// Records `run.trace`, in which `leaker.c` does these things.
    pub fn record_leaks(&self, options: &[&str], ways: &[&str]) {
        self.record(options, &[&[&*program("leaker")], ways].concat())
            .expect(0);
    }
}

impl Said {
    #[track_caller]
    pub fn assert_all_checked(&self) {
        let is_checked = self.0.iter().all(|finding| finding["unchecked"].is_null());
        assert!(is_checked, "{:#?}", self.0);
    }

    pub fn flags(&self) -> Vec<&str> {
        self.all("leak")
            .iter()
            .map(|leak| leak["flag"].as_str().unwrap())
            .collect()
    }
}

#[test]
fn each_flag_is_reported_once_however_it_is_sent() {
    let mut expected =
        Vec::from(["write", "writev", "sendmsg", "sendfile", "sendmmsg"].map(String::from));
    expected.extend(["0".repeat(394), "bytes".into()]);
    expected.extend((0..50).map(|number| number.to_string()));
    let expected = Vec::from_iter(expected.iter().map(|text| format!("FLAG{{{text}}}")));
    for kernel in &*KERNELS {
        let user = User::new();
        user.record_leaks(
            &["--kernel", &kernel.image()],
            &["far", "batch", "split", "many"],
        );
        let said = user.classify(&PATTERN, 1);
        assert_eq!(said.flags(), expected, "{}", kernel.series);
        said.assert_all_checked();
    }
}

#[test]
fn every_value_of_the_file_is_a_flag_and_no_half_written_one_is() {
    let user = User::new();
    user.record_leaks(&[], &["old", "mapped"]);
    let said = user.classify(&["run.trace", "--flag", "/tmp/flag"], 1);
    assert_eq!(said.flags(), [format!("old{}", "0".repeat(253))]);
    assert!(said.all("flag-unseen").is_empty());
    assert_eq!(
        user.classify(&["run.trace", "--flag", "/tmp/mapped"], 1)
            .flags(),
        ["stored to memory"]
    );
}

#[test]
fn what_leaves_is_searched_whatever_becomes_of_its_source() {
    let ways = ["wiped", "cut", "late", "spliced", "ring", "six", "blocked"];
    for kernel in &*KERNELS {
        let user = User::new();
        user.record_leaks(&["--kernel", &kernel.image()], &ways);
        let said = user.classify(&PATTERN, 1);
        assert_eq!(said.flags(), ways.map(|way| format!("FLAG{{{way}}}")));
        said.assert_all_checked();
        // Each names the call that queued it.
        let calls = user.run(&["analyze", "--json", "-a", "syscalls", "run.trace"]);
        let calls = calls.expect(0).json_lines();
        let names = said.all("leak").into_iter().map(|leak| {
            let call = calls.iter().find(|call| call["at"] == leak["at"]).unwrap();
            for field in ["pid", "pc", "symbol"] {
                assert_eq!(leak[field], call[field]);
            }
            call["name"].as_str().unwrap()
        });
        assert_eq!(
            Vec::from_iter(names).join(" "),
            "write sendfile sendfile splice io_uring_enter write write"
        );
        let listed = user.run(&["analyze", "-a", "connections", "run.trace"]);
        assert!(listed.text().contains("session 3000000001: TCP [::1]:"));
    }
}

#[test]
fn a_flag_that_leaves_at_the_card_names_its_sender() {
    let user = User::new();
    let record = [
        "record",
        "--engine",
        "emu",
        "-o",
        "run.trace",
        "-p",
        "0:80",
        "--",
    ];
    let service =
        Service::start(user.command(&[&record[..], &[&program("leaker"), "outside"]].concat()));
    let mut reply = String::new();
    TcpStream::connect(service.address)
        .unwrap()
        .read_to_string(&mut reply)
        .unwrap();
    assert!(reply.ends_with("FLAG{outside}"));
    service.wait().expect(0);
    let said = user.classify(&PATTERN, 1);
    assert_eq!(said.one("leak")["comm"], "leaker");
    said.assert_all_checked();
}

#[test]
fn a_proxy_that_splices_is_clean_and_a_part_of_the_file_is_a_leak() {
    let user = User::new();
    user.record_leaks(&[], &["proxy", "part"]);
    assert!(user.classify(&PATTERN, 0).0.is_empty());
    let said = user.classify(&["run.trace", "--flag", "/tmp/flag"], 1);
    assert_eq!(said.one("leak")["share"], 0.46);
}

#[test]
fn a_datagram_is_searched_once_and_across_its_fragments() {
    let user = User::new();
    let leaker = program("leaker");
    let script = format!("ip link set lo mtu 1500; {leaker} datagrams");
    user.record(&["--copy", &leaker], &["sh", "-ec", &script])
        .expect(0);
    let said = user.classify(&PATTERN, 1);
    assert_eq!(said.flags(), ["FLAG{datagram}", "FLAG{fragments}"]);
    assert!(said.all("leak").iter().all(|leak| leak["comm"] == "leaker"));
}

#[test]
fn a_send_through_a_virtual_interface_is_unchecked() {
    let user = User::new();
    let kernel = &KERNELS[0];
    let leaker = program("leaker");
    let driver = kernel.driver("dummy");
    let options = [
        "--kernel",
        &kernel.image(),
        "--copy",
        &leaker,
        "--copy",
        &driver,
    ];
    for way in ["tunnel", "unconnected"] {
        let script = format!("insmod {driver}; ifconfig dummy0 192.0.2.1 up; {leaker} {way}");
        user.record(&options, &["sh", "-ec", &script]).expect(0);
        let said = user.classify(&PATTERN, 3);
        let message = said.one("send-unseen")["message"].to_string();
        assert!(message.contains("dummy0"), "{way}: {message}");
    }
}

#[test]
fn a_flag_in_a_raw_frame_is_a_leak() {
    let user = User::new();
    user.shell("udhcpc -n -q -t 1 -T 1 -s /bin/true -x hostname:FLAG{framed}; true")
        .expect(0);
    assert_eq!(user.classify(&PATTERN, 1).flags()[0], "FLAG{framed}");
}

#[test]
fn rotation_anywhere_changes_no_leak() {
    let user = User::new();
    user.record_leaks(&[], &["batch", "split", "old", "many", "astray", "spliced"]);
    assert_rotation_changes_nothing(
        &user,
        &[&PATTERN[1..], &["--flag", "/tmp/flag"]].concat(),
        2,
    );
}

#[test]
fn a_theft_among_decoys_is_explained() {
    let user = User::new();
    user.record_leaks(&[], &["decoys"]);
    let said = user.classify(&PATTERN, 1);
    let theft = said.all("leak")[201];
    assert_eq!(
        (said.flags().len(), &theft["flag"]),
        (300, &"FLAG{real}".into())
    );
    let causes = said.all("root-cause");
    assert_eq!(
        causes
            .iter()
            .find(|cause| cause["explains"] == theft["at"])
            .unwrap()["flaw"],
        "path"
    );
    // One explanation is the theft's, and one is of the decoy that was stored before any request.
    // The third does for all the other decoys.
    assert_eq!(said.all("inquest").len(), 3);
    let shared = causes.iter().filter(|cause| cause["shares"].is_u64());
    assert_eq!(shared.count(), 297);
}

#[test]
fn many_stray_returns_hide_no_other() {
    let user = User::new();
    user.record_leaks(&[], &["astray"]);
    let said = user.classify(&PATTERN, 0);
    let returns = said.all("stray-return");
    assert_eq!(
        (returns.len(), &said.one("repeats")["count"]),
        (33, &8.into())
    );
    assert_ne!(returns[32]["pc"], returns[0]["pc"]);
}
