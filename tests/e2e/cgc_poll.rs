//! `reprise cgc poll`. The languages of polls and IDS rules have tests in their own crates.

use serde_json::{Value, json};

use crate::support::cli::{Ran, User};
use crate::support::decree;

const HELLO: &str = r"<write><data>hello\n</data></write>
    <read><delim>\n</delim><match><data>hello</data></match></read>";

fn write_poll(user: &User, name: &str, actions: &str) {
    user.write(
        name,
        format!("<pov><cbid>toy</cbid><replay>{actions}</replay></pov>"),
    );
}

fn poll(user: &User, program: &str, args: &str) -> Ran {
    let program = decree::program(program);
    let fixed = ["cgc", "poll", "--engine", "emu", "--cb", &program];
    user.run(&fixed.into_iter().chain(args.split(' ')).collect::<Vec<_>>())
}

fn column(ran: &Ran, field: &str) -> Value {
    ran.json_lines()
        .iter()
        .map(|poll| poll[field].clone())
        .collect()
}

#[test]
fn polls_are_told_in_order_as_tap_and_a_bad_one_stops_none() {
    let user = User::new();
    let seed = "5a".repeat(48);
    write_poll(
        &user,
        "polls/1.xml",
        &HELLO.replace("hello\\n", "\\x1b[2J\\n"),
    );
    write_poll(&user, "polls/2.xml", "\n<write/>");
    write_poll(
        &user,
        "polls/3.XML",
        &format!("<delay>10000</delay>{HELLO}"),
    );
    let ran = poll(&user, "echo", &format!("--xml polls -j 2 --seed {seed}"))
        .expect(2)
        .says("polls/2.xml: line 2");
    let expected = format!(
        r"# toy - polls/1.xml
# connected to echo, with seed {seed}
ok 1 - write: sent 5 bytes
not ok 2 - match: string
# at line 2
# expected: 'hello'
# result: '\x1b[2J\n'
# tests passed: 1
# tests failed: 1
not ok - poll failed
not ok - polls/2.xml: line 2: <write> ends too soon: it holds <data> and <var>
# toy - polls/3.XML
# connected to echo, with seed {seed}
ok 1 - slept 10.000000
ok 2 - write: sent 6 bytes
ok 3 - match: string
# tests passed: 3
# tests failed: 0
ok - poll passed
# total tests passed: 4
# total tests failed: 2
# polls passed: 1
# polls failed: 2
"
    );
    assert_eq!(ran.text(), expected);
    poll(&user, "echo", "--xml polls/1.xml").expect(1);
    poll(&user, "echo", "--xml polls/1.xml --failure_ok").expect(0);
    poll(&user, "echo", "--xml polls/2.xml --failure_ok").expect(2);
}

#[test]
fn each_poll_leaves_a_small_trace_that_replays() {
    let user = User::new();
    write_poll(&user, "a/hello.xml", HELLO);
    write_poll(&user, "b/hello.xml", &HELLO.replace("hello", "again"));
    let ran = poll(&user, "echo", "--xml a b -j 1 -o kept --round 7 --json").expect(0);
    assert_eq!(
        column(&ran, "trace"),
        json!(["kept/hello.trace", "kept/hello-2.trace"])
    );
    for (trace, said) in [
        ("kept/hello.trace", "hello\n"),
        ("kept/hello-2.trace", "again\n"),
    ] {
        assert_eq!(
            user.run(&["replay", trace])
                .expect(0)
                .says("verified")
                .text(),
            said
        );
        assert!(user.read(trace).len() < 10_000);
    }
    let info = user.run(&["info", "kept/hello.trace"]).expect(0).text();
    assert!(
        info.contains("hello.xml") && info.contains("ok - poll passed"),
        "{info}"
    );

    let before = user.read("kept/hello.trace");
    assert!(
        poll(&user, "echo", "--xml a -o kept")
            .expect(2)
            .says("give --force")
            .stdout
            .is_empty()
    );
    assert_eq!(user.read("kept/hello.trace"), before);
    poll(&user, "echo", "--xml a -o kept --force").expect(0);
    assert_ne!(user.read("kept/hello.trace"), before);
}

