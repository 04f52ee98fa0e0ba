//! A fault of a worker is never a verdict on a trace.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use reprise_schema::Trace;
use rustix::process::{Pid, Signal, kill_process};

use super::support::{Queue, ready};
use crate::event::{Running, event};
use crate::support::cli::{REPRISE, User};
use crate::support::images;
use crate::support::until;

const SPINNER: &str = "mixed/a-spinner.trace";
const POLLS: [&str; 3] = ["polls/1.trace", "polls/2.trace", "polls/3.trace"];

/// How a submitter names it.
fn name(worker: &Running) -> String {
    format!(
        "{} (pid {})",
        rustix::system::uname().nodename().to_string_lossy(),
        worker.child.id()
    )
}

/// The worker's helper, if it has been handed a trace, which is a file with no name.
fn busy_helper(worker: &Running) -> Option<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", worker.child.id()))
        .unwrap()
        .flatten();
    let children = String::from_iter(
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))),
    );
    let has_trace = |child: &&str| {
        let files = fs::read_dir(format!("/proc/{child}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        let mut paths = files.flat_map(|file| file.path().read_link());
        let is_helper = fs::read_to_string(format!("/proc/{child}/cmdline"))
            .is_ok_and(|it| it.contains("--helper"));
        is_helper && paths.any(|path| path.to_string_lossy().ends_with("(deleted)"))
    };
    Pid::from_raw(
        children
            .split_whitespace()
            .find(has_trace)?
            .parse()
            .unwrap(),
    )
}

/// Signals each helper that begins a replay, until the submitter ends. Returns how many there were.
fn kill_helpers(worker: &Running, submitter: &mut Running, signal: Signal) -> usize {
    let mut killed = HashSet::new();
    until(|| {
        if let Some(helper) = busy_helper(worker) {
            let _ = kill_process(helper, signal);
            killed.insert(helper);
        }
        submitter.child.try_wait().unwrap().is_some()
    });
    killed.len()
}

#[test]
fn a_worker_without_its_temporary_folder_takes_no_jobs() {
    let queue = Queue::new("");
    let host = User::stranger();
    let folder = host.path("tmp");
    let complaint = format!(
        "cannot write to the temporary directory {}",
        folder.display()
    );
    let command = || {
        let mut command = host.command(&["worker", "-j1", "--queue", &queue.address]);
        command.env("TMPDIR", &folder);
        command
    };
    assert!(Running::start(command()).ends_with(2).contains(&complaint));

    fs::create_dir(&folder).unwrap();
    let mut worker = ready(command());
    fs::remove_dir(&folder).unwrap();
    let mut submitter = queue.submit("e.db", &POLLS);
    assert!(submitter.says(&complaint).contains(&name(&worker)));
    assert!(worker.says("taking no jobs").contains(&complaint));
    assert_eq!(queue.verdicts("e.db"), "pending");

    fs::create_dir(&folder).unwrap();
    submitter.ends_with(0);
    assert_eq!(queue.verdicts("e.db"), "clean");
}

#[test]
fn a_worker_that_cannot_write_to_its_store_leaves_the_jobs_to_another() {
    let queue = Queue::new("");
    let [broken, sound] = [(); 2].map(|()| User::stranger());
    fs::write(&broken.home, "no folder").unwrap();
    let mut worker = broken.worker(&[&queue.address]);
    let mut submitter = queue.submit("e.db", &POLLS);
    assert!(
        submitter
            .says(broken.home.to_str().unwrap())
            .contains(&name(&worker))
    );
    worker.says("taking no jobs");

    let _other = sound.worker(&[&queue.address]);
    submitter.ends_with(0);
    assert_eq!(queue.verdicts("e.db"), "clean");
}

#[test]
fn a_worker_replaces_its_damaged_images() {
    let queue = Queue::new("");
    let host = User::stranger();
    for id in Trace::open(event(POLLS[0]).as_ref())
        .unwrap()
        .header
        .images()
    {
        host.write(&format!("store/images/{id}"), "damaged");
    }
    let mut worker = host.worker(&[&queue.address]);
    queue.submit("e.db", &POLLS).ends_with(0);
    assert!(
        worker
            .says("is damaged")
            .contains(host.home.to_str().unwrap())
    );
    assert_eq!(queue.verdicts("e.db"), "clean");
}

#[test]
fn restarts_of_a_worker_cost_a_job_nothing() {
    let queue = Queue::new("");
    let host = User::stranger();
    let submitter = queue.submit("e.db", &[SPINNER]);
    for _ in 0..7 {
        let worker = host.worker(&[&queue.address]);
        until(|| {
            busy_helper(&worker).is_some_and(|helper| kill_process(helper, Signal::STOP).is_ok())
        });
        worker.signal(Signal::TERM);
        worker.ends_with(0);
    }
    let _worker = host.worker(&[&queue.address]);
    assert!(!submitter.ends_with(0).contains("resending a job"));
    assert_eq!(queue.verdicts("e.db"), "clean");
}

#[test]
fn a_job_whose_helpers_are_all_killed_is_given_up_without_a_verdict() {
    let queue = Queue::new("");
    let host = User::stranger();
    let worker = host.worker(&[&queue.address]);
    let mut submitter = queue.submit("e.db", &[SPINNER]);
    assert_eq!(kill_helpers(&worker, &mut submitter, Signal::KILL), 5);
    let line = submitter.says("a-spinner.trace: not vetted: gave up after 5 tries");
    assert!(line.contains("SIGKILL") && line.contains(&name(&worker)));
    assert!(!submitter.ends_with(2).contains("unreadable"));
    assert_eq!(queue.verdicts("e.db"), "pending");
    assert_eq!(queue.count("objects", "messages"), 0);
}

#[test]
fn a_job_that_workers_never_came_back_from_returns_to_its_submitter() {
    let queue = Queue::new("");
    let host = User::stranger();
    let worker = host.worker(&[&queue.address]);
    worker.signal(Signal::TERM);
    worker.ends_with(0);
    let submitter = queue.submit("e.db", &POLLS[..1]);
    // The server counts a NAK as it does a worker's silence, without the wait.
    for _ in 0..3 {
        let (ack, _) = queue.exchange("$JS.API.CONSUMER.MSG.NEXT.reprise-jobs.short", "1");
        queue.exchange(&ack, "-NAK");
    }
    let _worker = host.worker(&[&queue.address]);
    assert!(submitter.ends_with(0).contains("never answered"));
    assert_eq!(queue.verdicts("e.db"), "clean");
}

#[test]
fn a_trace_that_crashes_every_replay_is_unreadable() {
    let queue = Queue::new("");
    let host = User::stranger();
    let worker = host.worker(&[&queue.address]);
    let mut submitter = queue.submit("e.db", &[SPINNER]);
    assert_eq!(kill_helpers(&worker, &mut submitter, Signal::ILL), 5);
    assert!(
        submitter
            .ends_with(2)
            .contains("unreadable: gave up after 5 tries")
    );
    assert!(
        queue
            .user
            .query("e.db", "SELECT reason FROM verdicts")
            .contains("SIGILL")
    );
}

#[test]
fn a_worker_leaves_a_job_that_it_failed_to_a_busy_one() {
    let queue = Queue::new("");
    let [small, large] = [(); 2].map(|()| User::stranger());
    let busy = large.worker(&[&queue.address]);
    let first = queue.submit("first.db", &[SPINNER]);
    let mut stopped = None;
    until(|| {
        stopped = busy_helper(&busy);
        stopped.is_some()
    });
    kill_process(stopped.unwrap(), Signal::STOP).unwrap();

    let failing = small.worker(&[&queue.address]);
    let mut second = queue.submit("second.db", &[SPINNER]);
    until(|| {
        busy_helper(&failing).is_some_and(|helper| kill_process(helper, Signal::KILL).is_ok())
    });
    second.says("SIGKILL");
    // Each time that it hands the job back, that is a new message.
    until(|| queue.count("jobs", "last_seq") > 8);
    kill_process(stopped.unwrap(), Signal::CONT).unwrap();
    first.ends_with(0);
    second.ends_with(0);
    failing.signal(Signal::TERM);
    assert!(!failing.ends_with(0).contains(": vetted"));
}

#[test]
fn a_worker_that_lacks_a_pass_gives_no_verdict() {
    let queue = Queue::new("");
    let host = User::stranger();
    // Another build of Reprise, in which this pass has another name.
    let mut other = fs::read(REPRISE).unwrap();
    for at in 0..other.len() {
        if other[at] == b'k' && other[at..].starts_with(b"kernel-integrity") {
            other[at] = b'c';
        }
    }
    host.write("other", other);
    // It runs a copy, since a child of another test may have inherited this file open for writing.
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            r#"cp "$0" "$0.exe" && chmod +x "$0.exe" && exec "$0.exe" "$@""#,
        ])
        .arg(host.path("other"));
    command
        .args(["worker", "-j1", "--queue", &queue.address])
        .env("REPRISE_HOME", &host.home);
    let worker = ready(command);

    let said = queue.submit("e.db", &POLLS).ends_with(2);
    assert!(
        said.contains("no running worker can take these jobs"),
        "{said}"
    );
    assert!(
        said.contains("no pass `kernel-integrity`") && said.contains(&name(&worker)),
        "{said}"
    );
    assert_eq!(queue.verdicts("e.db"), "pending");

    let _able = host.worker(&[&queue.address]);
    queue.submit("e.db", &POLLS).ends_with(0);
}

