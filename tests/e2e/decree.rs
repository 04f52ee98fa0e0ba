//! DECREE as a program finds it.

use std::fs;

use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::decree::{SEED, build, program};

fn write(text: &str) -> String {
    format!("<write><data>{text}</data></write>")
}

fn read(count: usize) -> String {
    format!("<read><length>{count}</length></read>")
}

/// What the set transmitted, by a verified replay.
fn transmitted(user: &User) -> Vec<u8> {
    user.run(&["replay", "run.trace"])
        .expect(0)
        .says("verified")
        .stdout
}

fn misdeed(user: &User, choice: &str, options: &[&str]) -> Value {
    user.throw_actions(&[&program("misdeeds")], &write(choice), options)
        .json()
}

#[test]
fn the_first_state_and_the_seven_calls_are_as_in_the_contest() {
    let user = User::new();
    let actions = write("abcdefgh") + "<read><delim>done</delim></read>";
    let thrown = user
        .throw_actions(&[&program("abi")], &actions, &[])
        .expect(1)
        .json();
    assert_eq!(
        crate::support::text(&transmitted(&user)).trim_end_matches('\0'),
        "done"
    );
    assert_eq!(
        thrown["challenges"][0]["status"], 6,
        "it transmits until EPIPE"
    );
}

#[test]
fn forbidden_things_are_fatal_and_only_some_are_proofs() {
    let user = User::new();
    let cases = [
        ("tpofsx", "SIGSEGV", "crash"),
        ("u", "SIGILL", "crash"),
        ("b", "SIGTRAP", "failed"),
        ("/", "SIGFPE", "failed"),
    ];
    for (choices, signal, verdict) in cases {
        for choice in choices.split_inclusive(|_| true) {
            let thrown = misdeed(&user, choice, &[]);
            assert_eq!(
                [&thrown["challenges"][0]["signal"], &thrown["verdict"]],
                [signal, verdict],
                "{choice}"
            );
        }
    }
    assert_eq!(misdeed(&user, "-", &[])["challenges"][0]["status"], 0);
}

#[test]
fn no_gate_leads_to_linux() {
    let user = User::new();
    let end = |choice| misdeed(&user, choice, &[])["challenges"][0].take();
    // Each vendor has just one of the two fast gates for 32-bit code.
    let mut signals = ["e", "c"].map(|choice| end(choice)["signal"].to_string());
    signals.sort();
    assert_eq!(signals, ["\"SIGILL\"", "\"SIGSYS\""]);
    assert_eq!(end("w")["signal"], "SIGSYS");
    let wide = end("r");
    assert_eq!(
        [&wide["registers"]["ebx"], &wide["registers"]["esi"]],
        [1, 0x5151]
    );
}

#[test]
fn the_limit_ends_a_program_that_spins_or_waits() {
    let user = User::new();
    assert_eq!(
        misdeed(&user, "l", &["--timeout", "0.05"])["challenges"][0]["ending"],
        "timed-out"
    );
    let thrown = user
        .throw_actions(&[&program("echo")], &read(1), &[])
        .json();
    assert_eq!(thrown["challenges"][0]["ending"], "timed-out");
    let seconds = user.run(&["info", "--json", "run.trace"]).json()["seconds"]
        .as_f64()
        .unwrap();
    assert_eq!(seconds.floor(), 15.0);
}

#[test]
fn a_set_shares_its_sockets_and_its_seed_and_its_fate() {
    let user = User::new();
    let set = [0, 1, 2].map(|place| {
        build(
            "tests/guests/decree/chain.c",
            &[&format!("-DPLACE={place}")],
        )
    });
    let set = set.each_ref().map(String::as_str);
    let endings = |thrown: Value| {
        thrown["challenges"]
            .as_array()
            .unwrap()
            .iter()
            .map(|end| end["ending"].clone())
            .collect::<Value>()
    };

    let thrown = user
        .throw_actions(&set, &(write("a") + &read(2)), &["--seed-skip", "1"])
        .expect(1)
        .json();
    assert_eq!(transmitted(&user), b"d\x43");
    assert_eq!(
        thrown["challenges"][0]["status"], 1,
        "there is no descriptor 9"
    );
    assert_eq!(endings(thrown), json!(["exited", "timed-out", "timed-out"]));

    let thrown = user
        .throw_actions(&set, &(write("\\xff") + &read(2)), &[])
        .expect(0)
        .json();
    assert_eq!(endings(thrown), json!(["stopped", "killed", "stopped"]));
}

