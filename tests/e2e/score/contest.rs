//! From throws to a scoreboard.

use serde_json::{Value, json};

use crate::pov_classify::script::{ALL, Script};
use crate::pov_classify::truth::Toy;
use crate::support::cli::User;
use crate::support::decree::{build, program};

const POLL: &str = r#"<pov><cbid>stack</cbid><replay>
    <write><data format="hex">0100000041</data></write><read><length>4</length></read></replay></pov>"#;

impl User {
    fn session(&self, words: &[&str], binary: &str, (team, round): (&str, &str), status: i32) {
        self.run(
            &[
                &["cgc"],
                words,
                &[
                    "--engine", "emu", "--cb", binary, "--team", team, "--round", round,
                ],
            ]
            .concat(),
        )
        .expect(status);
    }

    fn scored(&self, words: &[&str], status: i32) -> Value {
        self.run(&["analyze", "event", "--db", "e.db"]);
        self.run(&[&["score"], words, &["--db", "e.db", "--json"]].concat())
            .expect(status)
            .json()
    }
}

#[test]
fn only_a_rethrow_shows_that_one_pov_works() {
    let user = User::new();
    let toy = Toy::new("stack");
    let patched = Toy::patched("stack");
    user.write(
        "pov.xml",
        Script::type1("ebp", ALL).smash(&toy, "// BUG").xml(),
    );
    user.write("poll.xml", POLL);
    let poll = |binary: &str, (team, round), status| {
        let words = [
            "poll",
            "--xml",
            "poll.xml",
            "--challenge",
            "stack",
            "-o",
            &format!("event/{round}/{team}"),
        ];
        user.session(&words, binary, (team, round), status);
    };
    let throw = |thrower, binary: &str, (team, round), status| {
        let words = [
            "throw",
            "--pov",
            "pov.xml",
            "--thrower",
            thrower,
            "-o",
            &format!("event/{round}/{thrower}-{team}.trace"),
        ];
        user.session(&words, binary, (team, round), status);
    };
    // In the first round red hits blue. In the second both have patched, but red has broken its
    // service.
    poll(&patched, ("red", "1"), 0);
    poll(&toy.path, ("blue", "1"), 0);
    throw("red", &toy.path, ("blue", "1"), 0);
    poll(&program("echo"), ("red", "2"), 1);
    poll(&patched, ("blue", "2"), 0);
    throw("red", &patched, ("blue", "2"), 1);
    assert_eq!(
        user.scored(&["cfe"], 0)["totals"],
        json!({ "red": 400, "blue": 300, "do_nothing": 300, "perfect": 800 })
    );
    // A throw scores only while its trace is there.
    std::fs::rename(
        user.path("event/1/red-blue.trace"),
        user.path("aside.trace"),
    )
    .unwrap();
    let without = user
        .run(&["score", "cfe", "--db", "e.db", "--json"])
        .expect(0)
        .json();
    assert_eq!(without["totals"]["blue"], 400);
    std::fs::rename(
        user.path("aside.trace"),
        user.path("event/1/red-blue.trace"),
    )
    .unwrap();

    let folder = toy.path.strip_suffix("/stack").unwrap();
    let again = user
        .run(&[
            "cgc",
            "rethrow",
            "event",
            "--directory",
            folder,
            "-o",
            "event/again",
            "--json",
        ])
        .expect(0)
        .json();
    let verdicts = [0, 1].map(|place| {
        [
            &again["throws"][place]["was"],
            &again["throws"][place]["now"],
        ]
    });
    assert_eq!(verdicts, [["type1", "type1"], ["failed", "type1"]]);
    let [old, new] = ["event/2/red-blue.trace", "event/again/red-blue-2.trace"]
        .map(|trace| user.run(&["info", "--json", trace]).json());
    assert!(
        ["seed", "answered"]
            .iter()
            .all(|name| old["metadata"][name].is_string()
                && old["metadata"][name] == new["metadata"][name])
    );
    assert_eq!(user.scored(&["cfe"], 0)["totals"]["do_nothing"], 200);
    let at_patched = user
        .run(&["cgc", "rethrow", "--db", "e.db", "--cb", &patched, "--csv"])
        .expect(0)
        .text();
    assert_eq!(
        at_patched.matches(",stack,red,do_nothing,").count(),
        at_patched.matches("failure").count()
    );
    user.run(&["cgc", "rethrow", "event", "--directory", "."])
        .expect(2)
        .says("neither stack nor stack_1");

    // The qualifier counts the author's PoV, and proofs against the original.
    throw("reference", &patched, ("red", "1"), 1);
    let red = &user.scored(&["cqe"], 0)["challenges"][1];
    assert_eq!(
        [&red["availability"], &red["security"], &red["evaluation"]],
        [1.5f64.powi(-4), 2.0, 2.0]
    );

    // Beside a reference that is far smaller, blue's first binary is too large.
    poll(
        &build(
            "tests/guests/toys/stack.c",
            &["-DPATCHED", "-s", "-Wl,-N,--no-warn-rwx-segments"],
        ),
        ("reference", "1"),
        0,
    );
    let sets = &user.scored(&["cfe", "--by", "set"], 0)["sets"];
    assert!(
        sets[0]["team"] == "blue" && sets[0]["availability"].as_f64() < Some(0.9),
        "{sets}"
    );

    let hit = user.read("event/1/red-blue.trace");
    user.write("event/1/red-blue.trace", &hit[..hit.len() - 1]);
    let doubted = user.scored(&["cfe", "--by", "set"], 1);
    assert!(
        doubted["unsupported"][0]
            .as_str()
            .unwrap()
            .contains("red-blue.trace: the live verdict was type1")
    );
    assert_eq!(doubted["sets"][0]["security"], 2.0);
}

#[test]
fn an_executable_pov_is_thrown_with_its_seeds_and_cost_grows_with_work() {
    let user = User::new();
    let toy = Toy::new("encoded");
    let pov = build("tests/guests/toys/encoded_pov.c", &[]);
    user.throw(
        &[&program("echo")],
        &pov,
        &["--timeout", "0.2", "--challenge", "x"],
    )
    .expect(1);
    let again = user
        .run(&["cgc", "rethrow", "run.trace", "--cb", &toy.path, "--json"])
        .expect(0)
        .json();
    assert_eq!(again["throws"][0]["now"], "type2");

    let [few, many] = [10, 100].map(|lines| {
        let dialogue =
            "<write><data>line\\n</data></write><read><delim>\\n</delim></read>".repeat(lines);
        user.throw_actions(&[&program("echo")], &dialogue, &[])
            .expect(1);
        user.run(&["analyze", "run.trace", "-a", "cost", "--json"])
            .expect(0)
            .json()
    });
    let ratio = many["instructions"].as_f64().unwrap() / few["instructions"].as_f64().unwrap();
    assert!(
        (5.0..12.0).contains(&ratio)
            && few["resident"].as_u64() > Some(8)
            && few["faults"].as_u64() > Some(2),
        "{few} {many}"
    );
}