#[test]
fn without_a_queue_a_fault_of_the_host_is_no_verdict_either() {
    let user = User::new();
    user.write("root.tar", images::busybox().bytes());
    user.record(
        &["--rootfs", "root.tar"],
        &["sh", "-c", "echo kept >/note; sync"],
    )
    .expect(0);
    let words = ["analyze", "run.trace", &event(POLLS[0]), "--db", "e.db"];
    let mut command = user.command(&words);
    command.env("TMPDIR", user.path("absent"));
    let said = Running::start(command).ends_with(2);
    assert!(
        said.contains("run.trace: not vetted")
            && said.contains(user.path("absent").to_str().unwrap()),
        "{said}"
    );
    assert_eq!(
        user.query(
            "e.db",
            "SELECT verdict FROM verdicts WHERE path LIKE '%run.trace'"
        ),
        "pending"
    );
    user.run(&words).expect(0).says("2 clean");
}

#[test]
fn a_damaged_kernel_in_ones_own_store_is_no_verdict() {
    let queue = Queue::new("");
    let user = User::stranger();
    let trace = event(POLLS[0]);
    let header = Trace::open(trace.as_ref()).unwrap().header;
    for id in header.images() {
        let mut image = fs::read(queue.user.home.join(format!("images/{id}"))).unwrap();
        if id == header.kernel.hash {
            image[0] ^= 1;
        }
        user.write(&format!("store/images/{id}"), image);
    }
    for options in [&[][..], &["--queue", &queue.address]] {
        let ran = user.run(&[&["analyze", &trace, "--db", "e.db"], options].concat());
        ran.expect(2).says("1.trace: not vetted").says("is damaged");
        assert_eq!(
            user.query("e.db", "SELECT verdict FROM verdicts"),
            "pending"
        );
    }
}

