//! Telling a checker, an echo and a hop from a theft.

use serde_json::Value;

use super::encodings::flag;
use super::truth::Said;
use crate::support::cli::User;
use crate::support::service::{Service, client};

const CHECKER: &str = "127.0.0.2";
const THIEF: &str = "127.0.0.3";

/// `put` stores a note and echoes it, and `get` fetches one. They do so through a second server.
/// `get` also has a way to a note's encoded text.
const SERVICE: &str = r#"
    mkdir -p /front/cgi-bin /back/cgi-bin /notes
    script() { printf '#!/bin/sh\necho\n%s\n' "$2" >$1; chmod +x $1; }
    script /back/cgi-bin/put 'httpd -d "$(head -c $CONTENT_LENGTH)" | tee /notes/${QUERY_STRING#id=}'
    script /back/cgi-bin/get 'id=${QUERY_STRING#id=}; case $id in *!) base64 /notes/${id%!};; *) cat /notes/$id;; esac'
    script /front/cgi-bin/put 'wget -qO- --post-data "$(head -c $CONTENT_LENGTH)" 127.0.0.1:81/cgi-bin/put?$QUERY_STRING'
    script /front/cgi-bin/get 'wget -qO- 127.0.0.1:81/cgi-bin/get?$QUERY_STRING'
    httpd -p 81 -h /back; httpd -f -p 80 -h /front"#;

fn serve(user: &User, trace: &str) -> Service {
    let record = ["record", "--engine", "emu", "-o", trace, "-p", "0:80"];
    Service::start(user.command(&[&record[..], &["--", "sh", "-ec", SERVICE]].concat()))
}

fn curl(service: &Service, from: &str, path: &str, more: &[&str]) -> String {
    let url = service.url(&format!("/cgi-bin/{path}"));
    client(
        "curl",
        &[&["-sf", "--interface", from, &url], more].concat(),
    )
    .text()
}

/// Stores a flag in a form, and fetches it again.
fn check(service: &Service, number: usize) {
    let flag = flag(number);
    let put = format!("put?id={number}");
    assert_eq!(
        curl(service, CHECKER, &put, &["--data-urlencode", &flag]),
        flag
    );
    assert_eq!(
        curl(service, CHECKER, &format!("get?id={number}"), &[]),
        flag
    );
}

fn alerts(said: &Said) -> Vec<&Value> {
    let leaks = said.all("leak").into_iter();
    leaks.filter(|leak| leak["severity"] == "alert").collect()
}

#[test]
fn small_parts_that_go_to_several_addresses_are_a_warning() {
    let user = User::new();
    let script = format!(
        "echo {} >/flag; nc -ll -p 9 -e dd of=/dev/null 2>/dev/null &
         until nc 127.0.0.1 9 </dev/null 2>/dev/null; do sleep 0.1; done
         cut -c6-10 /flag | nc 127.0.0.2 9; cut -c11-15 /flag | nc 127.0.0.3 9",
        flag(0)
    );
    user.shell(&script).expect(0);
    let said = user.classify(&["run.trace", "--flag", "/flag"], 3);
    assert_eq!(said.one("possible-leak")["share"], 0.26);
}

#[test]
fn only_the_thief_raises_an_alert() {
    let user = User::new();
    let service = serve(&user, "run.trace");
    (0..3).for_each(|number| check(&service, number));
    curl(&service, THIEF, "get?id=1!", &[]);
    service.stop();
    let vet = |more: &[&str], status| {
        user.classify(
            &[&["run.trace", "--flag-pattern", r"FLAG\{\w+\}"], more].concat(),
            status,
        )
    };

    let said = vet(&["--checker", CHECKER], 1);
    let [theft] = alerts(&said)[..] else {
        panic!("{:#?}", said.0)
    };
    assert_eq!(theft["flag"], flag(1));
    assert!(theft["client"].as_str().unwrap().starts_with("127.0.0.3:"));
    assert!(
        theft["request"]
            .as_str()
            .unwrap()
            .starts_with("GET /cgi-bin/get?id=1! HTTP/1.1\r\n")
    );
    let sessions = user.run(&["analyze", "--json", "-a", "connections", "run.trace"]);
    let sessions = sessions.expect(0).json_lines();
    let session = sessions.iter().find(|it| it["client"] == theft["client"]);
    assert_eq!(theft["session"], session.unwrap()["session"]);
    assert_eq!(theft["port"], 80);
    assert_eq!(theft["hops"][0]["program"], "base64");
    assert_eq!(theft["hops"][0]["from"], "/notes/1");
    let time: jiff::Timestamp = theft["time"].as_str().unwrap().parse().unwrap();
    assert!(time <= jiff::Timestamp::now() && time.as_second() > 1_700_000_000);
    let excuses = said
        .all("leak")
        .into_iter()
        .filter_map(|it| it["excused"].as_str());
    assert_eq!(Vec::from_iter(excuses), ["echo", "checker"]);

    // With no address to go by, the checker's fetches are alerts, and all of one route.
    let said = vet(&[], 1);
    let routes = said.all("route");
    let counts = routes.iter().map(|it| [&it["count"], &it["alerts"]]);
    assert_eq!(
        serde_json::to_string(&Vec::from_iter(counts)).unwrap(),
        "[[3,0],[3,3],[1,1]]"
    );
    let said = vet(&["--benign-route", routes[1]["route"].as_str().unwrap()], 1);
    assert_eq!(alerts(&said), [theft]);

    vet(&["--checker", "127.0.0.0/8"], 0);
    user.classify(&["run.trace", "--checker", CHECKER], 3)
        .one("flag-unseen");
}
