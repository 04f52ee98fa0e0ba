//! Work on the real servers is tied to the request that caused it, and to no other.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Recorded, Request, Server, guest, sets};

const GUEST_BOOK: &str = "/var/lib/guestbook/entries";
/// Each backend of PostgreSQL opens this once.
const BACKEND: &str = "oom_score_adj";

/// What only a start, a restart or a rotation opens or runs.
const OPERATORS: [&str; 8] = [
    ".pid",
    "/etc/apache2",
    "/etc/nginx",
    "/etc/php",
    "/etc/postgresql",
    "/var/log/apache2",
    "/var/log/nginx",
    "/var/log/lighttpd",
];

/// The files and programs that tell a request from others, once for each time that it needs them.
fn expected(server: Server, request: &Request) -> Vec<String> {
    let own: &[&str] = match (server, &*request.kind) {
        (_, "read-private") => &["/srv/private/keys"],
        (_, "list-folder") => &["/srv/private"],
        (_, "run-id" | "load-module") => &["/usr/bin/id"],
        (Server::Redis | Server::Postgres, "read-flag") => &["/www/flag"],
        (Server::Redis, "drop-file") => &["/tmp"],
        (Server::Redis, "overwrite-page") => &["/www"],
        (_, "drop-file") => &["/tmp/dropped"],
        (_, "overwrite-page") => &["/www/news.html"],
        (Server::Redis | Server::Postgres, _) => &[],
        (_, "sign" | "book") => &[GUEST_BOOK],
        (_, "search") => &["/srv/notes/friday", "/srv/notes/monday"],
        (_, "status") => &["/usr/bin/uname"],
        _ => &[],
    };
    let mut paths = Vec::from_iter(own.iter().map(|it| it.to_string()));
    if server == Server::Postgres {
        paths.push(BACKEND.into());
    } else if server != Server::Redis && request.kind != "missing" {
        paths.extend(request.messages.iter().flat_map(|it| named_by(it)));
    }
    paths
}

/// The page, or the CGI script and its note, that an HTTP request names. PHP caches its scripts.
fn named_by(message: &str) -> Vec<String> {
    let target = message.split(' ').nth(1).unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut paths = match path {
        "/" => vec!["/www/index.html".into()],
        _ if path.starts_with("/cgi-bin/") => vec![format!("/usr/lib{path}")],
        _ if path.ends_with(".php") => Vec::new(),
        _ => vec![format!("/www{path}")],
    };
    if query.ends_with("day") {
        paths.push(format!("/srv/notes/{query}"));
    }
    paths
}

/// The findings about the files and programs that were opened and run.
fn work(recorded: &Recorded) -> Vec<Value> {
    let args = ["analyze", "--json", "-a", "requests", recorded.path()];
    let listing = guest::user().run(&args).expect(0).text();
    let findings = listing.lines().map(|it| serde_json::from_str(it).unwrap());
    Vec::from_iter(findings.filter(|it: &Value| it["kind"] == "work"))
}

#[derive(Debug, Default)]
struct Counts {
    connections: usize,
    tied: usize,
    /// Those of them that the script knows the right client of.
    checked: usize,
    unknown: usize,
    /// Those of redis's timer that count for the client that it had just served.
    timer: usize,
}

fn check(server: Server, recorded: &Recorded, counts: &mut Counts) {
    let sent = recorded.sent.iter();
    let mut wanted =
        BTreeMap::from_iter(sent.map(|it| (&*it.client, expected(server, &it.request))));
    let watched = BTreeSet::from_iter(wanted.values().flatten().cloned());
    counts.connections += wanted.len();
    for finding in work(recorded) {
        counts.unknown += usize::from(finding["unknown"] == true);
        let Some(client) = finding["client"].as_str() else {
            continue;
        };
        counts.tied += 1;
        let kind = &*recorded.sent_by(client).expect(client).request.kind;
        let path = finding["path"].as_str().unwrap();
        let path = if path.ends_with(BACKEND) {
            BACKEND
        } else {
            path
        };
        assert!(!OPERATORS.iter().any(|it| path.contains(it)), "{finding}");
        if server == Server::Redis {
            let is_others_save = path.starts_with("/var/lib/redis/temp-")
                && kind
                    != if path.ends_with(".rdb") {
                        "save"
                    } else {
                        "rewrite"
                    };
            counts.timer += usize::from(path.ends_with("/stat") || is_others_save);
        }
        if watched.contains(path) {
            let paths = wanted.get_mut(client).unwrap();
            let index = paths.iter().position(|it| it == path);
            paths.remove(index.unwrap_or_else(|| panic!("not for `{kind}`: {finding}")));
            counts.checked += 1;
        }
    }
    for (client, paths) in wanted {
        // lighttpd keeps pages open.
        let is_cached = |it: &String| server == Server::Lighttpd && it.starts_with("/www/");
        assert!(
            paths.iter().all(is_cached),
            "{} lacks {paths:?} for {client}",
            recorded.path()
        );
    }
}

#[test]
#[ignore = "it is slow, and needs mmdebstrap"]
fn each_open_and_exec_is_tied_to_its_own_client() {
    for server in Server::chosen() {
        let mut counts = Counts::default();
        let others = [sets::mixed(server), sets::fresh(server)];
        for recorded in sets::training(server).into_iter().chain(others) {
            check(server, &recorded, &mut counts);
        }
        println!("{}: {counts:?}", server.name());
    }
}
