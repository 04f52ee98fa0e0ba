//! Ordinary Linux services. The demo's test has a crash and an unchecked index.

use super::truth::offsets;
use crate::support::cli::User;
use crate::support::guests::program;

#[test]
fn a_served_flag_is_traced_to_the_request_that_named_it() {
    let user = User::new();
    let calm = program("calm");
    let script = format!(
        "mkdir /www; echo public >/www/index; echo 'FLAG{{served}}' >/www/secret; httpd -p 8000 -h /www; {calm}
         for page in index secret; do printf \"GET /$page HTTP/1.0\\r\\n\\r\\n\" | nc 127.0.0.1 8000; done
         (printf FLA; sleep 0.1; printf 'G{{spelt}}') | nc 127.0.0.1 8000"
    );
    assert!(
        user.record(&["--copy", &calm], &["sh", "-c", &script])
            .expect(0)
            .text()
            .contains("FLAG{served}")
    );
    assert!(user.classify(&["run.trace"], 0).0.is_empty());

    let said = user.classify(&["run.trace", "--flag", "/www/secret"], 1);
    let leak = said.one("leak");
    let cause = said.one("root-cause");
    assert_eq!(
        (said.0.len(), &said.one("inquest")["explains"]),
        (4, &leak["at"]),
        "{:#?}",
        said.0
    );
    assert!(leak["connection"].as_str().unwrap().contains(":8000 to "));
    assert_eq!(
        [&cause["flaw"], &cause["inputs"][0]["connection"]],
        [&"unknown".into(), &leak["connection"]]
    );
    assert_eq!(offsets(cause), [["GET /".len(), "GET /secret".len() - 1]]);

    let said = user.classify(
        &[
            "run.trace",
            "--flag",
            "/www/mistyped",
            "--flag-pattern",
            r"FLAG\{\w+\}",
        ],
        1,
    );
    assert_eq!(said.all("root-cause")[0], cause);
    assert_eq!(
        said.all("leak")
            .iter()
            .map(|leak| &leak["flag"])
            .collect::<Vec<_>>(),
        ["FLAG{served}", "FLAG{spelt}"]
    );
    assert_eq!(said.one("flag-unseen")["unchecked"], true);
}

#[test]
fn a_bad_flag_is_refused_before_any_replay() {
    let cases = [
        ("--flag", "flag.txt", "whole path"),
        ("--flag-pattern", "FLAG[", "unclosed"),
        ("--flag-pattern", "x*", "empty string"),
        ("--flag", "/flags/[a", "invalid range"),
        ("--flag", "/srv/**/flag", "each depth"),
        ("--checker", "10.0.0.1:80", "no port"),
    ];
    for (option, value, why) in cases {
        User::new()
            .run(&["analyze", "absent.trace", option, value])
            .expect(2)
            .says(why);
    }
}

#[test]
fn code_on_a_stack_that_was_made_executable_is_seen() {
    let user = User::new();
    user.record(&[], &[&crate::support::guests::program("trampoline")])
        .expect(0);
    assert_eq!(
        user.classify(&["run.trace", "--explain"], 0)
            .one("outside-code")["comm"],
        "trampoline"
    );
}
