//! `reprise diff`. For the toy services, whose addresses are fixed, lists of their instructions are
//! the oracle.

use std::fs;

use serde_json::Value;

use crate::pov_classify::script::{ALL, Script};
use crate::pov_classify::truth::Toy;
use crate::support::cli::User;

const BUG: &str = "// BUG";
const FLAG_PAGE: usize = reprise_decree::FLAG_PAGE.start as usize;

fn keep(user: &User, name: &str) {
    fs::rename(user.path("run.trace"), user.path(name)).unwrap();
}

fn diff(user: &User, words: &[&str], status: i32) -> Value {
    user.run(&[&["diff", "--json"], words].concat())
        .expect(status)
        .json()
}

/// The last instruction that both ran before they differ, if they do.
fn last_in_common(user: &User, name: &str) -> Option<u64> {
    let [one, other] = ["benign", "pov"].map(|trace| {
        let listing = user
            .run(&[
                "analyze",
                trace,
                "--json",
                "-a",
                "instructions",
                "--mode",
                "user",
                "-p",
                name,
            ])
            .json_lines();
        let mut addresses = Vec::from_iter(
            listing
                .iter()
                .filter_map(|step| step["pc"].as_u64())
                .filter(|&pc| pc < 1 << 32),
        );
        // An instruction that faults or is interrupted is listed again.
        addresses.dedup();
        addresses
    });
    let same = one
        .iter()
        .zip(&other)
        .take_while(|(one, other)| one == other)
        .count();
    (one != other).then(|| one[same - 1])
}

/// The service at fault is the last of its set. Returns where they part.
#[track_caller]
fn part(set: &[&str], benign: Script, pov: Script) -> Option<String> {
    let user = User::new();
    let paths = Vec::from_iter(set.iter().map(|name| Toy::new(name).path));
    for (trace, script) in [("benign", benign.together()), ("pov", pov.together())] {
        user.throw_script(
            &Vec::from_iter(paths.iter().map(String::as_str)),
            &script,
            &[],
        );
        keep(&user, trace);
    }
    let truth = last_in_common(&user, set[set.len() - 1]);
    let difference = diff(&user, &["benign", "pov"], truth.is_some().into());
    let parting = difference["partings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|parting| parting["kind"] == "branch");
    assert_eq!(
        parting.map(|it| [0, 1].map(|side| it["sides"][side]["pc"].as_u64())),
        truth.map(|pc| [Some(pc); 2]),
        "{difference:#}"
    );
    parting.map(|it| {
        it["sides"][1]["location"]
            .as_str()
            .unwrap()
            .split('+')
            .next()
            .unwrap()
            .into()
    })
}

#[test]
fn the_branch_is_named_at_which_a_pov_takes_control() {
    let plain = Script::default;
    let pov = || Script::type1("ebp", ALL);
    let [stack, looping, back, menu] = ["stack", "loop", "back", "menu"].map(Toy::new);
    let cases = [
        (
            &["stack"][..],
            plain().word(8).filler(8),
            pov().smash(&stack, BUG),
            "stack!greet",
        ),
        (
            &["loop"],
            plain().word(8).filler(8),
            pov().smash(&looping, BUG),
            "loop!parse",
        ),
        (
            &["front", "back"],
            plain().word(0).word(8).filler(8),
            pov().word(0).smash(&back, BUG),
            "back!store",
        ),
        (
            &["menu"],
            plain().word(1).word(8).filler(8),
            pov().word(3).smash(&menu, "// BUG in the city"),
            "menu!main",
        ),
        (
            &["callback"],
            plain().word(8).filler(8),
            pov().word(24).filler(16).register().ip(),
            "callback!main",
        ),
        (
            &["index"],
            plain().word(1).word(5).word(0),
            pov().word(8).ip().register(),
            "index!main",
        ),
        (
            &["heap"],
            plain().word(8).filler(16),
            pov().word(20).filler(16).word(0xb7ff_f000).ip().register(),
            "heap!memcpy",
        ),
    ];
    for (set, benign, pov, function) in cases {
        assert_eq!(part(set, benign, pov).as_deref(), Some(function));
    }
}

#[test]
fn a_leak_or_a_crash_is_found_if_any_branch_differs() {
    let plain = Script::default;
    let secret = (FLAG_PAGE - Toy::new("peek").symbol("prices") as usize) / 4;
    let cases = [
        (
            "overread",
            plain().filler(16).word(16),
            plain().filler(16).word(28),
            Some("overread!memcpy"),
        ),
        (
            "wild",
            plain().word(8),
            plain().word(1 << 20),
            Some("wild!memset"),
        ),
        ("busy", plain().word(0), plain().word(2), Some("busy!main")),
        // These three leak by their data alone.
        ("peek", plain().word(1), plain().word(secret), None),
        (
            "pointer",
            plain().word(8).filler(8),
            plain().word(20).filler(16).word(FLAG_PAGE),
            None,
        ),
        ("encoded", plain().word(1), plain().word(0), None),
    ];
    for (name, benign, pov, function) in cases {
        assert_eq!(part(&[name], benign, pov).as_deref(), function, "{name}");
    }
}

#[test]
fn neither_addresses_nor_the_scheduler_make_a_difference() {
    let user = User::new();
    let script =
        |file: &str| format!("seq 300 | tr 1-3 x-z | sort | md5sum; /usr/bin/sort -r {file}");
    for (trace, file) in [
        ("one", "/etc/passwd"),
        ("again", "/etc/passwd"),
        ("other", "/etc/absent"),
    ] {
        user.record(&["--copy", "/usr/bin/sort"], &["sh", "-c", &script(file)]);
        keep(&user, trace);
    }
    let same = diff(&user, &["one", "again", "--libraries"], 0);
    assert!(
        same["same"] == true && same["threads"].as_u64() > Some(5),
        "{same:#}"
    );

    let difference = diff(&user, &["one", "other"], 1);
    let [call, branch] = [0, 1].map(|place| &difference["partings"][place]);
    assert_eq!(
        [&call["kind"], &branch["kind"], &call["sides"][1]["comm"]],
        ["syscall", "branch", "sort"]
    );
    assert!(
        call["sides"][1]["does"]
            .as_str()
            .unwrap()
            .contains("No such file"),
        "{call}"
    );
    assert_eq!(
        branch["sides"][0]["location"],
        branch["sides"][1]["location"]
    );
    for code in difference["only"].as_array().unwrap() {
        assert!(
            code[0].is_object()
                && code
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|stretch| stretch["file"] == "sort"),
            "{code}"
        );
    }
    user.run(&["diff", "one", "other", "-p", "absent"])
        .expect(2)
        .says("no chosen process ran in the first trace");
}

#[test]
fn other_programs_and_other_builds_are_refused() {
    let user = User::new();
    for (trace, path) in [
        ("stack", Toy::new("stack").path),
        ("patched", Toy::patched("stack")),
        ("loop", Toy::new("loop").path),
    ] {
        user.throw_script(&[&path], &Script::default().word(0), &[]);
        keep(&user, trace);
    }
    user.run(&["diff", "stack", "loop"])
        .expect(2)
        .says("different programs, `stack` and `loop`");
    user.run(&["diff", "stack", "patched"])
        .expect(2)
        .says("different builds of `stack`");
}
