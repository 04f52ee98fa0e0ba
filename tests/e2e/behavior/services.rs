//! A model covers a service's whole tree of processes, and each deviation has its request.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::ask;
use crate::support::cli::User;
use crate::support::service::Service;
use crate::support::{guests, text};

/// It runs its query as a command. By way of `env`, it has two interpreters.
const SCRIPT: &str = r#"#!/srv/env /srv/dash
echo; eval "$(echo "$QUERY_STRING" | /srv/tr + ' ')"
"#;

/// Each request, with the program that deviates for it and how.
const OFFENDERS: [(&str, &str, &str); 9] = [
    ("/flag", "/srv/httpd", "read /www/flag"),
    // The server reads it as it starts, and so not for a client.
    ("/settings", "/srv/httpd", "read /www/settings"),
    ("/cgi-bin/do?/srv/id", "/www/cgi-bin/do", "run /srv/id"),
    (
        "/cgi-bin/do?:>/tmp/dropped",
        "/www/cgi-bin/do",
        "write /tmp/dropped",
    ),
    // It may run as the script's interpreter, but has never run by itself.
    (
        "/cgi-bin/do?/srv/dash+-c+:",
        "/srv/dash",
        "read /usr/lib/x86_64-linux-gnu/libc.so.6",
    ),
    // Each program has its own allowances, and only the server may read this.
    ("/cgi-bin/do?/srv/cat+../a", "/srv/cat", "read /www/a"),
    ("/cgi-bin/do?:<../shut", "/www/cgi-bin/do", "read /www/shut"),
    (
        "/cgi-bin/do?:>/www/new",
        "/www/cgi-bin/do",
        "write /www/new",
    ),
    ("/cgi-bin/do?../shut", "/www/cgi-bin/do", "run /www/shut"),
];
/// The last so many of them are refused.
const REFUSED: usize = 3;

fn web_user() -> User {
    let user = User::new();
    for page in ["a", "b", "c", "flag", "note", "shut", "tried"] {
        user.write(&format!("www/{page}"), page);
    }
    user.write("www/settings", "# None.\n");
    user.write("www/cgi-bin/do", SCRIPT);
    user
}

/// Records busybox's httpd as it serves these, with Debian's tools for its script.
fn serve(user: &User, targets: &[&str]) {
    let script = user.path("www/cgi-bin/do");
    fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    let tools = ["env", "dash", "tr", "cat", "id", "mktemp"];
    let copies = tools.map(|tool| format!("--copy=/usr/bin/{tool}:/srv/{tool}"));
    let mut options = vec!["--publish=0:8080/tcp", "--copy=www:/www"];
    options.extend(copies.iter().map(String::as_str));
    let start = "chmod 755 /www; chmod 600 /www/shut /www/tried; cp /bin/busybox /srv/httpd
                 exec /srv/httpd -f -u 33 -p 8080 -h /www -c /www/settings";
    let service = Service::start(user.recorder(&options, &["sh", "-c", start]));
    for target in targets {
        ask(&service, &format!("GET {target} HTTP/1.0\r\n\r\n"));
    }
    service.stop();
}

const BENIGN: [&str; 8] = [
    "/a",
    "/b",
    "/c",
    "/cgi-bin/do?/srv/cat+../note",
    "/cgi-bin/do?/srv/mktemp",
    "/cgi-bin/do?/srv/mktemp",
    "/cgi-bin/do?:>/tmp/work.$$",
    "/cgi-bin/do?:<../tried",
];

fn deviations(user: &User, models: &[&str], status: i32) -> Vec<Value> {
    let mut args = vec!["analyze", "run.trace", "--json", "-a", "behavior"];
    args.extend(models.iter().flat_map(|model| ["--model", model]));
    user.run(&args).expect(status).json_lines()
}

#[test]
fn a_learned_model_covers_scripts_and_ties_each_deviation_to_its_request() {
    let user = web_user();
    let learn = |traces: &[&str]| {
        let args = ["model", "learn", "--force", "-o", "model.toml"];
        user.run(&[&args, traces].concat()).expect(0)
    };
    serve(&user, &BENIGN[..3]);
    fs::rename(user.path("run.trace"), user.path("pages.trace")).unwrap();
    learn(&["pages.trace"]).says("cannot tell whether training has converged");
    serve(&user, &BENIGN);
    learn(&["pages.trace", "run.trace"]).says("has not converged");
    learn(&["run.trace", "pages.trace"]).says("has converged");
    let model = text(&user.read("model.toml"));
    assert!(model.contains("\"refused read /www/tried\""), "{model}");

    let offenders = OFFENDERS.map(|(target, ..)| target);
    serve(&user, &[&offenders[..], &BENIGN].concat());
    let found = deviations(&user, &["model.toml"], 1);
    assert_eq!(found.len(), OFFENDERS.len(), "{found:#?}");
    for (number, (found, (target, program, event))) in found.iter().zip(OFFENDERS).enumerate() {
        assert!(found["session"].is_u64() && found["client"].is_string());
        assert_eq!(found["text"], format!("GET {target} HTTP/1.0\r\n\r\n"));
        assert_eq!(found["program"], program);
        assert_eq!(found["event"], event);
        assert_eq!(found["refused"], number >= OFFENDERS.len() - REFUSED);
        let message = found["message"].as_str().unwrap();
        assert!(message.contains(target) && message.len() < 200, "{message}");
    }
    let more = found[2]["more"].as_array().unwrap();
    assert!(more.iter().all(|it| it["program"] == "/srv/id") && !more.is_empty());
}

