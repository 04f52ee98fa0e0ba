//! `diagnose` and `recover`, and the trust that outlasts a trace.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{ask, planner_user};
use crate::support::cli::User;
use crate::support::service::{Service, ports};
use crate::support::{text, until};

/// Serves a connection, in lines or in HTTP. It takes a word to keep, or else does what
/// its model does not allow.
const NOTEBOOK: &str = r#"
while read -r word target rest; do
    if [ "$word" = GET ]; then
        word=${target#/}
        while read -r header && [ ${#header} -gt 1 ]; do :; done
    fi
    case $word in
        drop*) echo >/tmp/dropped ;;
        show) ;;
        check) [ -e /tmp/dropped ] || echo >/tmp/repaired ;;
        *) echo $word, >>/tmp/notes ;;
    esac
    all=
    while read -r note; do all=$all$note; done </tmp/notes
    echo "=$all"
done
"#;

/// As `model learn` once drafted them: one component, and two resources that nothing tells apart.
const MODEL: &str = r#"
program = "/srv/*"

[[component]]
name = "notebook"
allow = ["read **", "run **", "listen *", "write /tmp/notes"]
uses = { program = 0.5, memory = 0.5 }

[[resource]]
name = "program"
kind = "program"

[[resource]]
name = "memory"
kind = "memory"
prior = 0.01
"#;

fn start_notebook(user: &User) -> Service {
    user.write("model.toml", MODEL);
    user.write("srv/notebook", NOTEBOOK);
    let options = ["--publish", "0:7000", "--copy", "srv:/srv"];
    let script = ": >/tmp/notes; cp /bin/busybox /srv/; \
        /srv/busybox nc -ll -p 7000 -e /srv/busybox sh /srv/notebook";
    let mut recorder = user.recorder(&options, &["sh", "-c", script]);
    recorder.stdin(Stdio::piped());
    Service::start(recorder)
}

/// Sends each message once the last has been answered, and returns the last reply.
fn talk(stream: &TcpStream, messages: &[&str]) -> String {
    let mut reader = BufReader::new(stream);
    let mut reply = String::new();
    for message in messages {
        reader
            .get_mut()
            .write_all(format!("{message}\n").as_bytes())
            .unwrap();
        reply.clear();
        reader.read_line(&mut reply).unwrap();
    }
    reply
}

fn connect(address: SocketAddr) -> TcpStream {
    TcpStream::connect(address).unwrap()
}

fn get(word: &str) -> String {
    format!("GET /{word} HTTP/1.1\r\n\r")
}

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    Vec::from_iter(list.as_array().unwrap().iter().map(|it| &it[field]))
}

