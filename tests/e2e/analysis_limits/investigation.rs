//! The limits of the replayer, the debugger, `diff` and recovery.

use reprise_schema::{Kind, Source};

use crate::behavior::{ask, planner_user};
use crate::support::cli::{Ran, User};
use crate::support::traces;

impl Ran {
    /// Checks that it says how to raise the limit of this setting.
    #[track_caller]
    fn names_limit(&self, setting: &str) {
        let (name, _) = setting.split_once('=').unwrap();
        let said = self.text() + &self.stderr;
        assert!(
            said.contains(&format!("REPRISE_LIMITS={name}=N")),
            "{name} is not in:\n{said}"
        );
    }
}

#[test]
fn of_gaps() {
    let user = User::new();
    user.record(&["--keyframes", "0.2"], &["sh", "-c", "date; sleep 1"])
        .expect(0);
    traces::alter(
        &user.path("run.trace"),
        &user.path("gap.trace"),
        |event| match &mut event.kind {
            Kind::Input {
                source: Source::WallClock,
                bytes,
            } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
            _ => false,
        },
    );
    user.exceeds(&["gaps=0"], &["gap.trace"]);
    user.run_limited("gaps=0", &["replay", "gap.trace"])
        .expect(3)
        .names_limit("gaps=0");
    user.run_limited("gaps=0", &["pack", "gap.trace", "-o", "pack"])
        .expect(3)
        .names_limit("gaps=0");
    user.run_limited("gaps=0", &["export", "memory", "gap.trace", "-o", "core"])
        .expect(2)
        .names_limit("gaps=0");
}

#[test]
fn of_diff() {
    let user = User::new();
    user.record(&[], &["/usr/bin/true"]).expect(0);
    let args = ["diff", "--json", "run.trace", "run.trace"];
    assert_eq!(user.run(&args).expect(0).json()["same"], true);
    for setting in ["diff-code=2", "diff-files=0", "diff-program=100"] {
        let ran = user.run_limited(setting, &args).expect(3);
        ran.names_limit(setting);
        assert_eq!(ran.json()["same"], false);
    }
    user.run_limited("diff-threads=1", &args)
        .expect(2)
        .names_limit("diff-threads=1");
}

#[test]
fn of_the_debugger() {
    let user = User::new();
    let debug = |settings: &[&str], options: &[&str]| {
        let gdb = ["--", "-nx", "-batch", "-ex", "monitor origin rsp"];
        let ran = user.run_limited(
            &settings.join(","),
            &[&["debug", "run.trace"], options, &gdb].concat(),
        );
        settings.iter().for_each(|setting| ran.names_limit(setting));
    };
    user.record(&[], &["/usr/bin/true"]).expect(0);
    debug(
        &[
            "debug-bytes=100",
            "debug-files=1",
            "debug-symbols=1",
            "traced-bytes=1",
        ],
        &[],
    );
    user.shell("echo c >/proc/sysrq-trigger").expect(125);
    debug(
        &[
            "debug-processes=1",
            "debug-findings=0",
            "debug-unwind-rows=9",
        ],
        &["--machine"],
    );
}

#[test]
fn of_recovery() {
    let user = planner_user();
    user.write("srv/images/coast", "!3,0,0,0,0");
    let service = user.start_planner();
    ask(&service, "IMAGE coast");
    ask(&service, "IMAGE coast");
    ask(&service, "IMAGE coast");
    service.stop();
    let args = ["recover", "run.trace", "--model", "model.toml"];
    user.run(&args).expect(0);
    user.run_limited("recovered-requests=1", &args)
        .expect(2)
        .names_limit("recovered-requests=1");
    user.run_limited("diagnosed-deviations=1", &args)
        .expect(2)
        .names_limit("diagnosed-deviations=1");
}
