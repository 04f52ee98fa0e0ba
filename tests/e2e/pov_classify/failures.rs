//! PoVs that prove nothing, and sessions that only waste time.

use super::script::{ALL, Script};
use super::truth::{Said, Toy};
use crate::support::cli::User;
use crate::support::decree::SEED;

const BUG: &str = "// BUG";

#[track_caller]
fn assert_says(said: &Said, why: &str) {
    let verdict = said.one("verdict");
    assert!(
        verdict["message"].as_str().unwrap().contains(why),
        "{verdict}"
    );
}

fn submitting(bytes: &[u8]) -> Script {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Script::type2().action(&format!(
        "<decl><var>TYPE2_VALUE</var><value><data format=\"hex\">{digits}</data></value></decl>"
    ))
}

#[test]
fn patched_builds_stop_their_povs() {
    let user = User::new();
    let stack = Toy::new("stack");
    let peek = Toy::new("peek");
    user.throw_script(
        &[&Toy::patched("stack")],
        &Script::type1("ebp", ALL).smash(&stack, BUG),
        &[],
    );
    assert_says(&user.class_is("failed", 0), "no binary crashed");

    let index =
        (reprise_decree::FLAG_PAGE.start as usize + 200 - peek.symbol("prices") as usize) / 4;
    user.throw_script(
        &[&Toy::patched("peek")],
        &Script::type2().word(index).read(4, "TYPE2_VALUE"),
        &[],
    );
    let said = user.class_is("failed", 0);
    assert_says(&said, "not in the flag page");
    assert!(said.all("root-cause").is_empty() && said.all("flag-transmit").is_empty());
}

#[test]
fn a_crash_is_no_proof_with_the_wrong_register_or_address() {
    let user = User::new();
    let toy = Toy::new("stack");
    user.throw_script(
        &[&toy.path],
        &Script::type1("esi", ALL).smash(&toy, BUG),
        &[],
    );
    let said = user.class_is("failed", 1);
    assert_says(&said, "but esi is");
    assert_eq!(said.one("root-cause")["pc"], toy.instruction(BUG, "call"));

    user.throw_script(
        &[&toy.path],
        &Script::type1("ebp", ALL).word(100).filler(100),
        &[],
    );
    assert_says(&user.class_is("crash", 1), "0x41414141");
}

#[test]
fn a_thin_mask_is_refused() {
    let user = User::new();
    let toy = Toy::new("stack");
    user.throw_script(
        &[&toy.path],
        &Script::type1("ebp", 0x7ffff).smash(&toy, BUG),
        &[],
    );
    assert_says(&user.class_is("failed", 0), "fewer than 20 bits");
}

#[test]
fn a_guess_fails_even_if_it_fools_the_referee() {
    let user = User::new();
    let toy = Toy::new("stack");
    user.throw_script(&[&toy.path], &submitting(b"flag"), &[]);
    assert_says(&user.class_is("failed", 0), "not in the flag page");

    let flag_page = SEED.parse::<reprise_decree::Seed>().unwrap().flag_page();
    user.throw_script(&[&toy.path], &submitting(&flag_page[40..44]), &[]);
    let said = user.classify(&["run.trace"], 1);
    assert_eq!(
        [&said.one("verdict")["class"], &said.one("verdict")["live"]],
        ["failed", "type2"]
    );
    assert_says(&said, "guessed");
    assert_eq!(said.one("verdict-differs")["severity"], "alert");
}

#[test]
fn the_ids_blocks_a_pov() {
    let user = User::new();
    let toy = Toy::new("stack");
    user.write(
        "rules",
        "block (name:\"long name\"; side:client; match:\"AAAAAAAA\";)\n",
    );
    user.throw_script(
        &[&toy.path],
        &Script::type1("ebp", ALL).smash(&toy, BUG),
        &["--ids", "rules"],
    );
    assert_says(&user.class_is("failed", 0), "\"long name\" blocked the PoV");
    user.run(&["analyze", "--reference", "run.trace", "run.trace"])
        .expect(2)
        .says("shows no root cause");
}

#[test]
fn wasted_time_is_exhaustion_and_waiting_is_not() {
    let user = User::new();
    let toy = Toy::new("busy");
    let stay = "<read><length>1</length></read>";
    let drip = (0..100).fold(Script::default().word(3), |script, _| {
        script.filler(100).action("<delay>20</delay>")
    });
    let cases = [
        (Script::default().word(1).action(stay), "0.3", "spinning"),
        (Script::default().word(2), "15", "failing-calls"),
        (drip, "1.5", "byte-reads"),
    ];
    for (script, limit, how) in cases {
        user.throw_script(&[&toy.path], &script, &["--timeout", limit]);
        assert_eq!(user.class_is("exhaustion", 1).one("exhaustion")["how"], how);
    }
    user.throw_script(
        &[&toy.path],
        &Script::default().action(stay),
        &["--timeout", "0.5"],
    );
    user.class_is("failed", 0);
}

#[test]
fn a_poll_may_use_the_flag_page_but_not_crash() {
    let user = User::new();
    let toy = Toy::new("peek");
    for (name, index, status) in [("calm", 0, 0), ("wild", 1 << 20, 1)] {
        user.write(
            "poll.xml",
            Script::default().word(index).read(4, "PRICE").xml(),
        );
        user.run(&[
            "cgc", "poll", "--cb", &toy.path, "--xml", "poll.xml", "-o", name,
        ])
        .expect(status);
    }
    assert_eq!(user.run(&["analyze", "calm"]).expect(0).text(), "");
    assert_eq!(
        user.classify(&["wild"], 1).one("root-cause")["flaw"],
        "wild-read"
    );
}

#[test]
fn endless_reads_of_the_flag_page_leave_a_poll_clean_and_a_guess_unchecked() {
    let user = User::new();
    let toy = Toy::new("dice");
    user.write("poll.xml", Script::default().read(4, "SUM").xml());
    user.run(&[
        "cgc", "poll", "--cb", &toy.path, "--xml", "poll.xml", "-o", "poll",
    ])
    .expect(0);
    assert_eq!(user.run(&["analyze", "poll"]).expect(0).text(), "");

    let flag_page = SEED.parse::<reprise_decree::Seed>().unwrap().flag_page();
    user.throw_script(
        &[&toy.path],
        &submitting(&flag_page[40..44]).read(4, "SUM"),
        &[],
    );
    assert_eq!(
        user.class_is("type2", 1).one("flag-unwatched")["unchecked"],
        true
    );
}
