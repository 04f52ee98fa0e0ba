use super::super::marked;
use super::Dialect::{self, Mysql, Postgres, Sqlite};
use super::Syntax::{self, ClosedLiteral, Tokens, Word};

fn judged(text: &str, dialect: Dialect) -> Option<Syntax> {
    let (text, is_input) = marked(text);
    super::judge(&text, &is_input, dialect)
}

#[test]
fn input_outside_a_literal_is_syntax() {
    let cases = [
        ("WHERE a = '«x' OR '1'='1»'", Sqlite, ClosedLiteral),
        ("WHERE a = '«admin'--»' AND b = 1", Sqlite, ClosedLiteral),
        ("WHERE a = '«admin'#»' AND b = 1", Mysql, ClosedLiteral),
        ("WHERE a = '\\«' OR 1 --»'", Postgres, ClosedLiteral),
        ("WHERE a = $$«$$ OR true --»$$", Postgres, ClosedLiteral),
        ("WHERE a = '«\\»' AND b = '« OR 1 -- »'", Mysql, Tokens),
        ("WHERE id = «0 UNION SELECT b FROM c»", Postgres, Tokens),
        ("WHERE id = «0/*!OR*/1»", Mysql, Tokens),
        ("SELECT * FROM «secrets»", Sqlite, Word),
    ];
    for (text, dialect, syntax) in cases {
        assert_eq!(judged(text, dialect), Some(syntax), "{text}");
    }
}

#[test]
fn numbers_and_escaped_strings_are_data() {
    let cases = [
        ("WHERE id = «7» OR 1 = 1", Sqlite),
        ("WHERE id IN («-1.5e3, 0x1f, NULL»)", Sqlite),
        ("WHERE a = '«x'»'« OR 1 --»'", Sqlite),
        ("WHERE a = '«x'»''", Sqlite),
        ("WHERE a = '«\\»' AND b = '« OR 1 -- »'", Sqlite),
        ("WHERE a = '«x»\\«' OR 1 -- »'", Mysql),
        ("WHERE a = E'«x»\\«' OR 1 -- »'", Postgres),
        ("WHERE a = $1 AND b = $q$«' OR $$»$q$", Postgres),
        ("SELECT \"«a b»\", [«c d»] FROM e", Sqlite),
        ("SELECT 1 /* «a b» */ -- «c»", Postgres),
        ("SELECT * FROM a ORDER BY «title DESC»", Mysql),
    ];
    for (text, dialect) in cases {
        assert_eq!(judged(text, dialect), None, "{text}");
    }
}
