//! The `intrusion` pass, and the numbers that connections go by.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::traffic::{self, ATTACKS};
use crate::support::cli::User;
use crate::support::service::{Service, client};
use crate::support::{lasting, traces};

/// REPRISE_CONNECTIONS sets the size of both parts, and REPRISE_SEED draws another event. It is
/// left in target/tmp/intrusion.
#[test]
fn it_finds_attacks_that_it_has_never_seen_and_needs_nothing_later() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let user = User::new();
    let size = setting("REPRISE_CONNECTIONS", 300);
    let seed = setting("REPRISE_SEED", 1) as u64;
    traffic::record(&user, "training", size, 2 * seed, false);
    traffic::record(&user, "test", size, 2 * seed + 1, true);
    user.run(&["analyze", "test.trace", "-a", "intrusion"])
        .expect(2)
        .says("needs --baseline");
    user.run(&["model", "baseline", "training.trace", "-o", "normal.json"])
        .expect(0)
        .says("TCP port 2323");
    let analyze = |trace, more: &[&str], status| {
        let words = [
            &[
                "analyze",
                trace,
                "-a",
                "intrusion",
                "--baseline",
                "normal.json",
                "--json",
            ],
            more,
        ]
        .concat();
        let findings = user.run(&words).expect(status).json_lines().into_iter();
        BTreeMap::from_iter(
            findings.filter_map(|finding| Some((finding["session"].as_u64()?, finding))),
        )
    };
    let [.., whole] = ["packets", "calls", "both"].map(|evidence| {
        let findings = analyze(
            "test.trace",
            &["--evidence", evidence, "-o", "out", "--force"],
            1,
        );
        user.write(evidence, user.read("out/test/0001-results.txt"));
        findings
    });
    let cost = String::from_utf8(user.read("out/test/0002-cpu-time.txt")).unwrap();
    assert!(
        cost.starts_with("CPU time: ") && !cost.contains("unknown"),
        "{cost}"
    );

    let score = |more: &[&str]| {
        user.run(
            &[
                &[
                    "score",
                    "ids",
                    "--truth",
                    "test.list",
                    "packets",
                    "calls",
                    "both",
                ],
                more,
            ]
            .concat(),
        )
        .expect(0)
    };
    println!("{}{cost}", score(&["--chart", "roc.svg"]).text());
    for name in ["training.trace", "test.trace", "test.list", "roc.svg"] {
        std::fs::copy(user.path(name), lasting("intrusion").join(name)).unwrap();
    }
    let systems = &score(&["--json", "--false-alarms", "5%"]).json()["systems"];
    for (system, least) in [0.4, 0.25, 0.55].into_iter().enumerate() {
        assert!(
            systems[system]["at"][0]["detection"].as_f64() > Some(least),
            "{}",
            systems[system]["at"]
        );
    }

    let list = String::from_utf8(user.read("test.list")).unwrap();
    let classes = list.lines().filter_map(|line| {
        let class = ATTACKS
            .iter()
            .find(|(name, _)| line.ends_with(&format!(" {name}")))?
            .1;
        Some((
            class,
            whole[&line.split(' ').next()?.parse().ok()?]["attack"] == class,
        ))
    });
    let classes = Vec::from_iter(classes);
    println!(
        "{} of {} attacks have the right class",
        classes.iter().filter(|it| it.1).count(),
        classes.len()
    );
    assert_eq!(
        BTreeSet::from_iter(classes.iter().filter(|it| it.1)).len(),
        5,
        "{classes:?}"
    );

    traces::rewrite(
        &user.path("test.trace"),
        &user.path("cut.trace"),
        |entries| entries.truncate(entries.len() / 2),
    );
    let cut = analyze("cut.trace", &[], 3);
    let over = Vec::from_iter(
        cut.iter()
            .filter(|(session, early)| early["last"] == whole[session]["last"]),
    );
    assert!(over.len() > size / 4 && over.len() + 8 > cut.len() && cut.len() < whole.len());
    over.into_iter().for_each(|(session, early)| {
        assert_eq!(early["score"], whole[session]["score"], "{early}")
    });
}

#[test]
fn the_list_the_capture_and_the_calls_agree_on_sessions() {
    let user = User::new();
    // The published server starts last, so the guest's own traffic is over before a client is
    // answered.
    let script =
        "httpd -p 81 -h /etc; wget -qO /dev/null 127.0.0.1:81/hosts; ping -c1 10.0.2.2 >/dev/null
                  httpd -h /etc; sleep 600";
    let service = Service::start(user.recorder(&["--publish", "0:80/tcp"], &["sh", "-c", script]));
    for page in ["/hosts", "/absent"] {
        client("curl", &["-s", &service.url(page)]);
    }
    service.stop();
    let calls = user
        .run(&[
            "analyze",
            "run.trace",
            "-a",
            "syscalls",
            "--sessions",
            "--json",
        ])
        .expect(0)
        .json_lines();
    let says = |call: &&Value, words| call["message"].as_str().unwrap().contains(words);
    let session = |words| {
        calls
            .iter()
            .filter(|call| says(call, words))
            .find_map(|call| call["session"].as_u64())
            .unwrap()
    };

    user.run(&["export", "pcap", "run.trace", "-o", "run.pcapng"])
        .expect(0);
    let fields = [
        "-Y",
        "http.request.uri contains \"absent\"",
        "-Tfields",
        "-eframe.comment",
        "-etcp.srcport",
        "-r",
    ];
    let frames = client(
        "tshark",
        &[&fields[..], &[user.path("run.pcapng").to_str().unwrap()]].concat(),
    )
    .text();
    let (comment, port) = frames.lines().next().unwrap().split_once('\t').unwrap();
    assert_eq!(comment, format!("session {}", session("GET /absent")));

    user.run(&["export", "listfile", "run.trace", "-o", "run.list"])
        .expect(0);
    let list = String::from_utf8(user.read("run.list")).unwrap();
    let line = |session: u64| {
        list.lines()
            .find(|line| line.starts_with(&format!("{session} ")))
            .unwrap()
    };
    assert!(
        line(session("GET /absent")).ends_with(&format!(" http {port} 80 10.0.2.2 10.0.2.15 0 -")),
        "{list}"
    );
    assert!(
        line(session("connect(")).ends_with(" 81 127.0.0.1 127.0.0.1 0 -"),
        "{list}"
    );
    assert!(
        list.lines().all(|line| line.split(' ').count() == 11),
        "{list}"
    );
}
