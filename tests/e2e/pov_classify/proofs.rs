//! PoVs that work: the class, the instruction at fault, and the bytes of input.

use std::fs;

use serde_json::json;

use super::script::{ALL, Script};
use super::truth::{Said, Toy, offsets};
use crate::support::cli::User;
use crate::support::decree::build;

const BUG: &str = "// BUG";
const FIRST_WORD: [usize; 2] = [0, 3];
const FLAG_PAGE: usize = reprise_decree::FLAG_PAGE.start as usize;

/// `input` sets the length of an overflow or an over-read, or else the address.
#[track_caller]
fn assert_cause(said: &Said, flaw: &str, instruction: u64, input: &[[usize; 2]]) {
    let cause = said.one("root-cause");
    let found = (
        cause["flaw"].as_str(),
        cause["pc"].as_u64(),
        offsets(cause),
        cause["certain"].as_bool(),
    );
    assert_eq!(
        found,
        (Some(flaw), Some(instruction), input.into(), Some(true)),
        "{cause}"
    );
}

#[track_caller]
fn type1(set: &[&str], script: &Script) -> Said {
    let user = User::new();
    // One random EIP in 512 lies in the stack, whose zeros run and then fault on EAX.
    user.throw_script(
        set,
        script,
        &["--negotiate-seed", crate::support::decree::SEED],
    );
    let said = user.class_is("type1", 1);
    let agreed = said.one("negotiation");
    assert_eq!(said.one("fault")["pc"], agreed["ip"]);
    assert_eq!(offsets(said.track("address")), [script.ip]);
    assert_eq!(
        offsets(said.track(agreed["register"].as_str().unwrap())),
        [script.register]
    );
    said
}

#[track_caller]
fn type2(toy: &Toy, script: &Script, exposed: [usize; 2]) -> Said {
    let user = User::new();
    user.throw_script(&[&toy.path], script, &[]);
    let said = user.class_is("type2", 1);
    assert_eq!(said.one("flag-transmit")["offsets"], json!([exposed]));
    said
}

#[test]
fn a_receive_overflows_the_stack() {
    let toy = Toy::new("stack");
    let said = type1(&[&toy.path], &Script::type1("ebp", ALL).smash(&toy, BUG));
    assert_cause(
        &said,
        "overflow",
        toy.instruction(BUG, "call"),
        &[FIRST_WORD],
    );
    assert_eq!(
        said.one("stray-return")["target"],
        said.one("negotiation")["ip"]
    );
    assert!(said.all("outside-code").is_empty());
}

#[test]
fn a_loop_overflows_the_stack() {
    let toy = Toy::new("loop");
    let said = type1(&[&toy.path], &Script::type1("ebp", ALL).smash(&toy, BUG));
    assert_cause(
        &said,
        "overflow",
        toy.instruction(BUG, "mov BYTE PTR ["),
        &[],
    );
}

#[test]
fn code_on_the_stack_does_not_hide_the_overflow() {
    const POP_EBX_AND_RETURN: &[u8] = b"\x5b\xc3";
    let toy = Toy::new("stack");
    let depth = toy.depth(BUG);
    let script = Script::type1("ebx", ALL)
        .word(depth + 16)
        .read(4, "BUFFER")
        .bytes(POP_EBX_AND_RETURN);
    let said = type1(
        &[&toy.path],
        &script.filler(depth + 2).variable("BUFFER").register().ip(),
    );
    assert_cause(
        &said,
        "overflow",
        toy.instruction(BUG, "call"),
        &[FIRST_WORD],
    );
    assert_eq!(
        said.one("outside-code")["pc"],
        said.all("stray-return")[0]["target"]
    );
}

#[test]
fn a_heap_overflow_is_found_behind_the_write_that_it_steers() {
    const FIRST_ALLOCATION: usize = 0xb7ff_f000;
    let toy = Toy::new("heap");
    let script = Script::type1("eax", ALL)
        .word(20)
        .filler(16)
        .word(FIRST_ALLOCATION)
        .ip()
        .register();
    assert_cause(
        &type1(&[&toy.path], &script),
        "overflow",
        toy.instruction(BUG, "call"),
        &[],
    );
}

#[test]
fn a_function_pointer_is_overwritten_and_then_copied() {
    let toy = Toy::new("callback");
    let said = type1(
        &[&toy.path],
        &Script::type1("eax", ALL)
            .word(24)
            .filler(16)
            .register()
            .ip(),
    );
    assert_cause(&said, "overflow", toy.instruction(BUG, "call"), &[[0, 0]]);
    assert!(said.all("stray-return").is_empty());
}

#[test]
fn a_write_has_an_unchecked_index() {
    let toy = Toy::new("index");
    let said = type1(
        &[&toy.path],
        &Script::type1("eax", ALL).word(8).ip().register(),
    );
    assert_cause(
        &said,
        "wild-write",
        toy.instruction(BUG, "mov DWORD PTR ["),
        &[FIRST_WORD],
    );
}

#[test]
fn input_is_followed_from_one_binary_of_a_set_to_another() {
    let front = Toy::new("front");
    let back = Toy::new("back");
    let said = type1(
        &[&front.path, &back.path],
        &Script::type1("ebp", ALL).word(0).smash(&back, BUG),
    );
    assert_cause(&said, "overflow", back.instruction(BUG, "call"), &[]);
    assert_eq!(said.one("root-cause")["comm"], "back");
}

