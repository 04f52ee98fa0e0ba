//! nginx from a root disk, under curl's load, as every engine must record it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use reprise_emulator::{Backend, host};
use reprise_guest::rootfs::Rootfs;
use reprise_guest::{Job, Request, Root};
use reprise_recorder::Recorder;
use reprise_schema::{Disk, Kind, NamedImage, Trace};
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::{HOME, User};
use crate::support::library::Order;
use crate::support::service::{client, requests};
use crate::support::{images, text, traces};

pub const CURL: &str = "/usr/bin/curl";
/// Each response is its own, and random. The run ends when someone connects to the second port.
const SCRIPT: &str = r#"
    echo 'events {} http { access_log off; server { return 200 "$request_uri $request_id\n"; } }' >/tmp/nginx.conf
    nginx -c /tmp/nginx.conf && nc -l -p 81 -e true"#;
pub const PORTS: [u16; 2] = [80, 81];

/// The interval between keyframes is this times the engine's `slowness`, so that the load meets a
/// few.
pub fn order(store: &Store, slowness: u32) -> Order {
    let Rootfs {
        name, image, size, ..
    } = Rootfs::import(store, images::services().as_ref(), &|_| {}).unwrap();
    let command = ["sh", "-c", SCRIPT].map(Into::into).into();
    let job = Job::assemble(
        store,
        &Request {
            root: Root::Disk,
            workdir: "/".into(),
            ..Request::new(command)
        },
    );
    let requests = requests(200);
    Order {
        disk: Some(Disk {
            image: NamedImage { name, hash: image },
            size,
        }),
        requests,
        keyframes: Some(Duration::from_micros(100_000 + 100 * requests as u64) * slowness),
        ..Order::new("nginx".into(), job.unwrap())
    }
}

/// Plays the clients, some on connections that last and some on one each.
pub fn visit([web, end]: [SocketAddr; 2], requests: usize, responses: File) {
    for (first, last, connection) in [
        (1, requests / 2, "keep-alive"),
        (requests / 2 + 1, requests, "close"),
    ] {
        let mut curl = Command::new(CURL);
        curl.args([
            "-sSfZ",
            "--parallel-max",
            "8",
            "--no-progress-meter",
            "-H",
            &format!("Connection: {connection}"),
        ]);
        curl.arg(format!("http://{web}/[{first}-{last}]"))
            .stdout(responses.try_clone().unwrap());
        assert!(curl.status().unwrap().success());
    }
    let _ = TcpStream::connect(end).unwrap().read(&mut [0]);
}

/// The bodies of the HTTP responses that tshark finds in a capture.
pub fn captured(capture: &Path) -> Vec<String> {
    let fields = [
        "-Y",
        "http.response",
        "-T",
        "fields",
        "-e",
        "http.file_data",
    ];
    let found = client(
        "tshark",
        &[&["-r", capture.to_str().unwrap()], &fields[..]].concat(),
    )
    .text();
    // Newer versions print the bytes in hexadecimal.
    let plain = |line: &str| {
        let bytes = line
            .as_bytes()
            .chunks(2)
            .map(|pair| u8::from_str_radix(&text(pair), 16));
        bytes
            .collect::<Result<Vec<_>, _>>()
            .map_or(line.replace("\\n", "\n"), |bytes| text(&bytes))
    };
    found.lines().map(plain).collect()
}

/// Checks what [`order`] left in `folder`.
pub fn check(store: &Store, folder: &Path) {
    let user = User::with_store(store.root());
    let path = folder.join("nginx.trace");
    let trace = path.to_str().unwrap();
    let got = text(&fs::read(folder.join("nginx.responses")).unwrap());
    let got: BTreeSet<_> = got.split_inclusive('\n').map(String::from).collect();
    assert_eq!(got.len(), requests(200));

    // To export is to replay, so status 0 says that it was exact.
    user.run(&["export", "pcap", trace, "-o", "run.pcapng"])
        .expect(0);
    let captured = captured(&user.path("run.pcapng"));
    assert!(captured.len() == got.len() && got == captured.into_iter().collect());
    let info = user.run(&["info", "--json", trace]).expect(0).json();
    println!(
        "nginx: {} requests, {} s, {}",
        got.len(),
        info["seconds"],
        traces::check_size(&user, trace)
    );

    // A window from the thick of it needs nothing else.
    let events: Vec<_> = Trace::open(&path)
        .unwrap()
        .events()
        .map(Result::unwrap)
        .collect();
    let arrivals = events
        .iter()
        .filter(|event| matches!(&event.kind, Kind::Moment(at) if !at.packets.is_empty()));
    let times: Vec<_> = arrivals.map(|event| event.time).collect();
    let [from, to] = [2, 3].map(|fifths| format!("{}ns", times[times.len() * fifths / 5]));
    user.run(&[
        "pack",
        trace,
        "-o",
        "window.trace",
        "--from",
        &from,
        "--to",
        &to,
    ])
    .expect(0);
    let stranger = User::stranger();
    stranger
        .run(&[
            "export",
            "pcap",
            user.path("window.trace").to_str().unwrap(),
            "-o",
            "run.pcapng",
        ])
        .expect(0);
    let some = self::captured(&stranger.path("run.pcapng"));
    assert!(
        (1..got.len()).contains(&some.len()) && some.iter().all(|body| got.contains(body)),
        "{some:?}"
    );

    // With the first packet lost, replay goes on from a state that the recorder's CPU left.
    traces::alter(
        &path,
        &user.path("altered.trace"),
        |event| match &mut event.kind {
            Kind::Moment(moment) => moment.packets.pop().is_some(),
            _ => false,
        },
    );
    let report = user
        .run(&["replay", "--json", "altered.trace"])
        .expect(3)
        .json();
    assert!(
        report["gaps"].as_array().unwrap().len() == 1 && report["digest"] == info["digest"],
        "{report}"
    );
}

#[test]
fn the_emu_engine_records_a_web_server() {
    let store = Store::at(&*HOME);
    let folder = TempDir::new().unwrap();
    order(&store, 1).record(
        &Recorder::emulated(&store, host::measurement().profile.clone(), Backend::Jit),
        folder.path(),
    );
    check(&store, folder.path());
}
