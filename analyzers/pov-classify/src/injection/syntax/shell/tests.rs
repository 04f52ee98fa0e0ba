use super::super::marked;
use super::{Syntax, judge};

fn judged(text: &str) -> Option<Syntax> {
    let (text, is_input) = marked(text);
    judge(&text, &is_input)
}

#[test]
fn input_that_leaves_its_word_is_syntax() {
    let cases = [
        ("echo «a; cat /flag»", Syntax::Operator),
        ("echo «a\ncat /flag»", Syntax::Operator),
        ("echo '«a'|cat /flag '»'", Syntax::Operator),
        ("wc «</flag»", Syntax::Operator),
        ("cat <<END\n«END\ncat /flag»\nEND", Syntax::Operator),
        ("echo \"«$(cat /flag)»\"", Syntax::Substitution),
        ("echo \"«`cat /flag`»\"", Syntax::Substitution),
        ("echo \"«$FLAG»\"", Syntax::Substitution),
        ("cat <<END\n«$(cat /flag)»\nEND", Syntax::Substitution),
        ("«cat» /flag", Syntax::CommandName),
        ("cd /; A=b /bin/'«cat»' flag", Syntax::CommandName),
        ("echo \"$(«env»)\"", Syntax::CommandName),
        ("cat «/flag» «#».txt", Syntax::Comment),
        ("cat /notes/«*»", Syntax::Wildcard),
        ("cat /notes/«a /flag»", Syntax::WordBreak),
        ("grep '«x' '/flag»' /notes", Syntax::WordBreak),
    ];
    for (text, syntax) in cases {
        assert_eq!(judged(text), Some(syntax), "{text}");
    }
}

#[test]
fn input_that_is_quoted_or_plain_is_data() {
    let cases = [
        "cat /notes/«../flag»",
        "cat /notes/«../flag\n»",
        "cat «/flag» | base64; echo $HOME",
        "cat <«/flag» 2>&1 «a»",
        "echo '«a; $(cat /flag)»'",
        "echo \"«a; cat /flag $»\"",
        "echo '«a'»\\'«'; cat /flag»'",
        "echo '«a'»\"'\"«'; cat /flag»'",
        "echo «a»\\«;»\\« cat»",
        "echo $'«a»\\«'; cat»'",
        "echo \"$(cat '«a\"; b»')\"",
        "NAME=«cat» env",
        "/srv/«ann»/run",
        "true # «a; b»",
        "cat <<END\n«a; b\nc»\nEND",
        "cat <<'END'\n«$(a)»\nEND\necho «b»",
    ];
    for text in cases {
        assert_eq!(judged(text), None, "{text}");
    }
}
