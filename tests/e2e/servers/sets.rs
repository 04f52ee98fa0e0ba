//! The recordings that tests share. Each is made once, and kept in `target/tmp/servers/SERVER`.

use std::fs::{self, File};

use fastrand::Rng;

use super::{Recorded, Recording, Server};
use crate::support::lasting;

/// 300 benign connections in four traces. The second and third have a restart and a rotation.
pub fn training(server: Server) -> Vec<Recorded> {
    let part = |number: u64| {
        kept(server, &format!("training-{number}"), |recording| {
            let requests = server.benign(75, number);
            recording.send(&requests[..25], 1);
            if number == 2 {
                recording.restart();
            } else if number == 3 {
                recording.rotate_logs();
            }
            recording.send(&requests[25..50], 4);
            if number == 2 {
                recording.rotate_logs();
            } else if number == 3 {
                recording.restart();
            }
            recording.send(&requests[50..], 2);
        })
    };
    Vec::from_iter((1..=4).map(part))
}

/// What a model is learned from. PostgreSQL begins a new segment of its log and vacuums its
/// templates only now and then, which 300 connections are too few to show.
pub fn for_model(server: Server) -> Vec<Recorded> {
    let mut traces = training(server);
    if server == Server::Postgres {
        let long = kept(server, "training-long", |recording| {
            recording.send(&server.benign(1200, 5), 4);
        });
        traces.insert(0, long);
    }
    traces
}

/// 200 fresh benign connections. Each offender comes once among the first half, which is sent one at
/// a time, and once among the second, which is sent four at a time.
pub fn mixed(server: Server) -> Recorded {
    kept(server, "mixed", |recording| {
        for (seed, at_once) in [(11, 1), (12, 4)] {
            let mut requests = server.benign(100, seed);
            requests.extend(server.offenders());
            Rng::with_seed(seed).shuffle(&mut requests);
            recording.send(&requests, at_once);
        }
    })
}

/// 1,000 fresh benign connections, across a restart and a rotation.
pub fn fresh(server: Server) -> Recorded {
    kept(server, "fresh", |recording| {
        let requests = server.benign(1000, 21);
        recording.send(&requests[..200], 1);
        recording.send(&requests[200..400], 4);
        recording.restart();
        recording.send(&requests[400..700], 8);
        recording.rotate_logs();
        recording.send(&requests[700..], 3);
    })
}

/// The recording of this name. If there is none yet, `drive` makes it.
pub fn kept(server: Server, name: &str, drive: impl FnOnce(&mut Recording)) -> Recorded {
    let folder = lasting("servers").join(server.name());
    fs::create_dir_all(&folder).unwrap();
    let trace = folder.join(format!("{name}.trace"));
    // Another test may want the same one.
    let lock = File::create(trace.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    Recorded::open(&trace).unwrap_or_else(|| {
        let mut recording = Recording::start(server, &trace);
        drive(&mut recording);
        recording.stop()
    })
}
