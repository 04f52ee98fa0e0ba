//! The expected results are those of Python 2.7's `re.compile(pattern, re.DOTALL).match`.

use super::*;

fn group(number: usize, pattern: &str, answer: &[u8]) -> Option<Vec<u8>> {
    assigned(
        &format!("<pcre group='{number}'><![CDATA[{pattern}]]></pcre>"),
        answer,
    )
}

#[test]
fn patterns_are_pythons() {
    type Bytes = &'static [u8];
    let cases: &[(&str, Bytes, Option<Bytes>)] = &[
        ("b", b"ab", None),
        (".*?B", b"\xff\nB B", Some(b"\xff\nB")),
        (
            r"\x80+[\x00-\x02\377]*",
            b"\x80\x80\x01\xff\x03",
            Some(b"\x80\x80\x01\xff"),
        ),
        ("é", b"\xe9", Some(b"\xe9")),
        (r"\0\012\101", b"\0\nA", Some(b"\0\nA")),
        (r"\w+\b\s\d\Z", b"a_1\x0b2", Some(b"a_1\x0b2")),
        (r"\z\<\p\/\ ", b"z<p/ ", Some(b"z<p/ ")),
        ("[[:alnum:]]", b"a]", Some(b"a]")),
        ("[[:alnum:]]", b"b]", None),
        (r"[]a&&b~~\b-]+", b"]a&~\x08-c", Some(b"]a&~\x08-")),
        ("[^]]+", b"a\n]", Some(b"a\n")),
        ("a{,2}", b"aaa", Some(b"aa")),
        ("a{2}b{1,}", b"aabbb", Some(b"aabbb")),
        ("a{}{x{1,2,3}}", b"a{}{x{1,2,3}}", Some(b"a{}{x{1,2,3}}")),
        ("a$", b"a\n", Some(b"a")),
        ("a$", b"a\nb", None),
        (".*$", b"a\n", Some(b"a\n")),
        (r"a\Z", b"a\n", None),
        ("(?m)a$.^b", b"a\nb", Some(b"a\nb")),
        ("ab(?i)", b"AB", Some(b"AB")),
        ("(?x) a [ ] b # why\n c(?#why)", b"a bc", Some(b"a bc")),
    ];
    for &(pattern, answer, expected) in cases {
        assert_eq!(group(0, pattern, answer).as_deref(), expected, "{pattern}");
    }
}

#[test]
fn groups_count_as_they_open() {
    let nth = |number| group(number, r"(?:x$|(a)(?P<name>b(c)?))(\d+$)", b"ab12\n");
    let some = |text: &str| Some(text.into());
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(nth),
        [some("ab12"), some("a"), some("b"), None, some("12"), None]
    );
}

#[test]
fn what_would_backtrack_for_ever_just_fails() {
    assert_eq!(group(0, "(a*)*b", &[b'a'; 10_000]), None);
}
