use super::*;

const CONVERSATION: &str = r#"
    <decl><var>name</var><value><data>al</data><data format="hex">69 63
        65</data></value></decl>
    <write echo="yes"><data>hi\t</data><var>name</var><data>\x00\\&lt;&#65;<![CDATA[&]]>\r\n</data></write>
    <read echo="ascii">
        <delim format="hex">0d0a</delim>
        <match><data>hello </data><var>name</var><pcre>, no\. \d+</pcre></match>
        <assign><var>number</var><pcre group="1">.*?(\d+)</pcre></assign>
        <timeout>1</timeout>
    </read>
    <delay>1500</delay>
    <read><length>3</length><match invert="true"><data>n</data><pcre>o</pcre></match></read>
    <write><var>number</var></write>"#;
const ANSWER: &[u8] = b"hello alice, no. 42!\r\nyes, and more";

#[test]
fn steps_are_told_as_cb_replay_tells_them_however_the_answer_is_cut() {
    for size in 1..=ANSWER.len() {
        let mut challenge = Canned::new(ANSWER.chunks(size));
        let transcript = poll(CONVERSATION).play(&mut challenge);
        let expected = [
            "ok 1 - set values: 'name'",
            "# sending: 686909616c696365005c3c41260d0a",
            "ok 2 - write: sent 15 bytes",
            r"# received 'hello alice, no. 42!\r\n'",
            "ok 3 - match: string",
            "ok 4 - match: string (expanded from 'name')",
            "ok 5 - match: pcre",
            "ok 6 - set number",
            "ok 7 - slept 1.500000",
            "ok 8 - read length",
            "ok 9 - match: not string",
            "ok 10 - match: not pcre",
            "ok 11 - write: sent 2 bytes",
        ];
        assert_eq!(transcript.tap(true), expected);
        assert_eq!(
            (
                transcript.tap(false).len(),
                transcript.passed(),
                transcript.failed()
            ),
            (11, 11, 0)
        );
        assert_eq!(challenge.sent, [&b"hi\talice\0\\<A&\r\n"[..], b"42"]);
        assert_eq!(challenge.slept, Duration::from_millis(1500));
    }
}

#[test]
fn the_first_failure_ends_a_poll_and_says_what_came() {
    let actions =
        "<read><delim>!</delim><match><data>yes</data></match></read><write><data>x</data></write>";
    let expected = [
        "not ok 1 - match: string",
        "# at line 2",
        "# expected: 'yes'",
        r"# result: 'no\x1b!'",
    ];
    assert_eq!(tap(actions, b"no\x1b!"), expected);
}

#[test]
fn a_late_difference_is_shown_where_it_is() {
    let same = "a".repeat(1000);
    let actions = format!("<read><length>1001</length><match><data>{same}b</data></match></read>");
    let lines = tap(&actions, format!("{same}c").as_bytes());
    assert_eq!(lines[3], "# from byte 950:");
    assert!(
        lines[4].ends_with("ab'") && lines[5].ends_with("ac'"),
        "{lines:?}"
    );
}

#[test]
fn every_inverted_part_must_fail_and_a_literal_still_moves_the_cursor() {
    let actions = r#"<read><length>3</length><match invert="true"><data>xx</data><data>c</data></match></read>"#;
    assert_eq!(tap(actions, b"abc")[2], "not ok 3 - match: not string");
    let beyond = actions.replace("xx", "xxxxx");
    assert_eq!(tap(&beyond, b"abc")[2], "ok 3 - match: not string");
}

#[test]
fn the_end_of_the_connection_and_the_deadline_are_told_apart() {
    for (then, text) in [
        (Stop::Closed, "recv failed"),
        (Stop::TimedOut, "pov timed out"),
    ] {
        for read in [
            "<read><length>4</length></read>",
            "<read><delim>d</delim></read>",
        ] {
            let lines = poll(read)
                .play(&mut Canned {
                    then,
                    ..Canned::new([&b"abc"[..]])
                })
                .tap(false);
            assert_eq!(lines[0], format!("not ok 1 - {text}"));
            assert!(lines.contains(&"# so far: 'abc'".into()), "{lines:?}");
        }
        let slept = poll("<delay>1</delay>").play(&mut Canned {
            then,
            ..Canned::new([])
        });
        assert_eq!(slept.failed(), usize::from(then == Stop::TimedOut));
    }
}

#[test]
fn slices_are_pythons() {
    let cases = [
        ("", "abcde"),
        (r#"begin="1" end="3""#, "bc"),
        (r#"begin="-2""#, "de"),
        (r#"end="-1""#, "abcd"),
        (r#"begin="-9" end="9""#, "abcde"),
        (r#"begin="3" end="1""#, ""),
    ];
    for (bounds, expected) in cases {
        assert_eq!(
            assigned(&format!("<slice {bounds}/>"), b"abcde").unwrap(),
            expected.as_bytes(),
            "{bounds}"
        );
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let seed = "0A".repeat(48);
    let file = format!(
        "\u{feff}<?xml version=\"1.0\"?>\n<!DOCTYPE pov SYSTEM \"absent.dtd\">\n\n<pov><cbid> é </cbid><!-- why -->\n\
         <seed>{seed}</seed><replay><write><data>a\nb</data></write></replay></pov>\n\n"
    );
    let poll = Poll::parse(file.replace('\n', "\r\n").as_bytes()).unwrap();
    let mut challenge = Canned::new([]);
    poll.play(&mut challenge);
    assert_eq!(
        (poll.cbid.as_str(), poll.seed, poll.claim),
        ("é", Some([10; 48]), None)
    );
    assert_eq!(challenge.sent, [b"a\nb"]);
}
