//! `-v`

use crate::support::cli::User;

#[test]
fn the_main_steps_are_logged_only_when_asked_for() {
    let user = User::new();
    // The last `-v` is the guest's.
    let recorded = user
        .record(&["-v"], &["echo", "-v"])
        .expect(0)
        .says("chose the engine engine=emu")
        .says("reusing a snapshot")
        .says("confined its files")
        .says("confined its system calls")
        .omits("DEBUG");
    assert_eq!(recorded.text(), "-v\n");

    user.run(&["replay", "run.trace"]).expect(0).omits("INFO");
    let replayed = user.run(&["-vv", "replay", "--json", "run.trace"]);
    let replayed = replayed.expect(0).says("images=").says("verified=true");
    assert_eq!(replayed.json()["verdict"], "verified");
    user.run(&["analyze", "run.trace", "-v"])
        .expect(0)
        .says("replayed trace=\"run.trace\"");
}

#[test]
fn a_log_line_has_no_control_characters() {
    let user = User::new();
    let log = user.record(&["-vvv"], &["true", "\x1b[2J\u{9b}"]).expect(0);
    let log = log.says("[2J").stderr;
    let is_control = |letter: char| letter.is_control() && letter != '\n';
    assert!(!log.contains(is_control), "{log:?}");
}
