//! Paths, commands and SQL statements that a request had a say in, on Debian's runtimes.
//!
//! Every route of the services in tests/guests/injection gives a flag away. So each injection has a
//! twin that is sent the same input and handles it well, and whose leak must have no cause.

use serde_json::{Value, json};

use super::truth::{Said, offsets};
use crate::support::cli::User;
use crate::support::project;
use crate::support::service::{Service, client};

const PATH: &str = "path";
const COMMAND: &str = "command-injection";
const SQL: &str = "sql-injection";
const UNKNOWN: &str = "unknown";

const FLAGS: [&str; 3] = [
    "run.trace",
    "--flag=/srv/flag",
    r"--flag-pattern=FLAG\{\w+\}",
];
const SECOND_COMMAND: &str = "a; cat /srv/flag";
const PAST_QUOTE: &str = "a'; cat '/srv/flag";
const ALWAYS_TRUE: &str = "x' OR 1=1 -- ";

/// A route, its input, the flaw, the start of the name of the program to blame, and a part of the
/// message.
struct Case(
    &'static str,
    &'static str,
    &'static str,
    &'static str,
    &'static str,
);

fn copy_services() -> String {
    format!(
        "--copy={}:/srv",
        project("tests/guests/injection").display()
    )
}

/// Starts the recording of a runtime whose service is up.
fn serve(user: &User, runtime: &str) -> Service {
    let root = xtask::game::root::tar().unwrap();
    let name = format!("injection-{runtime}");
    let guest = ["--rootfs", root.to_str().unwrap(), &copy_services()];
    let options = ["--force", "--engine", "emu", "--workdir", "/"];
    let command = ["--", "/srv/start", runtime];
    user.run(&[&["prepare", &name], &guest[..], &options, &command].concat())
        .expect(0);
    Service::start(user.recorder(&["--from", &name, "-p", "0:80"], &["sleep", "3600"]))
}

fn get(service: &Service, route: &str, input: &str) {
    let field = format!("q={input}");
    let url = service.url(route);
    let reply = client("curl", &["-sSfG", &url, "--data-urlencode", &field]).text();
    assert_eq!(reply.matches("FLAG{").count(), 1, "{route}: {reply}");
}

/// The root cause of each leak, in the order of the leaks.
fn causes(said: &Said) -> Vec<&Value> {
    let all = said.all("root-cause");
    assert_eq!(all.len(), said.all("leak").len(), "{:#?}", said.0);
    let cause = |leak: &Value| *all.iter().find(|it| it["explains"] == leak["at"]).unwrap();
    said.all("leak").into_iter().map(cause).collect()
}

