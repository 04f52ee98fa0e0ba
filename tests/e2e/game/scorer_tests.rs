//! The scorer must see each kind of mistake, or the game would prove nothing.

use serde_json::{Value, json};

use super::score::{Mistake, Score};

const LEAK: usize = 0;
const CAUSE: usize = 1;
const STRAY_RETURN: usize = 2;

fn score(flaw: Option<&str>, findings: &[Value]) -> Score {
    let truth = json!({
        "options": [], "flags": 1, "innocent_requests": 0,
        "thefts": [{
            "route": "page", "flag": "FLAG{a}", "client": "127.0.0.2:7", "port": 80,
            "marker": "ref=1", "flaw": flaw, "programs": ["php"],
        }],
        "crashes": [{
            "route": "crash", "client": "127.0.0.3:7", "port": 9,
            "flaw": "overflow", "programs": ["vault"],
        }],
    });
    Score::new(&serde_json::from_value(truth).unwrap(), findings)
}

fn right_findings() -> Vec<Value> {
    vec![
        json!({
            "kind": "leak", "severity": "alert", "at": 5, "flag": "FLAG{a}",
            "client": "127.0.0.2:7", "port": 80, "request": "GET /?ref=1",
        }),
        json!({"kind": "root-cause", "explains": 5, "flaw": "path", "program": "php-fpm8.2"}),
        json!({"kind": "stray-return", "severity": "warning", "pid": 70}),
        json!({"kind": "crash", "severity": "alert", "at": 9, "pid": 70, "comm": "vault"}),
        json!({"kind": "root-cause", "explains": 9, "flaw": "overflow", "program": "vault"}),
    ]
}

#[test]
fn each_wrong_field_is_a_mistake() {
    let right = score(Some("path"), &right_findings());
    right.assert_is_right();
    assert_eq!(right.thefts_found, 1);
    assert_eq!(right.planted_right, 2);

    let cases = [
        (LEAK, "severity", json!("info"), Mistake::Missed),
        (LEAK, "flag", json!("FLAG{b}"), Mistake::Missed),
        (LEAK, "client", json!("127.0.0.2:8"), Mistake::Missed),
        (LEAK, "client", json!("127.0.0.2:8"), Mistake::FalseAlert),
        (LEAK, "port", json!(81), Mistake::WrongRequest),
        (LEAK, "request", json!("ref=2"), Mistake::WrongRequest),
        (LEAK, "request", json!("ref=1 ref=2"), Mistake::WrongRequest),
        (CAUSE, "explains", json!(6), Mistake::NoCause),
        (CAUSE, "flaw", json!("unknown"), Mistake::UnknownCause),
        (CAUSE, "flaw", json!("disclosure"), Mistake::WrongCause),
        (CAUSE, "program", json!("nginx"), Mistake::WrongCause),
        (CAUSE, "unchecked", json!(true), Mistake::Unchecked),
        (STRAY_RETURN, "pid", json!(71), Mistake::StrayReturn),
    ];
    for (finding, field, value, mistake) in cases {
        let mut findings = right_findings();
        findings[finding][field] = value;
        let count = score(Some("path"), &findings).count(mistake);
        assert_eq!(count, 1, "{mistake:?} for {field}");
    }
}

#[test]
fn a_theft_that_is_reported_twice_makes_a_false_alert() {
    let mut findings = right_findings();
    findings.push(findings[LEAK].clone());
    assert_eq!(score(Some("path"), &findings).count(Mistake::FalseAlert), 1);
}

#[test]
fn a_mistake_of_logic_is_to_have_no_class() {
    for (flaw, right) in [("unknown", 1), ("disclosure", 1), ("path", 0)] {
        let mut findings = right_findings();
        findings[CAUSE]["flaw"] = flaw.into();
        assert_eq!(score(None, &findings).others_right, right, "{flaw}");
    }
}