#[test]
fn a_workers_replays_are_confined() {
    let queue = Queue::new("");
    let host = crate::confinement::victim();
    let mut command = host.with_breakout(&format!("worker -j1 --queue {}", queue.address));
    command.env("BREAKOUT_CHILDREN", "");
    let _worker = ready(command);
    assert_eq!(
        queue.submit("e.db", &POLLS).child.wait().unwrap().code(),
        Some(0)
    );
    // The worker itself runs no guest.
    let replays = host
        .actions()
        .into_iter()
        .filter(|line| line.starts_with("guest"));
    assert_eq!(Vec::from_iter(replays), ["guest other-image"]);
}

#[test]
fn a_worker_is_told_the_benign_routes() {
    let queue = Queue::new("");
    let user = &queue.user;
    let fetch = ("127.0.0.2", "/flag");
    user.serve_flag("rehearsal.trace", "FLAG{rehearsal}", &[fetch]);
    user.serve_flag(
        "game.trace",
        "FLAG{game}",
        &[fetch, ("127.0.0.3", "/cgi-bin/encode")],
    );
    let _worker = user.worker(&[&queue.address]);
    let options = ["--flag", "/tmp/www/flag", "--benign", "rehearsal.trace"];
    let words = [
        &["analyze", "game.trace", "--queue", &queue.address][..],
        &options,
    ]
    .concat();
    let shown = user.run(&words).expect(1).text();
    let table = shown.split_once("Leaks and crashes").unwrap().1;
    assert!(
        table.contains("GET /cgi-bin/encode ") && !table.contains("GET /flag "),
        "{table}"
    );
}
