//! The pages on games and the Cyber Grand Challenge.

use super::POLL;
use crate::docs::page::Page;
use crate::support::decree;

pages! {
    cgc: "docs/reference/games/cgc.md",
    database: "docs/reference/formats/database.md",
    events: "docs/reference/games/vetting.md",
    polls: "docs/reference/games/polls.md",
    scores: "docs/reference/games/scores.md",
}

fn cgc(page: &mut Page) {
    page.target_and_pov("target");
    page.prints(r#"transmit(1, "ready\n", 6, [6]) = 0"#);
}

fn database(page: &mut Page) {
    page.crash("traces/crash.trace");
    page.run(&["analyze", "traces", "--db", "event.db"])
        .expect(1);
    assert!(page.prints("blue|alert|1").contains("crash.trace|"));
}

fn events(page: &mut Page) {
    page.crash("traces/first.trace");
    page.prints("ALERT");
    page.prints("1 known before");
    page.shell("true").expect(0);
    page.keep("rehearsal.trace");
    page.prints("the benign trace rehearsal.trace");
    page.crash("traces/second.trace");
    page.prints("second.trace");
    page.crash("traces/third.trace");
    page.prints("third.trace");
}

fn polls(page: &mut Page) {
    page.write("polls/hello.xml", POLL);
    page.copy(decree::program("echo"), "echo");
    page.prints("ok 2");
    page.copy("echo", "CROMU_00009_patched");
    page.prints("hello.xml");
}

fn scores(page: &mut Page) {
    page.write(
        "cfe/availability.csv",
        "round,team,challenge,availability\n1,5,a,1\n1,7,a,0.5\n",
    );
    page.write(
        "cfe/throws.csv",
        "round,challenge,thrower,defender\n1,a,5,7\n",
    );
    page.prints("do_nothing");
    page.write("polls/hello.xml", POLL);
    page.write("pov", page.stack("originals/notes"));
    page.copy("originals/notes", "patched");
    page.prints("perfect");
    page.prints("success");
}
