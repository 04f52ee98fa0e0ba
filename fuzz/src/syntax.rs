//! The requests that a guest is sent, and the shell commands and SQL statements that it makes.

use reprise_pov_classify::syntax::sql::Dialect;
use reprise_pov_classify::syntax::{shell, sql, wire};
use reprise_pov_classify::{Decoded, request_shape};

use crate::Target;

pub const SYNTAX: Target = Target {
    name: "syntax",
    run: |text| {
        let none = vec![false; text.len()];
        let half = Vec::from_iter((0..text.len()).map(|at| 2 * at >= text.len()));
        assert_eq!(shell::judge(text, &none), None);
        let mut is_injection = shell::judge(text, &half).is_some();
        for dialect in [Dialect::Sqlite, Dialect::Postgres, Dialect::Mysql] {
            assert_eq!(sql::judge(text, &none, dialect), None);
            is_injection |= sql::judge(text, &half, dialect).is_some();
        }
        let (_, spans) = wire::statements(text).unzip();
        for span in spans.into_iter().flatten() {
            assert!(text.get(span).is_some());
        }
        for decoded in Decoded::all(text) {
            assert_eq!(decoded.made_from(&(0..text.len())), 0..decoded.bytes.len());
        }
        assert!(!request_shape(text).contains('\n'));
        let has_words = reprise_anomaly::intrusion::count_words(text) > 0;
        is_injection || has_words
    },
    seeds: || {
        let seeds: [&[u8]; 7] = [
            b"POST /a/1?b=%2527+ HTTP/1.1\r\nC: '\r\n\r\n{\"d\": \"\\u0027\\n\"}",
            b"A=1 cat <<-E 2>&1 $'\\n' \"$(a '`') `b`\" # c\n$x\nE\n(d *) | e",
            b"SELECT [a], `b`, E'\\'', $q$c$q$, 0x1f /*! d */ FROM e WHERE f = 'g''' -- h",
            b"P\0\0\0\x11s\0SELECT 1\0\0\0Q\0\0\0\x0dSELECT a\0",
            b"\x0b\0\0\0\x03\0\x01SELECT a",
            b"*3\r\n$6\r\nCONFIG\r\n$3\r\nGET\r\n$1\r\na\r\n-ERR b\r\n",
            b"\0\0\0\x08\0\x03\0\0Q\0\0\0\x1fSELECT a('b') /**/ FROM $1\0E\0\0\0\x0bC42501\0",
        ];
        seeds.map(Vec::from).into()
    },
};
