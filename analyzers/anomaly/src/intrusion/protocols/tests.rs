use super::*;

/// The words that a client's requests leave, but for its punctuation.
fn words(requests: &[&[u8]]) -> String {
    let mut dialogue = Dialogue::default();
    let mut traits = Traits::default();
    for request in requests {
        dialogue.read_request(request, false, &mut traits);
    }
    traits.words.remove(&Trait::Symbol);
    Vec::from_iter(traits.words.into_values().flat_map(|it| it.into_keys())).join(", ")
}

fn message(kind: u8, body: &str) -> Vec<u8> {
    let length = body.len() as u32 + 5;
    [&[kind][..], &length.to_be_bytes(), body.as_bytes(), b"\0"].concat()
}

#[test]
fn http_leaves_methods_and_the_names_of_headers() {
    let head = b"POST /alice?password=secret HTTP/1.1\r\nAuthorization: Basic SECRET\r\n\r\n";
    let body = b"SECRET\r\nsecret: phrase\r\n";
    assert_eq!(
        words(&[&[&head[..], body].concat()]),
        "Authorization:, POST"
    );
    assert_eq!(words(&[head, body]), "Authorization:, POST");
}

#[test]
fn redis_leaves_commands_and_subcommands() {
    let auth = b"*3\r\n$4\r\nAUTH\r\n$5\r\nalice\r\n$6\r\nSECRET\r\n";
    let config = b"*4\r\n$6\r\nCONFIG\r\n$3\r\nSET\r\n$11\r\nrequirepass\r\n$6\r\nSECRET\r\n";
    assert_eq!(
        words(&[&[&auth[..], config].concat()]),
        "AUTH, CONFIG, CONFIG SET"
    );
    assert_eq!(words(&[b"AUTH secret\r\nGET key\r\n"]), "AUTH, GET");
}

#[test]
fn sql_leaves_verbs_tables_and_functions() {
    let startup = b"\0\0\0\x14\0\x03\0\0user\0alice\0\0";
    let queries = [
        "ALTER USER alice PASSWORD 'a; secret'; REVOKE ALL ON t FROM alice",
        "SELECT md5('it''s from secret(') FROM notes /* from secret */ WHERE id = $1",
        "SELECT $$; secret$$",
        r"SELECT E'\'; secret'",
    ];
    let queries = queries.map(|sql| message(b'Q', sql)).concat();
    assert_eq!(
        words(&[startup, &message(b'p', "secret"), &queries]),
        "ALTER, REVOKE, SELECT, md5, notes"
    );
}

#[test]
fn lines_leave_verbs_and_the_shapes_of_answers() {
    assert_eq!(
        words(&[b"alice\n", b"s3cret!\n", b"get key\n"]),
        "get, a, a."
    );
    assert_eq!(
        words(&[b"USER alice\r\n", b"PASS secret\r\n"]),
        "PASS, USER, PASS after USER alice, USER after USER alice"
    );
}
