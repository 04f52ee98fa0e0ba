//! What the servers keep of traces, images and findings, and for how long.

use std::fs;

use rustix::process::Signal;

use super::support::Queue;
use crate::event::{Running, event};
use crate::support::cli::User;

const POLLS: [&str; 2] = ["polls/1.trace", "polls/2.trace"];

#[test]
fn two_submitters_of_the_same_traces_remove_only_their_own() {
    let queue = Queue::new("");
    let away = queue.submit("away.db", &POLLS);
    queue.wait_for_jobs(2);
    away.signal(Signal::INT);
    away.ends_with(130);
    let objects = queue.count("objects", "num_subjects");

    // With no database, nobody could collect its answers.
    let passing = Running::start(queue.user.command(&[
        "analyze",
        &event(POLLS[0]),
        "--queue",
        &queue.address,
    ]));
    queue.wait_for_jobs(3);
    passing.signal(Signal::INT);
    passing.ends_with(130);
    assert_eq!(queue.count("objects", "num_subjects"), objects);

    // Each trace goes as it is answered, though its submitter is away.
    let host = User::stranger();
    let _worker = host.worker(&[&queue.address]);
    queue.submit("other.db", &POLLS).ends_with(0);
    queue.wait_for_jobs(0);
    assert_eq!(queue.count("objects", "num_subjects"), objects - 2);

    let uploaded = queue.count("objects", "last_seq");
    queue.submit("away.db", &POLLS).ends_with(0);
    assert_eq!(queue.count("objects", "last_seq"), uploaded);
    assert_eq!(queue.count("objects", "messages"), 0);
}

#[test]
fn lost_objects_are_sent_again() {
    let queue = Queue::new("");
    let host = User::stranger();
    // First all of them go, and then a chunk from the middle of an image.
    for database in ["all.db", "one.db"] {
        let first = queue.count("objects", "last_seq") + 1;
        let submitter = queue.submit(database, &POLLS);
        queue.wait_for_jobs(2);
        let removed = match database {
            "all.db" => queue.request("STREAM.PURGE.reprise-objects", ""),
            _ => queue.request(
                "STREAM.MSG.DELETE.reprise-objects",
                &format!(r#"{{"seq":{}}}"#, first + 1),
            ),
        };
        assert_eq!(removed["success"], true);
        let worker = host.worker(&[&queue.address]);
        assert!(
            submitter
                .ends_with(0)
                .contains("has lost or damaged the object")
        );
        assert_eq!(queue.verdicts(database), "clean");
        queue.wait_for_jobs(0);
        worker.signal(Signal::TERM);
        worker.ends_with(0);
        fs::remove_dir_all(&host.home).unwrap();
    }
}

#[test]
fn findings_too_many_for_a_message_arrive_and_are_removed() {
    let queue = Queue::new("");
    let host = User::stranger();
    let _worker = host.worker(&[&queue.address]);
    let many = [
        "analyze",
        &event(POLLS[0]),
        "-a",
        "instructions",
        "--from",
        "0",
        "--to",
        "2000",
        "--json",
    ];
    let listed = queue
        .user
        .run(&[&many[..], &["--queue", &queue.address]].concat())
        .expect(0)
        .text();
    assert!(listed.len() > 300_000 && listed.starts_with(&queue.user.run(&many).text()));
    assert_eq!(queue.count("objects", "messages"), 0);
}
