//! Crashes of ordinary programs, with no option.

use super::truth::Said;
use crate::support::cli::User;
use crate::support::guests::program;

#[test]
fn a_process_that_dies_of_its_own_fault_is_an_alert() {
    let user = User::new();
    let wide = program("faulty");
    let narrow = program("faulty32");
    let script = format!("for way in null abort thread; do {wide} $way; {narrow} $way; done; true");
    user.record(
        &["--copy", &wide, "--copy", &narrow],
        &["sh", "-c", &script],
    )
    .expect(0);
    let said = user.classify(&["run.trace"], 1);
    let crashes = said
        .0
        .iter()
        .map(|it| ["kind", "comm", "signal"].map(|field| it[field].as_str().unwrap()));
    let expected = ["SIGSEGV", "SIGABRT", "SIGSEGV"]
        .map(|signal| ["faulty", "faulty32"].map(|it| ["crash", it, signal]));
    assert_eq!(Vec::from_iter(crashes), expected.concat());

    user.run(&["analyze", "run.trace"]).says("add --explain");
    let explained = user.run(&["analyze", "run.trace", "--explain"]).expect(1);
    assert!(explained.text().contains("root cause"));
    assert!(!explained.stderr.contains("add --explain"));
}

#[test]
fn a_handled_fault_is_no_crash_and_nor_is_a_signal_from_another_process() {
    let user = User::new();
    let faulty = program("faulty");
    user.record(
        &["--copy", &faulty],
        &["sh", "-c", &format!("{faulty} handled && {faulty} killed")],
    )
    .expect(0);
    assert_eq!(user.run(&["analyze", "run.trace"]).expect(0).text(), "");
}

/// Records the 64-bit and the 32-bit program, as each handles a fault in each of these ways.
fn handle_faults(ways: &str) -> User {
    let user = User::new();
    let wide = program("faulty");
    let narrow = program("faulty32");
    let script = format!("for way in {ways}; do {wide} $way; {narrow} $way; done; true");
    let options = ["--copy", &wide, "--copy", &narrow];
    user.record(&options, &["sh", "-c", &script]).expect(0);
    user
}

#[track_caller]
fn assert_all_at_the_fault(said: &Said, kind: &str, count: usize) {
    assert_eq!(said.all(kind).len(), count, "{:#?}", said.0);
    for finding in said.all(kind) {
        let symbol = finding["symbol"].as_str().unwrap();
        assert!(symbol.contains("!read_guarded+"), "{finding}");
        assert_eq!(finding["signal"], "SIGSEGV");
    }
}

#[test]
fn a_handled_fault_that_ends_in_failure_is_a_crash_at_the_fault() {
    let user = handle_faults("handler-exit handler-raise handler-abort panic panic-abort");
    let said = user.classify(&["run.trace"], 1);
    assert_eq!(said.0.len(), 10, "{:#?}", said.0);
    assert_all_at_the_fault(&said, "crash", 10);

    let explained = user.classify(&["run.trace", "--explain"], 1);
    assert_all_at_the_fault(&explained, "fault", explained.all("inquest").len());
    assert!(!explained.all("root-cause").is_empty());
}

#[test]
fn a_program_that_gets_over_a_fault_may_fail_for_another_reason() {
    let user = handle_faults("handler-mend handler-jump panic-recover");
    assert_eq!(user.run(&["analyze", "run.trace"]).expect(0).text(), "");
}

#[test]
fn an_end_that_may_be_for_a_handled_fault_is_not_clean() {
    let said = handle_faults("handler-hide panic-late").classify(&["run.trace"], 3);
    assert_all_at_the_fault(&said, "possible-crash", 4);
    assert!(said.0.iter().all(|it| it["severity"] == "warning"));
}

#[test]
fn a_stray_return_is_reported_only_if_a_compiled_return_address_was_overwritten() {
    let returns = program("returns");
    for (way, expected) in [
        ("preempted", None),
        ("goroutine", None),
        ("generated", None),
        ("pushed", None),
        ("thunk", None),
        ("built-in", None),
        ("shellcode", Some("warning")),
        ("smashed", Some("warning")),
    ] {
        let user = User::new();
        user.record(&[], &[&returns, way]).expect(0);
        let said = user.classify(&["run.trace", "--explain"], 0);
        let found = said.all("stray-return");
        let severities = found.iter().map(|it| it["severity"].as_str().unwrap());
        assert!(severities.eq(expected), "{way}: {found:#?}");
    }
}
