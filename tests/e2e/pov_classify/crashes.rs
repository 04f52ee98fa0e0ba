//! Crashes of ordinary programs, with no option.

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
