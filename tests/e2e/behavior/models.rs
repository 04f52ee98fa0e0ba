//! Writing models, and learning them.

use super::{ask, planner_user};
use crate::support::cli::User;
use crate::support::{project, service::client};

#[test]
fn a_flawed_model_is_refused_with_its_line_before_any_replay() {
    let user = planner_user();
    let model = String::from_utf8(user.read("model.toml")).unwrap();
    let resources = String::from_iter(
        (0..20).map(|it| format!("\n[[resource]]\nname = 'r{it}'\nkind = 'file'")),
    );
    let uses = String::from_iter((0..20).map(|it| format!(", r{it} = 0.1")));
    for (old, new, why) in [
        (
            "entry = \"call update\"",
            "entry = \"call updat\"",
            "the symbol `updat` is unknown",
        ),
        (
            "at = \"plan\"",
            "at = \"plans\"",
            "the symbol `plans` is unknown",
        ),
        (
            "name = \"request\"",
            "name = \"request\"\nwithin = \"request\"",
            "a cycle: `request` is nested within itself",
        ),
        (
            "name = \"memory\"",
            "name = \"memory\"\ncompromises = { memory = 1 }",
            "a cycle: `memory` compromises itself",
        ),
        (
            "{ memory = 0.9 }",
            "{ memory = 1.5 }",
            "the probability 1.5 is not from 0 to 1",
        ),
        (
            "{ memory = 0.9 }",
            "{ memry = 0.9 }",
            "no resource is called `memry`",
        ),
        (
            "arg0 == parse.event",
            "arg0 == parse.evnt",
            "`parse` has no input or output `evnt`",
        ),
        (
            "read /srv/loader",
            "syscall opne",
            "`opne` is not a system call",
        ),
        ("read /srv/loader", "refused call parse", "can be `refused`"),
        ("writers", "wrighters", "unknown field"),
        (
            "[[component]]",
            "[child]\n[[component]]",
            "write `[[child]]`",
        ),
        (
            "name = \"planner\"",
            "name = \"planner\"",
            "too large for exact inference",
        ),
    ] {
        let line = 1 + model[..model.find(old).unwrap()].matches('\n').count();
        let changed = if old == new {
            model.replace("0.3, memory = 0.9", &format!("0.3{uses}")) + &resources
        } else {
            model.replacen(old, new, 1)
        };
        user.write(
            "model.toml",
            format!("\u{feff}{}", changed.replace('\n', "\r\n")),
        );
        let said = user
            .modelled(&["diagnose", "absent.trace"])
            .expect(2)
            .says(why);
        said.says(&if old == new {
            "line ".into()
        } else {
            format!("line {line}")
        });
    }
}

#[test]
fn system_calls_bound_components_and_a_store_that_is_undone_is_seen() {
    let user = planner_user();
    let service = user.start_planner();
    for request in ["SET 1 2 3", "SET 1 2 0", "SHOW"] {
        ask(&service, request);
    }
    service.stop();
    let head = "program = '/srv/*'\n[[component]]\nname = 'all'\nallow = ['read **', 'listen *']\n";
    for (rest, said) in [
        (
            "[[component]]\nname = 'input'\nentry = 'syscall read'\nensures = ['result <= arg2']",
            "",
        ),
        (
            "[[component]]\nname = 'turn'\nentry = 'syscall accept4'\nexit = 'syscall close'\nprohibit = ['call update']",
            "which `turn` prohibits",
        ),
        (
            "[[data]]\nat = 'plan + 16'\nsize = 16",
            "wrote byte 8 of `plan + 16`; the model expects no store",
        ),
        ("[[data]]\nat = 'plan + 32'\nsize = 16", ""),
        (
            "[[component]]\nname = 'sending'\nentry = 'call dprintf'\nensures = ['result < 4']",
            "the two sides were 4 and 4",
        ),
        (
            "[[component]]\nname = 'a'\nentry = 'call parse'\n[[component]]\nname = 'b'\nentry = 'call update'\nafter = ['b']",
            "the process did `call update`; the model expects `call parse`",
        ),
    ] {
        user.write("model.toml", [head, rest].concat());
        let found = user.modelled(&["analyze", "run.trace", "-a", "behavior"]);
        assert!(
            found.status == Some((!said.is_empty()).into()) && found.text().contains(said),
            "{rest}\n{}{}",
            found.text(),
            found.stderr
        );
    }
    user.write(
        "model.toml",
        [head, "[[component]]\nname = 'a'\nentry = 'call nonesuch'"].concat(),
    );
    let found = user
        .modelled(&["analyze", "run.trace", "-a", "behavior"])
        .expect(3)
        .text();
    assert!(
        found.contains("no symbol `nonesuch`, which line 7 of the model uses"),
        "{found}"
    );
}

#[test]
fn a_learned_model_of_redis_allows_new_traffic_and_no_shell() {
    let user = User::new();
    let source = project("tests/guests/spawner.c");
    client(
        "gcc",
        &[
            "-std=gnu2x",
            "-shared",
            "-fPIC",
            "-o",
            user.path("spawner.so").to_str().unwrap(),
            source.to_str().unwrap(),
        ],
    );
    let serve = |traffic: &str| {
        // redis-server is a link to that program.
        let copies = [
            "/usr/bin/redis-check-rdb:/bin/redis-server",
            "/usr/bin/redis-cli:/bin/redis-cli",
            "spawner.so:/spawner.so",
        ];
        let script = format!(
            "cd /tmp; LD_PRELOAD=/spawner.so redis-server & until redis-cli ping; do :; done; {traffic}; redis-cli shutdown; wait"
        );
        user.record(
            &copies.map(|copy| ["--copy", copy]).concat(),
            &["sh", "-c", &script],
        )
        .expect(0);
    };
    serve(
        "redis-cli set a 1; redis-cli get a; redis-cli bgsave; until [ -e dump.rdb ]; do :; done",
    );
    user.run(&[
        "model",
        "learn",
        "run.trace",
        "-o",
        "model.toml",
        "--program",
        "nginx",
    ])
    .expect(2)
    .says("/bin/redis-server");
    user.run(&["model", "learn", "run.trace", "-o", "model.toml"])
        .expect(0);
    serve(
        "redis-cli lpush b 1 2 3; redis-cli hset c d e; redis-cli info; redis-cli save; redis-cli flushall",
    );
    let benign = user.modelled(&["analyze", "run.trace", "-a", "behavior"]);
    assert_eq!(benign.status, Some(0), "{}", benign.text());
    serve("killall -WINCH redis-server; until [ -e spawned ]; do :; done");
    let message = &user
        .modelled(&["diagnose", "run.trace", "--json"])
        .expect(1)
        .json()["deviation"]["message"];
    assert!(
        message.as_str().unwrap().contains("the process did `run "),
        "{message}"
    );
}
