use super::*;

fn assert_refused(file: impl AsRef<[u8]>, expected: &str) {
    let error = Poll::parse(file.as_ref()).expect_err(expected).to_string();
    assert!(error.starts_with(expected), "{error}");
}

#[test]
fn a_bad_action_gets_its_line_and_cause() {
    let cases = [
        (
            "<wirte/>",
            "<wirte> is out of place: <replay> holds any of <write>",
        ),
        (
            "<negotiate><type2/></negotiate>",
            "<negotiate> is out of place",
        ),
        (
            "<write/>",
            "<write> ends too soon: it holds <data> and <var>",
        ),
        ("<write><data/></write>", "<data> is empty"),
        (
            "<write>lost<data>a</data></write>",
            "<write> has the text \"lost\", but holds <data> and <var>",
        ),
        (
            "<write><data>a<b/></data></write>",
            "<b> is out of place: <data> holds only text",
        ),
        (
            r"<write><data>\0</data></write>",
            r"<data> has \0; the escapes are",
        ),
        (
            r"<write><data>\x4</data></write>",
            r"<data> has \x4; the escapes are",
        ),
        (
            "<write><data>é</data></write>",
            "<data> has 'é', which is not ASCII",
        ),
        (
            "<write><data format='hex'>0x41</data></write>",
            "<data> has 'x', which is not a hex digit",
        ),
        (
            "<write><data format='hex'>414</data></write>",
            "<data> has an odd number of hex digits",
        ),
        (
            "<write><data format='b64'>QQ</data></write>",
            "<data> has format=\"b64\"; the choices are asciic, hex",
        ),
        (
            "<write><var>v</var></write>",
            "<var> names \"v\", which no earlier <decl> or <assign> sets",
        ),
        (
            "<write><data>a</write>",
            "ill-formed XML: expected `</data>`",
        ),
        (
            "<read><length>-1</length></read>",
            "<length> has \"-1\", which is not a decimal number",
        ),
        (
            "<read><length>1</length><delim>a</delim></read>",
            "<delim> is out of place: <read> holds",
        ),
        (
            "<delay>-5</delay>",
            "<delay> is not a number of milliseconds",
        ),
    ];
    for (action, cause) in cases {
        assert_refused(
            document("pov", &format!("<!--\n-->\n{action}")),
            &format!("line 4: {cause}"),
        );
    }
}

#[test]
fn so_does_a_bad_pattern() {
    let cases = [
        ("(a", "is not a usable pattern: unclosed group"),
        ("[a", "has a [ that is never closed"),
        (r"(a)\1", "uses a back-reference"),
        ("a(?!b)", "uses look-ahead or look-behind"),
        ("(a{1000}){1000}", "compiles to over 4 MiB"),
    ];
    for (pattern, cause) in cases {
        let read = format!("<read><length>1</length><match><pcre>{pattern}</pcre></match></read>");
        assert_refused(document("pov", &read), &format!("line 2: <pcre> {cause}"));
    }
}

#[test]
fn and_a_bad_document() {
    assert_refused("", "line 1: there is no <pov> element");
    assert_refused(b"<pov>\n\xff", "line 2: this is not UTF-8 text");
    assert_refused("<html/>", "line 1: <html> is not the root of a poll");
    assert_refused("<pov>\n<replay>", "line 2: <replay> is never closed");
    assert_refused("<pov/>\n<pov/>", "line 2: <pov> is a second root");
    assert_refused(
        "<pov><cbid/>\n<seed>00</seed></pov>",
        "line 2: <seed> has 2 hex digits, and needs 96",
    );
    assert_refused(
        document("cfepov", ""),
        "line 1: <replay> ends too soon: it holds <negotiate>",
    );
    assert_refused(
        "<a>".repeat(100_000),
        "line 1: elements are nested over 16 deep",
    );
}

#[test]
fn no_entity_is_loaded_or_expanded() {
    for definition in ["SYSTEM 'Cargo.toml'", "'&more;&more;'"] {
        let poll = document("pov", "<write><data>&more;</data></write>");
        let file = format!("<!DOCTYPE pov [<!ENTITY more {definition}>]>{poll}");
        assert_refused(file, "line 2: &more; is not one of XML's own entities");
    }
}

#[test]
fn a_poll_cannot_take_all_memory_or_time() {
    let grow = |value: &str| format!("<decl><var>v</var><value>{value}</value></decl>");
    let growing = grow("<data>a</data>") + &grow(&"<var>v</var>".repeat(1000)).repeat(5);
    assert_eq!(
        tap(&growing, b"")[3],
        "not ok 4 - the poll sends and stores over 256 MiB"
    );

    let slow = "<read><length>1000000</length><match><pcre>(.*a){1000}</pcre></match></read>";
    assert!(
        tap(slow, &vec![b'a'; 1_000_000])[1]
            .starts_with("not ok 2 - the poll's patterns could take over")
    );
}

#[test]
fn a_damaged_file_is_refused_or_played() {
    let file = document(
        "pov",
        r#"<read><delim>\n</delim><match invert="true"><pcre>(?x)[^\d-]{1,2}(?P&lt;n>\x41|\012)$</pcre></match>
        <assign><var>v</var><slice begin="-1"/></assign></read><write><var>v</var><data>\x41&amp;</data></write>"#,
    );
    let mut random = fastrand::Rng::with_seed(6);
    let mut played = 0;
    for _ in 0..5000 {
        let mut damaged = file.clone().into_bytes();
        damaged[random.usize(..file.len())] = file.as_bytes()[random.usize(..file.len())];
        match Poll::parse(&damaged) {
            Ok(poll) => {
                played += poll
                    .play(&mut Canned::new([&b"line\n"[..]]))
                    .passed()
                    .min(1)
            }
            Err(error) => assert!((1..=5).contains(&error.line), "{error}"),
        }
    }
    assert!(played > 100, "{played}");
}
