//! The `instructions` pass.

use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::guests::program;

/// Records `subject`, and gives the positions of the calls that set its parts apart.
pub fn subject() -> (User, [String; 3]) {
    let user = User::new();
    // Binding a function at its first call would save the vector registers in memory.
    user.record(&["--env", "LD_BIND_NOW=1"], &[&program("subject")])
        .expect(0);
    let marks = analyze(
        &user,
        "run.trace",
        &["syscalls", "--calls", "getppid", "-p", "subject"],
    );
    (user, [0, 1, 2].map(|index| marks[index]["at"].to_string()))
}

pub fn analyze(user: &User, trace: &str, options: &[&str]) -> Vec<Value> {
    let mut found = user
        .run(&[&["analyze", trace, "--json", "-a"], options].concat())
        .expect(0)
        .json_lines();
    found
        .iter_mut()
        .for_each(|finding| finding["trace"] = Value::Null);
    found
}

#[test]
fn a_window_has_each_instruction_and_its_accesses() {
    let (user, [from, to, _]) = subject();
    let trace = |options: &[&str]| {
        analyze(
            &user,
            "run.trace",
            &[&["instructions", "--from", &from, "--to", &to], options].concat(),
        )
    };
    let all = trace(&[]);
    let end = all.iter().fold(from.parse().unwrap(), |at: u64, step| {
        assert_eq!(step["at"], at);
        at + step["count"].as_u64().unwrap()
    });
    assert_eq!(end.to_string(), to);

    let within = |place: &'static str| {
        all.iter()
            .filter(move |step| step["symbol"].as_str().unwrap().starts_with(place))
    };
    let countdown: Vec<_> = within("subject!countdown")
        .filter(|step| step["kind"] == "instruction")
        .collect();
    let texts: Vec<_> = countdown
        .iter()
        .map(|step| step["text"].as_str().unwrap())
        .collect();
    assert_eq!(
        (texts.len(), &texts[..3]),
        (11, &["mov ecx, 3", "mov [rdi+rcx*4-4], ecx", "dec ecx"][..])
    );
    assert_eq!(
        (&countdown[0]["code"], &countdown[0]["registers"]),
        (&json!("b903000000"), &json!({ "rcx": 3 }))
    );
    let stores = [1, 4, 7].map(|index| &countdown[index]["accesses"][0]);
    assert_eq!(
        stores.map(|store| store["data"].as_str().unwrap()),
        ["03000000", "02000000", "01000000"]
    );
    assert_eq!(
        stores[0]["address"],
        stores[2]["address"].as_u64().unwrap() + 8
    );
    assert_eq!(
        [
            &stores[0]["access"],
            &countdown[10]["accesses"][0]["access"]
        ],
        ["write", "read"]
    );
    assert!(within("vmlinux!entry_SYSCALL_64+0x0").count() > 0);

    for (option, field, value) in [
        ("--mode", "mode", "user"),
        ("--mode", "mode", "kernel"),
        ("-p", "comm", "subject"),
    ] {
        assert!(
            trace(&[option, value])
                .iter()
                .eq(all.iter().filter(|step| step[field] == value))
        );
    }
}

#[test]
fn a_time_is_the_same_place_as_elsewhere() {
    let user = User::new();
    user.shell("sleep 0.3; true").expect(0);
    let core = user.run(&[
        "export",
        "memory",
        "run.trace",
        "--at",
        "200ms",
        "-o",
        "core",
        "--json",
    ]);
    let at = core.expect(0).json()["at"].as_u64().unwrap();
    let found = analyze(
        &user,
        "run.trace",
        &[
            "instructions",
            "--from",
            "200ms",
            "--to",
            &(at + 2).to_string(),
        ],
    );
    assert_eq!(
        (found.len(), &found[0]["at"], &found[0]["kind"]),
        (2, &json!(at), &json!("interrupt"))
    );

    for scope in [
        ["--from=1h", "--to=2h"],
        ["--from=9", "--to=9"],
        ["--from=9", "--to=5"],
        ["-p", "nobody"],
    ] {
        let words = [
            &["analyze", "run.trace", "--json", "-a", "instructions"],
            &scope[..],
        ]
        .concat();
        let found = user.run(&words).expect(3).json_lines();
        assert_eq!(
            (found.len(), &found[0]["kind"]),
            (1, &json!("out-of-scope")),
            "{scope:?}"
        );
    }
}
