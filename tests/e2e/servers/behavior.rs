//! Learned models, unedited, on each server.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Recorded, Server, guest, sets};
use crate::support::cli::User;

/// A user whose `model.toml` is learned from these.
fn learn(training: &[Recorded]) -> User {
    let user = guest::user();
    let mut args = vec!["model", "learn", "-o", "model.toml"];
    args.extend(training.iter().map(Recorded::path));
    eprint!("{}", user.run(&args).expect(0).stderr);
    user
}

fn check(user: &User, recorded: &Recorded, status: i32) -> Vec<Value> {
    let args = ["analyze", "--json", "-a", "behavior", "--model=model.toml"];
    let found = user.run(&[&args[..], &[recorded.path()]].concat());
    assert_eq!(found.status, Some(status), "{}", found.text());
    found.json_lines()
}

#[test]
#[ignore = "it is slow, and needs root and mmdebstrap"]
fn each_offender_is_flagged_with_its_request_and_nothing_else_is() {
    for server in Server::chosen() {
        let user = learn(&sets::for_model(server));
        let mixed = sets::mixed(server);
        let found = check(&user, &mixed, 1);
        let flagged = BTreeSet::from_iter(found.iter().map(|it| it["client"].as_str()));
        let offenders = mixed.sent.iter().filter(|it| it.request.offends);
        let offenders = BTreeSet::from_iter(offenders.map(|it| Some(&*it.client)));
        assert_eq!(flagged, offenders, "{found:#?}");

        let fresh = sets::fresh(server);
        assert_eq!(check(&user, &fresh, 0), [] as [Value; 0]);
        eprintln!(
            "{}: {} offenders in {} alerts; none for {} fresh connections",
            server.name(),
            offenders.len(),
            found.len(),
            fresh.sent.len(),
        );
    }
}