#[test]
fn a_read_has_an_unchecked_index() {
    let toy = Toy::new("peek");
    let index = (FLAG_PAGE + 200 - toy.symbol("prices") as usize) / 4;
    let said = type2(
        &toy,
        &Script::type2().word(index).read(4, "TYPE2_VALUE"),
        [200, 203],
    );
    let read = toy.instruction(BUG, "mov eax,DWORD PTR [eax");
    assert_cause(&said, "wild-read", read, &[FIRST_WORD]);
    let reads = said.all("flag-read");
    assert_eq!(
        reads
            .iter()
            .map(|read| &read["offsets"])
            .collect::<Vec<_>>(),
        [&json!([[0, 4095]]), &json!([[200, 203]])]
    );
    assert_eq!(reads[1]["pc"], read);
}

#[test]
fn an_over_read_is_blamed_and_not_the_copy_of_the_key() {
    let toy = Toy::new("overread");
    let said = type2(
        &toy,
        &Script::type2().filler(16).word(28).read(28, "TYPE2_VALUE"),
        [64, 75],
    );
    assert_cause(
        &said,
        "over-read",
        toy.instruction(BUG, "call"),
        &[[16, 16]],
    );
}

#[test]
fn a_leak_is_traced_to_the_overflow_that_aimed_it() {
    let toy = Toy::new("pointer");
    let script = Script::type2()
        .word(20)
        .filler(16)
        .word(FLAG_PAGE + 9)
        .read(4, "TYPE2_VALUE");
    assert_cause(
        &type2(&toy, &script, [9, 12]),
        "overflow",
        toy.instruction(BUG, "call"),
        &[[0, 0]],
    );
}

#[test]
fn an_encoded_leak_is_told_from_the_reads_for_entropy() {
    let user = User::new();
    let toy = Toy::new("encoded");
    user.throw(
        &[&toy.path],
        &build("tests/guests/toys/encoded_pov.c", &[]),
        &[],
    )
    .expect(0);
    let said = user.class_is("type2", 1);
    assert_cause(
        &said,
        "disclosure",
        toy.instruction(BUG, "movzx eax,BYTE PTR [eax"),
        &[],
    );
    assert!(said.all("flag-transmit").is_empty());
    let track = said.track("leak");
    assert_eq!(
        (&track["offset"], &track["copied"], offsets(track)),
        (&json!(100), &json!(false), vec![[0, 0]])
    );
}

#[test]
fn a_crash_without_control_has_a_root_cause_too() {
    let user = User::new();
    let toy = Toy::new("wild");
    user.throw_script(&[&toy.path], &Script::default().word(1 << 20), &[]);
    let said = user.class_is("crash", 1);
    assert_cause(
        &said,
        "runaway",
        toy.instruction(BUG, "call"),
        &[FIRST_WORD],
    );
    assert_eq!(
        said.one("fault")["address"],
        toy.symbol("area").next_multiple_of(4096)
    );
}

#[test]
fn povs_are_grouped_by_root_cause_and_compared_with_a_reference() {
    let user = User::new();
    let toy = Toy::new("menu");
    let name = "// BUG in the name";
    let city = "// BUG in the city";
    let povs = [
        ("direct", 1, name, "intended"),
        ("signup", 2, name, "other-path"),
        ("city", 3, city, "unintended"),
    ];
    let mut scripts = Vec::new();
    for (trace, choice, bug, _) in povs {
        scripts.push(Script::type1("ebp", ALL).word(choice).smash(&toy, bug));
        user.throw_script(&[&toy.path], scripts.last().unwrap(), &[]);
        fs::rename(user.path("run.trace"), user.path(trace)).unwrap();
    }
    // The reference is of the qualifier's kind, and overflows until the stack ends and the receive
    // fails.
    user.throw_script(
        &[&toy.path],
        &Script::default().word(1).word(100).filler(100),
        &[],
    );
    let all = user.classify(&["--reference", "run.trace", "direct", "signup", "city"], 1);
    for ((trace, _, bug, intention), script) in povs.into_iter().zip(scripts) {
        let said = Said(
            all.0
                .iter()
                .filter(|finding| finding["trace"] == trace)
                .cloned()
                .collect(),
        );
        assert_cause(&said, "overflow", toy.instruction(bug, "call"), &[[4, 7]]);
        assert_eq!(offsets(said.track("address")), [script.ip]);
        assert_eq!(
            [
                &said.one("verdict")["class"],
                &said.one("intention")["intention"]
            ],
            ["type1", intention]
        );
    }
    let groups: Vec<_> = all
        .all("group")
        .iter()
        .map(|group| &group["traces"])
        .collect();
    assert_eq!(groups, [&json!(["city"]), &json!(["direct", "signup"])]);
}

#[test]
fn a_pack_is_explained_as_its_trace_is() {
    let user = User::new();
    let stranger = User::stranger();
    let toy = Toy::new("stack");
    user.throw_script(
        &[&toy.path],
        &Script::type1("ebp", ALL).smash(&toy, BUG),
        &[],
    );
    user.run(&[
        "pack",
        "run.trace",
        "-o",
        stranger.path("run.trace").to_str().unwrap(),
    ])
    .expect(0);
    assert_eq!(stranger.class_is("type1", 1).0, user.class_is("type1", 1).0);
}

#[test]
fn a_jump_from_main_is_blamed_and_not_the_call_of_main() {
    let target = Toy::at(build("tests/guests/decree/target.c", &["-gdwarf-4"]));
    let script = Script::type1("ebx", ALL).bytes(b"jump").ip().register();
    let said = type1(&[&target.path], &script);
    let jump = target.instruction(r#""b"(words[1]));"#, "jmp eax");
    assert_cause(&said, "wild-jump", jump, &[script.ip]);
}