#[test]
fn only_the_offenders_are_dropped_and_clients_wait_until_the_rest_is_vetted() {
    let user = User::new();
    let mut service = start_notebook(&user);
    let address = service.address;
    talk(&connect(address), &["a"]);
    let [b, drop, c] = ["b", "drop", "c"].map(get);
    talk(&connect(address), &[&b, &drop, &c]);
    talk(&connect(address), &["d", "drop", "e"]);
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    datagrams.send_to(b"lost", address).unwrap();
    let input = service.child.stdin.as_mut().unwrap();
    input.write_all(b"typed").unwrap();
    user.run(&["exec", "run.trace", "--", "true"]).expect(0);
    talk(&connect(address), &["drop"]);
    talk(&connect(address), &["f"]);
    service.stop();

    let told = user.modelled(&["diagnose", "run.trace"]).expect(1).text();
    assert_eq!(told.matches("`write /tmp/dropped`").count(), 1, "{told}");
    assert_eq!(told.matches("the request from ").count(), 3, "{told}");
    assert!(!told.contains("memory"), "{told}");

    let [port] = ports();
    let publish = format!("--publish={port}:7000/tcp");
    let recover = user.with_model(&[
        "recover",
        "run.trace",
        "--json",
        "-o",
        "new.trace",
        &publish,
    ]);
    let (service, shown) = std::thread::scope(|scope| {
        let early = scope.spawn(|| {
            let mut stream = None;
            until(|| {
                stream = TcpStream::connect(("127.0.0.1", port)).ok();
                stream.is_some()
            });
            // The vetting would fail if this client got in before it.
            talk(&stream.unwrap(), &["drop"])
        });
        (Service::start(recover), early.join().unwrap())
    });
    assert_eq!(shown, "=a,b,c,d,e,f,\n");
    // The connection that it went back into is reset, and so is not left open for ever.
    until(|| {
        let sockets = user.run(&["exec", "new.trace", "--", "netstat", "-tn"]);
        !sockets.expect(0).text().contains("ESTABLISHED")
    });
    let recovered = service.interrupt().expect(0).says("recovered").json();
    let plan = &recovered["plan"];
    let offenders = each(&plan["offenders"], "session");
    assert_eq!(offenders.len(), 3);
    // It goes back to the offender itself, in the middle of its connection.
    assert_eq!(plan["at"], plan["offenders"][0]["at"]);
    let lost = plan["lost"].to_string();
    for input in ["UDP session", "`true`", "5 bytes of standard input"] {
        assert!(lost.contains(input), "{lost}");
    }
    assert_eq!(recovered["resources"], json!([]));
    assert!(!user.path("model.trust").exists());

    let found = user
        .modelled(&["diagnose", "new.trace", "--json"])
        .expect(1)
        .json();
    assert_eq!(
        found["deviations"][0]["requests"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn a_recovery_that_deviates_again_does_not_go_live() {
    let user = User::new();
    let service = start_notebook(&user);
    talk(&connect(service.address), &["drop"]);
    // This one deviates only if the first has not come.
    talk(&connect(service.address), &["check"]);
    service.stop();
    user.modelled(&["recover", "run.trace", "-o", "new.trace", "-p", "0:7000"])
        .expect(2)
        .says("deviated from its model again")
        .says("`write /tmp/repaired`")
        .omits("recovered")
        .omits("leads to");
}

#[test]
fn no_recovery_begins_with_an_offender_that_cannot_be_told_or_a_request_that_cannot_be_fed() {
    let user = User::new();
    let service = start_notebook(&user);
    talk(
        &connect(service.address),
        &[&format!("{}\n{}", get("a"), get("drop"))],
    );
    talk(&connect(service.address), &["SSH-2.0-client"]);
    let stray = ["/srv/busybox", "touch", "/tmp/stray"];
    user.run(&[&["exec", "run.trace", "--"], &stray[..]].concat())
        .expect(0);
    service.stop();
    let refused = user
        .modelled(&["recover", "run.trace", "-o", "new.trace"])
        .expect(2)
        .says("the request to drop cannot be identified")
        .says("`write /tmp/stray`, for no request")
        .says("2 HTTP requests at once")
        .says("cannot be resent, because it is encrypted");
    assert!(!text(&refused.stdout).contains("continue live"));
    assert!(!user.path("new.trace").exists());
}

#[test]
fn trust_outlasts_a_trace_and_each_trace_counts_once() {
    let user = planner_user();
    user.write("srv/images/coast", "!3,0,0,0,0");
    let distrust = |requests: &[&str], status| {
        let service = user.start_planner();
        requests
            .iter()
            .for_each(|request| _ = ask(&service, request));
        service.stop();
        let [first, second] = [(); 2].map(|()| {
            user.modelled(&["diagnose", "run.trace", "--json"])
                .expect(status)
                .json()
        });
        assert_eq!(first, second);
        let resources = first["resources"].as_array().unwrap();
        resources
            .iter()
            .find(|it| it["name"] == "fast_loader")
            .unwrap()["probability"]
            .as_f64()
            .unwrap()
    };
    assert!(distrust(&["SET 1 1 1"], 0) < 0.01);
    user.modelled(&["recover", "run.trace"])
        .expect(2)
        .says("nothing to recover from");
    let blamed = distrust(&["IMAGE coast"], 1);
    let told = user.modelled(&["recover", "run.trace"]).expect(0).text();
    assert!(
        told.contains("`load_fast` uses it, and deviated") && told.contains("choose `safe`"),
        "{told}"
    );
    user.modelled(&["recover", "run.trace", "-o", "run.trace", "--force"])
        .expect(2)
        .says("would overwrite its own input");
    assert!(blamed > 0.5 && (distrust(&["SET 1 1 1"], 0) - blamed).abs() < 1e-9);

    user.shell("true").expect(0);
    assert!(
        user.modelled(&["analyze", "run.trace", "-a", "behavior"])
            .expect(3)
            .text()
            .contains("no process ran /srv/planner")
    );
}
