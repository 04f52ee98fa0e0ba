//! `reprise cgc throw`

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use reprise_cgc::{Executable, SessionRunner, Setup, Throw};
use reprise_emulator::Backend;
use reprise_recorder::Recorder;
use reprise_replayer::Replayer;
use reprise_store::Store;
use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::decree::{SEED, build, program};
use crate::support::library;

fn pov(flags: &str) -> String {
    build(
        "tests/guests/decree/pov.c",
        &flags.split(' ').collect::<Vec<_>>(),
    )
}

fn throw(user: &User, pov: &str, options: &[&str], status: i32) -> Value {
    user.throw(&[&program("target")], pov, options)
        .expect(status)
        .json()
}

#[track_caller]
fn assert_fails(thrown: &Value, why: &str) {
    assert!(
        thrown["reason"]
            .as_str()
            .is_some_and(|reason| reason.contains(why)),
        "{thrown}"
    );
}

#[test]
fn a_type_1_proof_is_recorded_with_its_metadata() {
    let user = User::new();
    let thrown = throw(
        &user,
        &pov("-DTYPE=1"),
        &["--team", "blue", "--round", "7", "--negotiate-seed", SEED],
        0,
    );
    let registers = &thrown["challenges"][0]["registers"];
    assert_eq!(thrown["verdict"], "type1");
    assert_eq!(
        [&registers["eip"], &registers["ebx"]],
        [0x623c_26c2_u32, 0xd3a8_eb00]
    );

    assert_eq!(
        user.run(&["replay", "run.trace"])
            .expect(0)
            .says("verified")
            .text(),
        "ready\n"
    );
    let info = user.run(&["info", "--json", "run.trace"]).expect(0).json();
    let noted = ["team", "round", "challenge", "seed", "verdict", "answered"]
        .map(|name| &info["metadata"][name]);
    assert_eq!(
        noted,
        ["blue", "7", "target", SEED, "type1", "c2263c6200eba8d3"]
    );
    assert!(info["size"].as_u64().unwrap() < 10_000);
    assert!(
        user.run(&["info", "run.trace"])
            .text()
            .contains("team: blue")
    );
    user.run(&["pack", "run.trace", "-o", "run.pack"]).expect(0);
    assert_eq!(
        user.run(&["info", "--json", "run.pack"]).json()["metadata"],
        info["metadata"]
    );
}

#[test]
fn a_type_2_proof_needs_no_crash() {
    let thrown = throw(&User::new(), &pov("-DTYPE=2"), &[], 0);
    assert_eq!(
        [&thrown["verdict"], &thrown["challenges"][0]["signal"]],
        [&json!("type2"), &Value::Null]
    );
}

#[test]
fn a_false_proof_fails_with_its_reason() {
    let user = User::new();
    let cases = [
        ("-DTYPE=1 -DREGISTER=6", "esi was 0x"),
        ("-DTYPE=1 -DMASK=0x7ffff", "bits"),
        (
            "-DTYPE=2 -DSECRET=\"flag\"",
            "666c6167 are not in the flag page",
        ),
        // A PoV has a flag page too, from its own seed.
        ("-DTYPE=2 -DSECRET=FLAG_PAGE", "not in the flag page"),
        ("-DTYPE=3", "invalid type"),
    ];
    for (flags, why) in cases {
        assert_fails(
            &throw(&user, &pov(flags), &["--pov-seed", &"f".repeat(96)], 1),
            why,
        );
    }
    assert_fails(
        &user
            .throw(&[&program("echo")], &program("echo"), &[])
            .expect(1)
            .json(),
        "protocol",
    );
}

#[test]
fn povs_in_xml_negotiate_too() {
    let user = User::new();
    let script = |negotiate: &str, actions: &str| {
        let replay =
            format!("<negotiate>{negotiate}</negotiate><read><delim>\\n</delim></read>{actions}");
        user.write(
            "pov.xml",
            format!("<cfepov><cbid>target</cbid><replay>{replay}</replay></cfepov>"),
        );
        throw(&user, "pov.xml", &[], 0)["verdict"].take()
    };
    let masks =
        "<type1><ipmask>0xffffffff</ipmask><regmask>0xfffff</regmask><regnum>3</regnum></type1>";
    assert_eq!(
        script(
            masks,
            "<write><data>jump</data><var>TYPE1_IP</var><var>TYPE1_REG</var></write>"
        ),
        "type1"
    );
    let leak = "<write><data>leak</data></write><read><length>4</length><assign><var>TYPE2_VALUE</var><slice/></assign></read>";
    assert_eq!(
        script(
            "<type2/>",
            &format!("{leak}<submit><var>TYPE2_VALUE</var></submit>")
        ),
        "type2"
    );
}

