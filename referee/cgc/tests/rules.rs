use reprise_cgc::ids::Side::{Client, Server};
use reprise_cgc::ids::{Filter, MAX_CHUNK, Rules, Side, Verdict};

/// For each chunk: what is forwarded, then `!NAME` for each alert; or `blocked by NAME`.
fn inspect(rules: &str, chunks: &[(Side, &str)]) -> Vec<String> {
    let mut filter = Filter::new(Rules::parse(rules.as_bytes()).unwrap());
    let one = |&(side, chunk): &(Side, &str)| {
        let mut chunk = chunk.as_bytes().to_vec();
        match filter.inspect(side, &mut chunk) {
            Verdict::Block { rule } => format!("blocked by {rule}"),
            Verdict::Forward { alerts } => [vec![String::from_utf8(chunk).unwrap()], alerts]
                .concat()
                .join("!"),
        }
    };
    chunks.iter().map(one).collect()
}

/// What one alert with `options` makes of the client's chunks.
fn alert(options: &str, chunks: &[&str]) -> Vec<String> {
    let chunks: Vec<_> = chunks.iter().map(|&chunk| (Client, chunk)).collect();
    inspect(&format!(r#"alert (name:"r"; {options})"#), &chunks)
}

#[test]
fn options_move_a_cursor() {
    assert_eq!(
        alert(r#"match:"a\x2e"; match:"b";"#, &["b a.", "b", "a.ba.b"]),
        ["b a.", "b!r", "a.ba.b!r!r"]
    );
    assert_eq!(
        alert(r#"match:"ab", 3;"#, &["xab", "xxab"]),
        ["xab!r", "xxab"]
    );
    assert_eq!(
        alert("skip:3;", &["ab", "c", "defghi"]),
        ["ab", "c!r", "defghi!r!r"]
    );
    assert_eq!(
        alert(r#"regex:"a\d+";"#, &["a12a3", "xa1"]),
        ["a12a3!r!r", "xa1"]
    );
    assert_eq!(alert(r#"skip:1; regex:"^.\xa9";"#, &["xé"]), ["xé!r"]);
    assert_eq!(alert(r#"regex:".*b";"#, &["a\nb"]), ["a\nb"]);
}

#[test]
fn a_replacement_reaches_only_the_current_chunk_and_needs_the_whole_rule() {
    assert_eq!(
        alert(r#"match:"abc"; replace:"XYZ";"#, &["-abc-a", "bc"]),
        ["-XYZ-a!r", "YZ!r"]
    );
    assert_eq!(
        alert(r#"match:"a"; replace:"X"; match:"b";"#, &["a", "b", "ab"]),
        ["a", "b!r", "Xb!r"]
    );
}

#[test]
fn flags_are_shared_by_the_sides_and_set_only_by_rules_that_succeed() {
    let rules = r#"
        alert (name:"in"; side:server; state:set,open; state:is,open; match:"welcome";)
        alert (name:"out"; state:is,open; match:"bye"; state:unset,open;)
        block (name:"early"; side:client; state:not,open; match:"get";)"#;
    assert_eq!(
        inspect(rules, &[(Server, "get"), (Client, "get")]),
        ["get", "blocked by early"]
    );
    let chunks = [
        (Server, "welcome"),
        (Client, "get"),
        (Client, "bye"),
        (Client, "get"),
    ];
    assert_eq!(
        inspect(rules, &chunks),
        ["welcome!in", "get", "bye!out", "blocked by early"]
    );
}

#[test]
fn matching_stops_after_an_admit_or_when_nothing_is_consumed() {
    let rules = "admit (name:\"quiet\"; match:\"a\";)\nblock (name:\"b\"; match:\"b\";)";
    assert_eq!(
        inspect(rules, &[(Client, "bab"), (Client, "c")]),
        ["bab", "blocked by b"]
    );
    assert_eq!(alert("side:client;", &["ab"]), ["ab!r"]);
}

#[test]
fn flush_empties_both_the_named_side_and_the_current_one() {
    let rules =
        "alert (name:\"f\"; match:\"f\"; flush:server;)\nalert (name:\"ab\"; match:\"ab\";)";
    let chunks = [(Server, "a"), (Client, "fa"), (Server, "b"), (Client, "b")];
    assert_eq!(inspect(rules, &chunks), ["a", "fa!f", "b", "b"]);
}

#[test]
fn the_oldest_bytes_leave_a_full_buffer() {
    let filler = "-".repeat(MAX_CHUNK);
    for (room, expected) in [(2, "b!r"), (1, "b")] {
        let chunks = [&["a"][..], &[filler.as_str(); 24], &[&filler[room..], "b"]].concat();
        assert_eq!(
            alert(r#"match:"a"; match:"b";"#, &chunks).last().unwrap(),
            expected
        );
    }
}

#[test]
fn comments_spaces_and_line_ends_change_nothing() {
    let rules =
        "\u{feff}# é\r\n\r\n\talert(name : \"#1\" ;match: \"a\" , 1 ; flush : client ; ) # why\r\n";
    for rules in [rules, &rules.replace('\n', "")] {
        assert_eq!(inspect(rules, &[(Client, "a")]), ["a!#1"]);
    }
}

#[test]
fn a_bad_rule_gets_its_line_and_cause() {
    let rule = |options: &str| format!(r#"alert (name:"r"; {options})"#);
    let cases = [
        (
            "drop (".into(),
            "expected `alert` or `admit` or `block` at `drop (`",
        ),
        (
            r#"alert (name:"r"; skip:1;"#.into(),
            "expected `)`, but the line ends",
        ),
        (rule("skip:1;) ("), "expected the end of the line at `()`"),
        (rule(""), "expected `match` or `regex`"),
        (rule("skip:1"), "expected `;` at `)`"),
        (
            rule("skip:99999999999999999999;"),
            "expected a decimal number",
        ),
        (
            rule("side:both;"),
            "expected `client` or `server` at `both;)`",
        ),
        (rule("state:set,;"), "expected a name"),
        (
            rule("skip:1; flush:client; skip:1;"),
            "expected `)` at `skip",
        ),
        (rule(r#"match:"";"#), "a string is empty"),
        (rule(r#"match:"a;"#), "a string is never closed"),
        (
            rule(r#"match:"%n";"#),
            "'%' is not a letter, digit or space",
        ),
        (rule(r#"match:"\x4";"#), "the only escape is"),
        (
            rule(r#"match:"abc", 2;"#),
            "a match of 3 bytes cannot lie within a depth of 2",
        ),
        (
            rule(r#"match:"ab"; replace:"c";"#),
            "`replace` has 1 bytes, and its `match` has 2",
        ),
        (
            rule(r#"skip:1; replace:"c";"#),
            "`replace` must come straight after a `match`",
        ),
        (rule(r#"regex:"\"";"#), "a regex cannot hold a double quote"),
        (rule(r#"regex:"(a";"#), "the regex is not usable"),
        (
            rule(r#"regex:"(a{9999}){9999}";"#),
            "the regex compiles to over 1 MiB",
        ),
    ];
    for (rule, cause) in cases {
        let error = Rules::parse(format!("# first\n\n{rule}\n").as_bytes())
            .expect_err(cause)
            .to_string();
        assert!(error.starts_with(&format!("line 3: {cause}")), "{error}");
    }
}