#[test]
fn a_child_that_no_model_covers_is_not_clean() {
    let user = web_user();
    serve(&user, &["/cgi-bin/do?/srv/cat+../note"]);
    let server = "program = '/srv/httpd'\n[[component]]\nname = 'all'\n\
                  allow = ['read **', 'run **', 'listen *', 'connect **']\n";
    user.write("server.toml", server);
    let found = deviations(&user, &["server.toml"], 3);
    let message = found[0]["message"].as_str().unwrap();
    assert!(message.contains("ran /www/cgi-bin/do, which no [[child]] in the model covers"));

    let learn = ["model", "learn", "run.trace", "-o", "script.toml"];
    user.run(&[&learn[..], &["--program", "do"]].concat())
        .expect(0)
        .says("rules for /www/cgi-bin/do, and for 2 children");
    let both = ["server.toml", "script.toml"];
    assert_eq!(deviations(&user, &both, 0), [] as [Value; 0]);

    // A rule for a refused attempt does not allow one that succeeds.
    let model = text(&user.read("script.toml"));
    let stricter = model.replace("read /www/note", "refused read /www/note");
    user.write("script.toml", stricter);
    assert_eq!(deviations(&user, &both, 1)[0]["event"], "read /www/note");

    // The first component's prohibitions hold for the children too.
    let child = "prohibit = ['syscall exit_group']\n[[child]]\nprogram = '**'\n\
                 allow = ['read **', 'run **']\n";
    user.write("server.toml", [server, child].concat());
    let found = deviations(&user, &["server.toml"], 1);
    assert_eq!(found[0]["event"], "syscall exit_group");
    assert_eq!(found[0]["program"], "/www/cgi-bin/do");
}

#[test]
fn a_datagram_is_a_connection_unless_it_is_a_reply() {
    let user = User::new();
    let program = guests::program("datagrams");
    user.record(&[], &[&program]).expect(0);
    let model = |more| {
        format!(
            "program = '{program}'\n[[component]]\nname = 'all'\n\
             allow = ['read **', 'listen 5300', 'connect 127.0.0.1:5300', {more}]\n"
        )
    };
    user.write("model.toml", model(""));
    let found = deviations(&user, &["model.toml"], 1);
    assert_eq!(found[0]["event"], "connect 127.0.0.1:9", "{found:#?}");

    user.write("model.toml", model("'connect 127.0.0.1:9'"));
    assert_eq!(deviations(&user, &["model.toml"], 0), [] as [Value; 0]);
}

#[test]
fn a_script_that_began_before_the_trace_is_followed() {
    let user = User::with_own_store();
    // It takes another name, as many servers do.
    let script = "#!/bin/sh\necho -n other >/proc/$$/comm
                  while read -r name </tmp/names; do read -r line <$name; done";
    user.write("reader", script);
    let setup = "chmod +x /reader; mkfifo /tmp/names; (/reader >/dev/null 2>&1 &); \
                 echo /etc/passwd >/tmp/names";
    let prepare = ["prepare", "reader", "--engine=emu", "--copy=reader:/reader"];
    user.run(&[&prepare[..], &["--", "sh", "-c", setup]].concat())
        .expect(0);
    let ask = "echo /etc/group >/tmp/names; sleep 0.3";
    user.record(&["--from", "reader"], &["sh", "-c", ask])
        .expect(0);
    let model = "program = '/reader'\n[[component]]\nname = 'all'\nallow = ['read /tmp/names']";
    user.write("model.toml", model);
    let found = deviations(&user, &["model.toml"], 1);
    assert_eq!(found[0]["event"], "read /etc/group");
    assert_eq!(found[0]["client"], Value::Null);

    let relative = "'read **']\nprohibit = ['read etc/group']";
    user.write("model.toml", model.replace("'read /tmp/names']", relative));
    let message = deviations(&user, &["model.toml"], 3)[0]["message"].to_string();
    assert!(
        message.contains("line 5 of the model, prohibits nothing"),
        "{message}"
    );
}