#[test]
fn the_ids_stands_between_the_two_sides() {
    let user = User::new();
    let filtered = |rules: &str, flags| {
        user.write("rules", rules);
        throw(&user, &pov(flags), &["--ids", "rules"], 1)
    };
    let thrown = filtered(
        "alert (name:\"up\"; match:\"ready\";)\nblock (name:\"no\"; side:client; match:\"jump\";)",
        "-DTYPE=1",
    );
    assert_fails(&thrown, "the IDS rule \"no\" blocked it");
    assert_eq!(
        [&thrown["alerts"], &thrown["challenges"][0]["status"]],
        [&json!(["up"]), &json!(0)]
    );
    assert_eq!(
        user.run(&["info", "--json", "run.trace"]).json()["metadata"]["blocked"],
        "no"
    );

    let thrown = filtered(
        "block (name:\"out\"; side:server; regex:\"ready\\n(?s:.)\";)\n",
        "-DTYPE=2",
    );
    assert_eq!(
        [&thrown["blocked"], &thrown["pov"]["status"]],
        [&json!("out"), &json!(2)]
    );
    assert_fails(
        &filtered(
            "admit (name:\"mend\"; match:\"jump\"; replace:\"lump\";)",
            "-DTYPE=1",
        ),
        "no binary died",
    );
}

#[test]
fn a_bad_pov_or_rule_gets_its_file_and_line() {
    let user = User::new();
    let target = program("target");
    user.write("rules", "\nblock (name:\"x\"; frob:1;)");
    user.throw_actions(&[&target], "\n<jump/>", &[])
        .expect(2)
        .says("pov.xml")
        .says("line 2");
    user.throw(&[&target], &target, &["--ids", "rules"])
        .expect(2)
        .says("rules is not a file of IDS rules: line 2");
}

/// For the CPUs that cannot count: a challenge, a PoV, the limit in milliseconds, and how the
/// challenge ends.
const BOUTS: [(&str, &str, u64, &str); 6] = [
    ("target", "pov", 60_000, "died of SIGSEGV at 0x623c26c2"),
    ("abi", "abcdefgh.xml", 60_000, "exited with 6"),
    ("misdeeds", "l.xml", 200, "reached the time limit"),
    ("misdeeds", "t.xml", 60_000, "died of SIGSEGV"),
    ("misdeeds", "e.xml", 60_000, "died of SIG"),
    ("misdeeds", "w.xml", 60_000, "died of SIGSYS"),
];

/// These meet faults of QEMU's CPU. It runs SYSENTER in long mode, which AMD's refuse, and it
/// writes half of a store that faults across pages, as one does when the loader notes a large
/// allocation.
const NOT_IN_QEMU: [&str; 2] = ["e.xml", "abcdefgh.xml"];

/// Puts the files of the [`BOUTS`] in a folder, which can travel into a rig.
pub fn stage_bouts(folder: &Path) {
    fs::copy(pov("-DTYPE=1"), folder.join("pov")).unwrap();
    for (challenge, pov, ..) in BOUTS {
        fs::copy(program(challenge), folder.join(challenge)).unwrap();
        if let Some(input) = pov.strip_suffix(".xml") {
            let actions =
                format!("<write><data>{input}</data></write><read><delim>done</delim></read>");
            fs::write(
                folder.join(pov),
                format!("<pov><cbid>test</cbid><replay>{actions}</replay></pov>"),
            )
            .unwrap();
        }
    }
}

/// A session of one binary, with no options.
pub fn setup(challenge: Executable, limit: Duration) -> Setup {
    Setup {
        challenges: vec![challenge],
        seed: SEED.parse().unwrap(),
        limit,
        skip: 0,
        max_transmit: 0,
        max_receive: 0,
        rules: None,
        metadata: Vec::new(),
    }
}

pub fn record_bouts(recorder: Recorder, folder: &Path) {
    let store = recorder.store;
    let base = recorder
        .base(&library::default_guest(store), false, &|_| {})
        .unwrap();
    let in_qemu = recorder.profile.software_faults;
    let mut runner = SessionRunner::new(recorder, base);
    for (challenge, pov, limit, end) in BOUTS
        .into_iter()
        .filter(|bout| !in_qemu || !NOT_IN_QEMU.contains(&bout.1))
    {
        let challenge = Executable::load(store, &folder.join(challenge)).unwrap();
        let setup = setup(challenge, Duration::from_millis(limit));
        let throw = Throw::load(store, &folder.join(pov), [setup.seed; 2]).unwrap();
        let trace = File::create(folder.join(format!("{pov}.trace"))).unwrap();
        let found = runner
            .throw(&setup, &throw, Some(trace))
            .unwrap()
            .outcome
            .ends[0]
            .to_string();
        assert!(found.starts_with(end), "{pov}: {found}");
    }
}

pub fn check_bouts(store: &Store, folder: &Path) {
    let mut replayer = Replayer::new(store, Backend::Jit);
    for (challenge, pov, ..) in BOUTS {
        let trace = folder.join(format!("{pov}.trace"));
        if NOT_IN_QEMU.contains(&pov) && !trace.exists() {
            continue;
        }
        let (report, output) = library::replay(&mut replayer, &trace);
        assert!(report.is_verified(), "{pov}: {report:?}");
        assert!(
            challenge != "abi" || output.starts_with(b"done"),
            "{}",
            crate::support::text(&output)
        );
    }
}

#[test]
fn one_arena_holds_session_after_session() {
    let user = User::new();
    let profile = reprise_emulator::host::measurement().profile.clone();
    let store = Store::at(&user.home);
    let folder = user.path("");
    stage_bouts(&folder);
    record_bouts(Recorder::emulated(&store, profile, Backend::Jit), &folder);
    check_bouts(&store, &folder);
}