#[track_caller]
fn check(user: &User, service: Service, prefix: &str, cases: &[Case]) -> Said {
    for Case(route, input, ..) in cases {
        get(&service, &format!("{prefix}{route}"), input);
    }
    service.stop();
    let said = user.classify(&FLAGS, 1);
    let causes = causes(&said);
    assert_eq!(causes.len(), cases.len());
    let mut wrong = Vec::new();
    for (cause, &Case(route, input, flaw, program, phrase)) in causes.into_iter().zip(cases) {
        let text = |field| cause[field].as_str().unwrap();
        let is_right = text("flaw") == flaw
            && text("program").starts_with(program)
            && text("message").contains(phrase);
        wrong.extend((!is_right).then(|| format!("{route} with {input}: {cause}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    said
}

#[test]
fn python_with_sqlite() {
    let user = User::new();
    let union = "0 UNION SELECT body FROM notes";
    let cases = [
        Case("/note", "../flag", PATH, "python", "with `..`"),
        Case("/note", "/srv/flag", PATH, "python", "is an absolute path"),
        Case(
            "/note",
            "admin",
            UNKNOWN,
            "python",
            "stays within its directory",
        ),
        Case("/packed", "Li4vZmxhZw==", PATH, "python", "with `..`"),
        Case("/flag", "/srv/flag", UNKNOWN, "python", ""),
        Case("/echo", SECOND_COMMAND, COMMAND, "python", "an operator"),
        Case("/say", "$(cat flag)", COMMAND, "python", "a substitution"),
        Case("/wrapped", PAST_QUOTE, COMMAND, "python", "an operator"),
        Case("/tool", "cat", COMMAND, "python", "runs the program"),
        Case("/cat", "../flag", PATH, "cat", "started by python3"),
        Case("/quoted", PAST_QUOTE, UNKNOWN, "cat", ""),
        Case("/aside", "a; true", UNKNOWN, "python", ""),
        Case("/title", ALWAYS_TRUE, SQL, "python", "end of a literal"),
        Case("/id", union, SQL, "python", "outside any literal"),
        Case("/id", "1", UNKNOWN, "python", ""),
        Case("/escaped", ALWAYS_TRUE, UNKNOWN, "python", ""),
        Case("/bound", ALWAYS_TRUE, UNKNOWN, "python", ""),
        Case("/count", ALWAYS_TRUE, UNKNOWN, "python", "that database"),
    ];
    let said = check(&user, serve(&user, "python"), "", &cases);
    let start = "GET /note?q=".len();
    let input = [start, start + "..%2Fflag".len() - 1];
    assert_eq!(offsets(causes(&said)[0]), [input]);
}

#[test]
fn a_posted_flag_that_python_echoes_is_no_alert() {
    let user = User::new();
    let service = serve(&user, "echo");
    let form = ["-sSf", &service.url("/"), "--data", "q=FLAG%7Babc%7D"];
    assert_eq!(client("curl", &form).text(), "FLAG{abc}");
    service.stop();
    let said = user.classify(&FLAGS, 0);
    assert_eq!(said.one("leak")["excused"], "echo");
    assert!(said.all("root-cause").is_empty());
}

#[test]
fn php_with_postgresql_and_mariadb() {
    let user = User::new();
    let file = "' UNION SELECT pg_read_file('/srv/flag') --";
    let cases = [
        Case("/note", "../flag", PATH, "php", "with `..`"),
        Case("/beside", "flag", UNKNOWN, "php", ""),
        Case("/echo", PAST_QUOTE, COMMAND, "php", "an operator"),
        Case("/quoted", PAST_QUOTE, UNKNOWN, "cat", ""),
        Case("/escaped", SECOND_COMMAND, UNKNOWN, "cat", ""),
        Case("/words", "a /srv/flag", COMMAND, "php", "a word separator"),
        Case("/postgres", ALWAYS_TRUE, SQL, "php", "end of a literal"),
        Case("/postgres", file, SQL, "php", "pg_read_file"),
        Case("/postgres/tls", ALWAYS_TRUE, SQL, "php", ""),
        Case("/postgres/escaped", ALWAYS_TRUE, UNKNOWN, "php", ""),
        Case("/postgres/bound", ALWAYS_TRUE, UNKNOWN, "php", ""),
        Case("/mariadb", ALWAYS_TRUE, SQL, "php", "end of a literal"),
        Case("/mariadb/escaped", ALWAYS_TRUE, UNKNOWN, "php", ""),
    ];
    check(&user, serve(&user, "php"), "/app.php", &cases);
}

#[test]
fn node() {
    let user = User::new();
    let cases = [
        Case("/note", "../flag", PATH, "node", "with `..`"),
        Case(
            "/note",
            "admin",
            UNKNOWN,
            "node",
            "stays within its directory",
        ),
        Case("/flag", "/srv/flag", UNKNOWN, "node", ""),
        Case("/echo", SECOND_COMMAND, COMMAND, "node", "an operator"),
        Case("/argument", SECOND_COMMAND, UNKNOWN, "cat", ""),
    ];
    check(&user, serve(&user, "node"), "", &cases);
}

fn serve_cgi(user: &User) -> Service {
    let script = "mkdir /srv/notes; echo 'FLAG{in_a_file}' >/srv/flag; httpd -f -h /srv";
    Service::start(user.recorder(&[&copy_services(), "-p", "0:80"], &["sh", "-c", script]))
}

#[test]
fn a_cgi_script_is_blamed_and_its_server_is_not() {
    let user = User::new();
    let cases = [
        Case("/note", "../flag", PATH, "cat", "started by notes"),
        Case("/flag", "/srv/flag", UNKNOWN, "cat", ""),
        Case("/echo", SECOND_COMMAND, COMMAND, "notes", "an operator"),
        Case("/eval", SECOND_COMMAND, COMMAND, "notes", "the program"),
        Case("/argument", SECOND_COMMAND, UNKNOWN, "cat", ""),
    ];
    check(&user, serve_cgi(&user), "/cgi-bin/notes", &cases);
}

#[test]
fn the_request_that_copied_a_flag_is_blamed_and_not_the_one_that_fetched_it() {
    let user = User::new();
    let service = serve_cgi(&user);
    let url = service.url("/cgi-bin/notes/echo");
    let copy = "q=a; cp /srv/flag /srv/notes/loot";
    client(
        "curl",
        &[
            "-sSfG",
            "--interface",
            "127.0.0.3",
            &url,
            "--data-urlencode",
            copy,
        ],
    );
    get(&service, "/cgi-bin/notes/note", "loot");
    service.stop();

    for option in &FLAGS[1..] {
        let said = user.classify(&["run.trace", option], 1);
        let cause = said.one("root-cause");
        assert_eq!([&cause["flaw"], &cause["program"]], [COMMAND, "notes"]);
        assert!(
            cause["message"]
                .to_string()
                .contains("earlier request, from 127.0.0.3:"),
            "{cause}"
        );
    }
}

#[test]
fn only_a_request_of_the_same_form_shares_an_explanation() {
    let user = User::new();
    let service = serve_cgi(&user);
    get(&service, "/cgi-bin/notes/echo", "a1; cat /srv/flag");
    get(&service, "/cgi-bin/notes/echo", "b22; cat /srv/flag");
    // Its flag takes the same way.
    get(&service, "/cgi-bin/notes/echo", "other; cat /srv/flag");
    service.stop();

    let said = user.classify(&FLAGS, 1);
    let leaks = said.all("leak");
    assert_eq!(leaks[0]["route"], leaks[2]["route"]);
    let summary = |cause: &Value| json!([cause["flaw"], cause["certain"], cause["shares"]]);
    assert_eq!(
        Vec::from_iter(causes(&said).into_iter().map(summary)),
        [
            json!([COMMAND, true, null]),
            json!([COMMAND, false, leaks[0]["at"]]),
            json!([COMMAND, true, null]),
        ]
    );
}
