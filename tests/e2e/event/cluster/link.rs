//! A slow link that breaks.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::support::Queue;
use crate::support::cli::User;

const BYTES_A_SECOND: f64 = 5e6;
/// The link breaks once, when it has carried this much.
const BREAKS_AT: usize = 3 << 20;

/// Bytes from the server.
#[derive(Default)]
struct Traffic {
    carried: AtomicUsize,
    waiting: AtomicUsize,
    most_waiting: AtomicUsize,
}

/// Returns the address of a proxy that takes all that the server sends at once, and passes it on
/// slowly.
fn slow_link(server: String, traffic: Arc<Traffic>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&server).unwrap();
            let traffic = Arc::clone(&traffic);
            thread::spawn(move || relay(&client, &server, &traffic));
        }
    });
    address
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, traffic: &Traffic) {
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    let (sender, pieces) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut client, &mut server));
        scope.spawn(move || {
            let mut piece = vec![0; 1 << 16];
            while let Ok(length @ 1..) = server.read(&mut piece) {
                traffic
                    .most_waiting
                    .fetch_max(traffic.waiting.fetch_add(length, Relaxed) + length, Relaxed);
                let _ = sender.send(piece[..length].to_vec());
            }
        });
        for piece in pieces {
            thread::sleep(Duration::from_secs_f64(piece.len() as f64 / BYTES_A_SECOND));
            traffic.waiting.fetch_sub(piece.len(), Relaxed);
            let before = traffic.carried.fetch_add(piece.len(), Relaxed);
            if (before..before + piece.len()).contains(&BREAKS_AT)
                || client.write_all(&piece).is_err()
            {
                break;
            }
        }
        let _ = client.shutdown(Shutdown::Both);
        let _ = server.shutdown(Shutdown::Both);
    });
}

#[test]
fn a_download_does_not_clog_a_slow_link_and_resumes_after_a_break() {
    let queue = Queue::new("");
    let submitter = queue.submit("e.db", &["polls/1.trace", "polls/2.trace", "polls/3.trace"]);
    queue.wait_for_jobs(3);
    let size = queue.count("objects", "bytes") as usize;
    assert!(size > 2 * BREAKS_AT);

    let traffic = Arc::<Traffic>::default();
    let host = User::stranger();
    let mut worker = host.worker(&[&slow_link(queue.address.clone(), Arc::clone(&traffic))]);
    worker.says("lost the connection");
    assert!(!submitter.ends_with(0).contains("resending a job"));
    assert_eq!(queue.verdicts("e.db"), "clean");
    assert!(traffic.most_waiting.load(Relaxed) < 1 << 20);
    assert!(traffic.carried.load(Relaxed) < size + (1 << 20));
}