#[test]
fn outside_a_contest_no_process_can_pass_for_one() {
    let user = User::new();
    user.record(&[], &[&crate::support::guests::program("impostor")])
        .expect(0);
    let calls = user
        .run(&["analyze", "-a", "syscalls", "run.trace"])
        .expect(0)
        .text();
    assert!(
        calls.contains("[32-bit] getpid()") && calls.contains("write(1, \"seen\""),
        "{calls}"
    );
}

#[test]
fn a_malformed_executable_or_seed_gets_its_place_and_cause() {
    let user = User::new();
    let mut file = fs::read(program("echo")).unwrap();
    file[52] = 4;
    user.write("noted", &file);
    user.write("cut", &file[..40]);
    let refused =
        |set: &[&str], options: &[&str]| user.throw_actions(set, &write("a"), options).expect(2);
    refused(&["noted"], &[])
        .says("noted is not a CGC executable: at offset 0x34, a program header has the type 0x4");
    refused(&["cut"], &[]).says("at offset 0x28, the file ends inside its header");
    refused(&["/bin/true"], &[]).says("ELF");
    refused(&["absent"], &[]).says("cannot read absent");
    refused(&[program("echo").as_str(); 33], &[]).says("from 1 to 32 binaries");
    refused(&["cut"], &["--pov-seed", &SEED.replace("1f", "1g")]).says("'g' at offset 63");
    assert!(!user.path("run.trace").exists());
}

#[test]
fn passes_see_the_programs_calls_and_not_its_loaders() {
    let user = User::new();
    let lines = || {
        let found = user
            .run(&["analyze", "-a", "syscalls", "--json", "run.trace"])
            .expect(0)
            .json_lines();
        let start = found
            .iter()
            .position(|call| call["name"] == "seccomp")
            .unwrap();
        let pid = found[start]["pid"].clone();
        found
            .into_iter()
            .skip(start + 1)
            .filter(|call| call["pid"] == pid)
            .collect::<Vec<_>>()
    };
    let messages = |calls: &[Value]| {
        calls
            .iter()
            .map(|call| call["message"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };

    user.throw_actions(
        &[&program("target")],
        &write("abcde"),
        &["--max-transmit", "4"],
    );
    let calls = lines();
    let expected = [
        r#"transmit(1, "ready\n", 6, [4]) = 0"#,
        r#"transmit(1, "y\n", 2, [2]) = 0"#,
        r#"receive(0, "abcd", 4, [4]) = 0"#,
        r#"receive(0, "e", 4, [1]) = 0"#,
        r#"receive(0, "", 3, [0]) = 0"#,
        "_terminate(0) = ?",
        "+++ exited with 0 +++",
    ];
    assert_eq!(messages(&calls), expected);
    assert!(
        calls[0]["symbol"]
            .as_str()
            .unwrap()
            .starts_with("target!decree_call+0x"),
        "{}",
        calls[0]
    );

    misdeed(&user, "w", &[]);
    let said = messages(&lines());
    assert!(
        said[1].starts_with("--- SIGSYS") && said[2] == "getpid() = ?" && said.len() == 4,
        "{said:#?}"
    );

    user.throw_actions(&[&program("abi")], &write("abcdefgh"), &[]);
    let said = messages(&lines());
    for line in [
        "allocate(4097, 1, [0xb7ffd000]) = 0",
        "transmit(3, \"x\", 1, NULL) = 1 EBADF (Bad file descriptor)",
    ] {
        assert!(said.iter().any(|said| said == line), "{said:#?}");
    }
}
