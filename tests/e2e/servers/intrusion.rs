//! The `intrusion` pass on the real servers. The labels are the script's.

use fastrand::Rng;
use serde_json::Value;

use super::traffic::PASSWORD;
use super::{Recorded, Request, Server, guest, sets};
use crate::support::cli::User;
use crate::support::text;

/// The detector was tuned on [`sets::training`], [`sets::mixed`] and [`sets::fresh`], whose seeds are
/// lower.
const SEED: u64 = 100;
const AT_ONCE: [usize; 2] = [1, 4];

/// Those of the test bed, and for redis also commands that make no unusual system call.
fn offenders(server: Server) -> Vec<Request> {
    let mut offenders = server.offenders();
    if server == Server::Redis {
        let odd = [
            ["list-keys", "KEYS *", "*"],
            ["flush", "SELECT 9\nFLUSHDB", "+OK"],
            ["read-config", "CONFIG GET dir", "/var/lib/redis"],
            ["list-clients", "CLIENT LIST", "addr="],
            ["sleep", "DEBUG SLEEP 0", "+OK"],
        ];
        offenders.extend(
            odd.map(|[kind, message, proof]| Request::offender(kind, message.into(), proof)),
        );
    }
    offenders
}

/// So many benign connections and each offender, one at a time, and as many again side by side.
fn record(server: Server, name: &str, seed: u64, benign: usize, offenders: &[Request]) -> Recorded {
    sets::kept(server, &format!("intrusion-{name}-{seed}"), |recording| {
        let mut random = Rng::with_seed(seed);
        for at_once in AT_ONCE {
            let mut requests = server.benign(benign, random.u64(..));
            requests.extend_from_slice(offenders);
            random.shuffle(&mut requests);
            recording.send(&requests, at_once);
        }
    })
}

/// The area that `score ids` gives the results in a folder, for these sessions.
fn area(user: &User, folder: &str, sessions: &[(&Value, &Request)]) -> f64 {
    let line = |(finding, request): &(&Value, &Request)| match request.offends {
        true => format!("{} 1 {}\n", finding["session"], request.kind),
        false => format!("{} 0 -\n", finding["session"]),
    };
    user.write("truth", String::from_iter(sessions.iter().map(line)));
    let folder = user
        .path(folder)
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let results = folder.path().join("0001-results.txt");
    let words = [
        "score",
        "ids",
        "--json",
        "--truth",
        "truth",
        results.to_str().unwrap(),
    ];
    user.run(&words).expect(0).json()["auc"].as_f64().unwrap()
}

/// Returns the ways in which it falls short.
fn measure(server: Server, seed: u64) -> Vec<String> {
    let user = guest::user();
    let training = record(server, "training", 2 * seed, 150, &[]);
    let day = record(server, "day", 2 * seed + 1, 250, &offenders(server));
    user.run(&["model", "baseline", training.path(), "-o", "normal.json"])
        .expect(0);
    assert!(!text(&user.read("normal.json")).contains(PASSWORD));
    let analyze = |evidence| {
        let options =
            format!("-a intrusion --baseline normal.json --evidence {evidence} -o {evidence}");
        let mut words = vec!["analyze", "--json", day.path()];
        words.extend(options.split(' '));
        user.run(&words).expect(1).json_lines()
    };
    // Many offenders give themselves away by their punctuation, which would hide a wrong tie.
    let [findings, _] = ["both", "calls"].map(analyze);

    let request_of = |finding: &Value| Some(&day.sent_by(finding["client"].as_str()?)?.request);
    let scores = findings.iter().filter(|it| it["kind"] == "session-score");
    let sessions = Vec::from_iter(scores.filter_map(|it| Some((it, request_of(it)?))));
    assert_eq!(sessions.len(), day.sent.len());
    let [both, calls] = ["both", "calls"].map(|folder| area(&user, folder, &sessions));
    let is_alert = |finding: &Value| finding["severity"] == "alert";
    let mut counts = [[0; 2]; 2];
    for &(finding, request) in &sessions {
        counts[usize::from(request.offends)][usize::from(is_alert(finding))] += 1;
        if request.offends != is_alert(finding) {
            println!(
                "  {}: {} {}",
                request.kind, finding["score"], finding["reasons"]
            );
        }
        if request.offends && is_alert(finding) {
            assert!(finding["request"].is_u64(), "{finding}");
        }
    }
    let [[quiet, false_alarms], [missed, found]] = counts;
    let strays = findings.iter().filter(|it| it["kind"] == "stray-work");
    let strays = strays.filter(|it| !request_of(it).is_some_and(|request| request.offends));
    let strays = strays.inspect(|it| println!("  {}", it["message"])).count();
    let name = server.name();
    println!(
        "{name}: area {both:.4}, and {calls:.4} by calls alone; {found} of {} offenders and \
         {false_alarms} of {} others are alerts; {strays} alerts of stray work name no offender",
        found + missed,
        quiet + false_alarms,
    );
    let checks = [
        (both >= 0.95, "its area is too small"),
        (
            100 * (false_alarms + strays) <= quiet,
            "it has over 1% of false alarms",
        ),
        (4 * missed <= found, "it misses over a fifth"),
    ];
    let failed = checks.into_iter().filter(|(holds, _)| !holds);
    Vec::from_iter(failed.map(|(_, why)| format!("{name}: {why}")))
}

/// REPRISE_SEED draws other traffic.
#[test]
#[ignore = "it is slow, and needs mmdebstrap"]
fn offenders_score_above_benign_connections() {
    let seed = std::env::var("REPRISE_SEED").map_or(SEED, |it| it.parse().unwrap());
    let failures = Server::chosen()
        .into_iter()
        .flat_map(|server| measure(server, seed));
    assert_eq!(Vec::from_iter(failures), [""; 0]);
}
