//! The pages on games and the Cyber Grand Challenge.

use super::POLL;
use crate::docs::page::Page;
use crate::support::decree;

pages! {
    cgc: "docs/reference/games/cgc.md",
    cluster: "docs/reference/games/cluster.md",
    database: "docs/reference/formats/database.md",
    polls: "docs/reference/games/polls.md",
    referee: "docs/guides/referee.md",
    report: "docs/reference/games/report.md",
    scores: "docs/reference/games/scores.md",
    vetting: "docs/reference/games/vetting.md",
}

fn cgc(page: &mut Page) {
    page.target_and_pov("target");
    page.prints(r#"transmit(1, "ready\n", 6, [6]) = 0"#);
}

fn cluster(page: &mut Page) {
    page.crash("traces/crash.trace");
    page.prints("crash.trace");
}

/// Makes `game.db`, which has one trace with an alert.
fn vet_a_crash(page: &Page) {
    page.crash("traces/crash.trace");
    page.run(&["analyze", "traces", "--db", "game.db"])
        .expect(1);
}

fn database(page: &mut Page) {
    vet_a_crash(page);
    assert!(page.prints("blue|alert|1").contains("crash.trace|"));
}

fn polls(page: &mut Page) {
    page.write("polls/hello.xml", POLL);
    page.copy(decree::program("echo"), "echo");
    page.prints("ok 2");
}

fn referee(page: &mut Page) {
    page.prints_what_it_shows();
}

fn report(page: &mut Page) {
    vet_a_crash(page);
    page.prints("game.html");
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

fn vetting(page: &mut Page) {
    page.crash("traces/first.trace");
    page.prints("ALERT");
    page.prints("checks: ");
    page.shell("true").expect(0);
    page.keep("rehearsal.trace");
    page.prints("the benign trace rehearsal.trace");
    page.crash("traces/second.trace");
    page.prints("second.trace");
}
