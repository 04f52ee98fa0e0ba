//! Servers that lose the queue, or refuse it.

use super::support::Queue;
use crate::event::Running;
use crate::support::cli::User;
use crate::support::service::ports;

const POLLS: [&str; 2] = ["polls/1.trace", "polls/2.trace"];

#[test]
fn a_worker_goes_on_when_the_server_comes_back_empty() {
    let mut queue = Queue::new("");
    let host = User::stranger();
    let mut worker = host.worker(&[&queue.address]);
    queue.restart_empty();
    worker.says("the servers have lost the queue");
    queue.submit("e.db", &POLLS).ends_with(0);
}

#[test]
fn a_submitter_sends_its_jobs_again_when_the_server_comes_back_empty() {
    let mut queue = Queue::new("");
    let mut submitter = queue.submit("e.db", &POLLS);
    queue.wait_for_jobs(2);
    queue.restart_empty();
    submitter.says("the servers have lost the queue");
    queue.wait_for_jobs(2);
    let host = User::stranger();
    let _worker = host.worker(&[&queue.address]);
    assert!(!submitter.ends_with(0).contains("lost or damaged"));
    assert_eq!(queue.verdicts("e.db"), "clean");
}

#[test]
fn a_full_server_is_reported_and_left_empty() {
    let queue = Queue::new("jetstream { max_file_store: 2M }");
    let said = queue.submit("e.db", &POLLS).ends_with(2);
    assert!(
        said.contains("the server is full") && !said.contains("trying again"),
        "{said}"
    );
    assert_eq!(queue.verdicts("e.db"), "pending");
    assert_ne!(queue.count("objects", "last_seq"), 0);
    assert_eq!(queue.count("objects", "messages"), 0);
}

#[test]
fn a_lone_leaf_node_keeps_one_copy_and_refuses_three() {
    let [hub] = ports();
    let user = User::stranger();
    let [port] = ports();
    let _hub = user.nats(port, &format!("leafnodes {{ listen: 127.0.0.1:{hub} }}"));
    let queue = Queue::new(&format!(
        "leafnodes {{ remotes: [{{ url: 'nats://127.0.0.1:{hub}' }}] }}"
    ));
    let three = user.command(&["worker", "--queue", &queue.address, "--replicas", "3"]);
    let said = Running::start(three).ends_with(2);
    assert!(
        said.contains("give --replicas 1") && !said.contains("trying again"),
        "{said}"
    );
    let _worker = user.worker(&[&queue.address]);
    queue.submit("e.db", &POLLS).ends_with(0);
}