#[test]
fn the_verdict_says_how_the_set_ended() {
    let user = User::new();
    let read = "<read><length>1</length></read>";
    write_poll(&user, "polls/1.xml", r"<write><data>crash\n</data></write>");
    write_poll(
        &user,
        "polls/2.xml",
        &format!(r"<write><data>quit\n</data></write>{read}"),
    );
    write_poll(&user, "polls/3.xml", read);
    write_poll(
        &user,
        "polls/4.xml",
        &format!(r"<write><data>random\n</data></write>{read}"),
    );
    let ran = poll(&user, "polled", "--xml polls -j 1 --json").expect(1);
    assert_eq!(column(&ran, "passed"), json!([false, false, false, true]));
    let [crashed, quit, hung, spun] = &ran.json_lines()[..] else {
        panic!("{}", ran.text())
    };
    assert!(
        crashed["verdict"]
            .as_str()
            .unwrap()
            .starts_with("process cored: it died of SIGILL"),
        "{crashed}"
    );
    assert_eq!(
        [&quit["failure"]["step"], &quit["ends"][0]],
        ["recv failed", "exited with 0"]
    );
    assert_eq!(
        [&hung["failure"]["step"], &hung["verdict"]],
        ["pov timed out", "process timed out"]
    );
    assert_eq!(spun["ends"][0], "was stopped");

    let ran = poll(
        &user,
        "polled",
        "--xml polls/1.xml polls/2.xml -j 1 --should_core --json",
    )
    .expect(1);
    assert_eq!(column(&ran, "passed"), json!([true, false]));
}

#[test]
fn a_polls_own_seed_wins_and_others_are_fresh() {
    let user = User::new();
    let seed: String = (0..48).map(|byte| format!("{byte:02x}")).collect();
    let actions = r#"<write><data>random\n</data></write>
        <read><length>4</length><match><data format="hex">394331d6</data></match></read>
        <write><data>quit\n</data></write>"#;
    write_poll(&user, "plain.xml", actions);
    user.write(
        "seeded.xml",
        format!("<pov><cbid/><seed>{seed}</seed><replay>{actions}</replay></pov>"),
    );
    let play = |args: &str| poll(&user, "polled", &format!("-j 1 --json --xml {args}"));

    let ran = play(&format!(
        "plain.xml seeded.xml --cb_seed {}",
        "00".repeat(48)
    ));
    assert_eq!(column(&ran, "passed"), json!([false, true]));
    let inverse: String = (0..48).map(|byte: u8| format!("{:02x}", !byte)).collect();
    let ran = play(&format!(
        "plain.xml seeded.xml --cb_seed {inverse} --cb_seed_munge"
    ));
    assert_eq!(column(&ran, "passed"), json!([true, false]));
    let seeds = column(&play("plain.xml plain.xml"), "seed");
    assert_ne!(seeds[0], seeds[1]);
}

#[test]
fn the_connection_can_be_narrowed_or_filtered() {
    let user = User::new();
    let actions = r"<write><data>piece\nquit\n</data></write><read><delim>\n</delim><match><data>pi\n</data></match></read>";
    write_poll(&user, "short.xml", actions);
    poll(&user, "polled", "--xml short.xml --max_send 2").expect(0);

    write_poll(&user, "hello.xml", HELLO);
    write_poll(&user, "other.xml", &HELLO.replace("hello", "other"));
    user.write(
        "rules",
        "alert (name:\"greeting\"; match:\"hello\";)\nblock (name:\"odd\"; match:\"other\";)",
    );
    let said = poll(
        &user,
        "echo",
        "--xml hello.xml other.xml -j 1 --ids_rules rules",
    )
    .expect(1)
    .text();
    for line in [
        "# IDS alert: greeting",
        "ok - poll passed",
        "not ok - poll blocked by the IDS rule \"odd\"",
    ] {
        assert!(said.lines().any(|its| its == line), "{said}");
    }
}

#[test]
fn what_is_no_poll_is_named() {
    let user = User::new();
    user.write(
        "final.xml",
        "<cfepov><cbid/><replay><negotiate><type2/></negotiate></replay></cfepov>",
    );
    user.write("empty/notes.txt", "");
    let ran = poll(&user, "echo", "--xml final.xml absent.xml --json").expect(2);
    assert_eq!(column(&ran, "passed"), json!([false, false]));
    ran.says("final.xml is a PoV that negotiates; give it to `reprise cgc throw`")
        .says("cannot read absent.xml");
    poll(&user, "echo", "--xml empty")
        .expect(2)
        .says("empty holds no *.xml file");
}
