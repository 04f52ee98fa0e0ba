//! `recover` on the real servers, with models that were learned and not edited.

use std::collections::BTreeSet;

use super::{Recording, Request, Server, guest, sets};
use crate::support::cli::User;
use crate::support::service::Service;

/// Where the offenders are among the 50.
const PLACES: [usize; 3] = [15, 28, 41];

/// Every third request signs the guest book. The second offender shares its connection with two more
/// that do.
fn traffic(server: Server) -> Vec<Request> {
    let mut requests = server.benign(50, 31);
    for index in (2..50).step_by(3) {
        requests[index] = server.sign(&format!("entry-{index}-signed"));
    }
    let kinds = ["drop-file", "overwrite-page", "read-private"];
    for (place, kind) in PLACES.into_iter().zip(kinds) {
        let mut offenders = server.offenders().into_iter();
        requests[place] = offenders.find(|it| it.kind == kind).unwrap();
    }
    let messages = &mut requests[PLACES[1]].messages;
    messages.splice(..0, server.sign("entry-before").messages);
    messages.extend(server.sign("entry-after").messages);
    requests
}

/// Each entry that a reply or a request has, in order.
fn entries(text: &str) -> Vec<String> {
    let is_part = |it: &char| it.is_ascii_lowercase() || it.is_ascii_digit() || *it == '-';
    let rests = text.split("entry-").skip(1);
    Vec::from_iter(rests.map(|rest| rest.chars().take_while(is_part).collect()))
}

fn learn(user: &User, server: Server) {
    let training = sets::for_model(server);
    let mut words = vec!["model", "learn", "-o", "model.toml"];
    words.extend(training.iter().map(|it| it.path()));
    user.run(&words).expect(0);
}

/// What the offenders have left in a guest that is being recorded.
fn marks(user: &User, trace: &str) -> String {
    let script = "test -e /tmp/dropped && echo dropped; \
        seq -f '<p>news %g</p>' 80 | cmp -s - /www/news.html || echo defaced";
    let ran = user.run(&["exec", trace, "--", "sh", "-c", script]);
    ran.expect(0).text()
}

fn recovers(user: &User, server: Server, at_once: usize) {
    let requests = traffic(server);
    let mut recording = Recording::start(server, &user.path("run.trace"));
    recording.send(&requests, at_once);
    assert_eq!(marks(user, "run.trace"), "dropped\ndefaced\n");
    let recorded = recording.stop();

    let recover = ["recover", "run.trace", "--model", "model.toml", "--json"];
    let publish = format!("--publish=0:{}/tcp", server.port());
    let live = ["-o", "new.trace", "--force", &publish];
    let service = Service::start(user.command(&[&recover[..], &live].concat()));
    let mut kept = entries(&server.send(service.address, &server.book()).reply);
    assert_eq!(marks(user, "new.trace"), "");
    let recovered = service.interrupt().expect(0).says("recovered").json();
    user.run(&[
        "analyze",
        "new.trace",
        "-a",
        "behavior",
        "--model",
        "model.toml",
    ])
    .expect(0);

    let messages = requests.iter().flat_map(|it| &it.messages);
    let mut written = Vec::from_iter(messages.flat_map(|it| entries(it)));
    if at_once > 1 {
        kept.sort();
        written.sort();
    }
    assert_eq!(kept, written);

    let plan = &recovered["plan"];
    let dropped = plan["offenders"].as_array().unwrap();
    let clients = BTreeSet::from_iter(dropped.iter().map(|it| it["client"].as_str().unwrap()));
    let offenders = recorded.sent.iter().filter(|it| it.request.offends);
    assert_eq!(clients, offenders.map(|it| it.client.as_str()).collect());
    assert_eq!(dropped.len(), 3);
    assert_eq!(recovered["weighed"], false);
    let fed = plan["requests"].as_array().unwrap();
    if at_once == 1 {
        assert!(fed[0].as_u64() >= plan["dropped"].as_u64(), "{plan}");
    }
    println!(
        "{}, {at_once} at once: {} writes kept, and {} connections fed again",
        server.name(),
        kept.len(),
        fed.len()
    );
}

#[test]
#[ignore = "it is slow, and needs mmdebstrap"]
fn three_offenders_among_fifty_are_dropped_and_every_benign_write_is_kept() {
    for server in Server::chosen() {
        let user = guest::user();
        learn(&user, server);
        recovers(&user, server, 1);
        recovers(&user, server, 4);
    }
}
