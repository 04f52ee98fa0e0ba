//! One of everything that the release stores, made by its own build.

use std::path::Path;
use std::sync::LazyLock;

use super::release;
use crate::behavior::{ask, planner_user};
use crate::support::cli::{Ran, User};
use crate::support::service::{Service, client};
use crate::support::{decree, images, lasting};

/// Two users with the same files, and a store each. Today's build never touches what the release
/// made.
pub struct Stored {
    pub then: User,
    pub now: User,
}

pub static STORED: LazyLock<Stored> = LazyLock::new(|| {
    let then = user_of_release("stored");
    copy(&planner_user().path(""), &then);
    prepare_guests(&then);
    record_linux(&then);
    hold_contest(&then);
    learn(&then);
    Stored::upgrade(then, "stored")
});

/// Every device is used: the console, the disk, the card, the timer, entropy and the clock.
const WORK: &str = "echo hello >/dev/console; date; head -c 8 /dev/urandom | md5sum; seq 5000 >/tmp/numbers; sync; \
                    nc -w1 10.0.2.2 9; for i in 1 2 3 4; do awk 'BEGIN { while (n < 20000) n++ }'; sleep 0.3; done";
const POLL: &str = r#"<pov><cbid>any</cbid><replay>
    <write><data format="hex">010000000a</data></write><read><length>1</length></read></replay></pov>"#;

impl Stored {
    /// What the release's own tests left in a rig.
    pub fn of_rig(rig: &str) -> Self {
        let then = user_of_release(rig);
        copy(&release().join(rig), &then);
        Self::upgrade(then, rig)
    }

    pub fn upgrade(then: User, name: &str) -> Self {
        let now = empty_user(&format!("{name}/now"));
        copy(&then.path(""), &now);
        Self { then, now }
    }
}

/// A static is never dropped, so the folder is one that the next run clears.
fn empty_user(name: &str) -> User {
    let parent = lasting(&format!("release/{name}"));
    std::fs::remove_dir_all(&parent)
        .and_then(|()| std::fs::create_dir(&parent))
        .unwrap();
    User::stranger_in(&parent)
}

pub fn user_of_release(name: &str) -> User {
    let mut user = empty_user(&format!("{name}/then"));
    user.program = release().join("reprise");
    user
}

fn copy(folder: &Path, to: &User) {
    client(
        "cp",
        &[
            "-a",
            folder.join(".").to_str().unwrap(),
            to.path("").to_str().unwrap(),
        ],
    );
}

fn run(user: &User, words: &str, script: &str) -> Ran {
    let shell = ["--", "sh", "-c", script];
    user.run(&Vec::from_iter(
        words
            .split(' ')
            .chain(shell.into_iter().filter(|_| !script.is_empty())),
    ))
}

fn prepare_guests(user: &User) {
    user.write(
        "root.tar",
        images::busybox()
            .file("var/www/index.html", "a page\n")
            .bytes(),
    );
    let script = "echo before >/written; sync; httpd -h /var/www";
    run(
        user,
        "prepare web --engine emu --rootfs root.tar --env OLD=1",
        script,
    )
    .expect(0);
    run(user, "prepare plain --engine emu", "touch /earlier").expect(0);
}

fn record_linux(user: &User) {
    run(
        user,
        "record --engine emu -o keyframes.trace --rootfs root.tar --keyframes 0.3",
        WORK,
    )
    .expect(0);
    run(
        user,
        "record --engine emu -o crash.trace",
        "sh -c 'kill -SEGV $$'; true",
    )
    .expect(0);
    run(user, "analyze crash.trace --db crash.db", "")
        .expect(0)
        .says("1 clean");
    run(user, "keygen -o key", "").expect(0);
    run(
        user,
        "pack keyframes.trace --from 0.2s --sign key -o signed.trace",
        "",
    )
    .expect(0);

    let words =
        "record --engine emu -o game.trace --from web --publish 0:80/tcp --rotate-every 0.5";
    let service = Service::start(user.command(&Vec::from_iter(words.split(' '))));
    client("curl", &["-s", &service.url("/")]);
    run(user, "exec game.trace", WORK).expect(0);
    client("curl", &["-s", &service.url("/absent")]);
    service.stop();
}

/// The options of a throw that succeeds. One random address in 500 would be on the target's stack.
pub fn throw() -> String {
    format!("--cb target --pov pov --negotiate-seed {}", decree::SEED)
}

fn hold_contest(user: &User) {
    let pov = decree::build("tests/guests/decree/pov.c", &["-DTYPE=1"]);
    for (program, name) in [
        (decree::program("target"), "target"),
        (decree::program("echo"), "echo"),
        (pov, "pov"),
    ] {
        std::fs::copy(program, user.path(name)).unwrap();
    }
    user.write("poll.xml", POLL);
    let labels = "--engine emu --team blue --round 1 --challenge toy";
    run(
        user,
        &format!(
            "cgc throw {labels} --thrower red {} -o throw.trace",
            throw()
        ),
        "",
    )
    .expect(0);
    run(
        user,
        &format!("cgc poll {labels} --cb echo --xml poll.xml -o ."),
        "",
    )
    .expect(0);
    run(user, "analyze throw.trace poll.trace --db event.db", "").expect(1);
    user.run(&[
        "debug",
        "throw.trace",
        "--",
        "-batch",
        "-ex",
        "monitor bookmark old kept from the release",
    ])
    .expect(0);
    run(user, "pack throw.trace -o marked.trace", "").expect(0);
}

fn learn(user: &User) {
    user.write("srv/images/coast", "!3,0,0,0,0");
    for (request, trace) in [
        ("IMAGE map", "benign.trace"),
        ("IMAGE coast", "attack.trace"),
    ] {
        let service = user.start_planner();
        ask(&service, request);
        service.stop();
        std::fs::rename(user.path("run.trace"), user.path(trace)).unwrap();
    }
    run(user, "model learn benign.trace -o learned.toml", "").expect(0);
    run(user, "model baseline benign.trace -o normal.json", "").expect(0);
    run(user, "diagnose attack.trace --model model.toml", "").expect(1);
}
