//! Naming the way that a leak took, so that leaks which took the same way have the same name.
//!
//! A route is the port, the shape of the request, and the programs that passed the flag on. The
//! shape leaves out what a checker varies, such as IDs and values. It keeps the punctuation, since
//! that is what makes a value into an attack.

use std::collections::BTreeSet;

use super::journey::Hop;
use super::percent;

/// How much of a request's first line goes into a route.
const LINE_SHOWN: usize = 200;
/// Those that an ordinary header has no use for.
const ODD_IN_HEADERS: &str = "'`$|<>\\";
/// Tools whose digits are part of their name, and not a version or a worker's number.
const NAMES_WITH_DIGITS: [&str; 15] = [
    "7z",
    "b2sum",
    "base32",
    "base64",
    "bunzip2",
    "bzip2",
    "lz4",
    "m4",
    "md5sum",
    "sha1sum",
    "sha224sum",
    "sha256sum",
    "sha384sum",
    "sha3sum",
    "sha512sum",
];

/// `request` is nothing if it cannot be read.
pub fn name(port: u16, request: Option<&[u8]>, hops: &[Hop]) -> String {
    let mut programs = Vec::from_iter(hops.iter().map(|hop| without_numbers(&hop.program)));
    programs.dedup();
    let request = request.map_or("(encrypted)".into(), shape);
    let parts = [
        format!(":{port}"),
        request,
        format!("via {}", programs.join(" > ")),
    ];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
}

/// Drops versions and workers' numbers, so that all processes of one server share a route.
fn without_numbers(name: &str) -> String {
    if NAMES_WITH_DIGITS.contains(&name) {
        return name.into();
    }
    name.replace(|it: char| it.is_ascii_digit(), "")
        .trim_end_matches(['.', '-', ':'])
        .into()
}

pub fn shape(request: &[u8]) -> String {
    let request = String::from_utf8_lossy(request);
    let (line, rest) = request.split_once('\n').unwrap_or((&request, ""));
    let (mut shape, marks) = match Vec::from_iter(line.trim_end().split(' '))[..] {
        [method, target, version] if version.starts_with("HTTP/") => {
            let (headers, body) = rest.split_once("\r\n\r\n").unwrap_or((rest, ""));
            let mut marks = punctuation(headers);
            marks.retain(|&mark| ODD_IN_HEADERS.contains(mark));
            marks.extend(punctuation(body));
            (format!("{method} {}", target_shape(target)), marks)
        }
        _ => {
            let word = line.split(|it: char| !it.is_ascii_alphabetic()).next();
            (word.unwrap_or_default().into(), punctuation(&request))
        }
    };
    shape.truncate(shape.floor_char_boundary(LINE_SHOWN));
    if !marks.is_empty() {
        shape += &format!(" [{}]", String::from_iter(marks));
    }
    shape
}

/// A part of the path that has a digit is an ID. So is any value in the query.
fn target_shape(target: &str) -> String {
    let value = |text: &str| format!("#{}", String::from_iter(punctuation(text)));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let part = |part: &str| match part.contains(|it: char| it.is_ascii_digit()) {
        true => value(part),
        false => part.into(),
    };
    let field = |field: &str| match field.split_once('=') {
        Some((name, text)) => format!("{}={}", part(name), value(text)),
        None => value(field),
    };
    let path = Vec::from_iter(path.split('/').map(part)).join("/");
    match query {
        "" => path,
        _ => format!(
            "{path}?{}",
            Vec::from_iter(query.split('&').map(field)).join("&")
        ),
    }
}

/// Each mark once, but for those that IDs have.
fn punctuation(text: &str) -> BTreeSet<char> {
    let decoded = percent::decode(text.as_bytes());
    let bytes = decoded.as_ref().map_or(text.as_bytes(), |it| &it.bytes);
    let is_mark = |byte: &&u8| byte.is_ascii_punctuation() && !b"-_".contains(byte);
    bytes
        .iter()
        .filter(is_mark)
        .map(|&byte| byte.into())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(target: &str, rest: &str) -> String {
        shape(format!("GET {target} HTTP/1.1\r\nHost: a:80\r\n{rest}").as_bytes())
    }

    #[test]
    fn a_checkers_requests_have_one_shape() {
        assert_eq!(get("/notes/17?key=abc", "\r\n"), "GET /notes/#?key=#");
        assert_eq!(
            get("/notes/a-9f?key=x_1", "Cookie: s=b64+/==\r\n\r\n"),
            "GET /notes/#?key=#"
        );
        assert_eq!(shape(b"show 12 secret\n"), shape(b"show 7 other\n"));
    }

    #[test]
    fn a_program_loses_its_version_or_number_but_not_part_of_its_name() {
        let names = ["php-fpm8.2", "worker-12", "base64", "sha256sum"];
        assert_eq!(
            names.map(without_numbers),
            ["php-fpm", "worker", "base64", "sha256sum"]
        );
    }

    #[test]
    fn each_attack_has_another() {
        let shapes = BTreeSet::from([
            get("/notes/17?key=abc", "\r\n"),
            get("/notes/17", "\r\n"),
            get("/notes/17?key=%27+OR+1", "\r\n"),
            get("/notes/..%2f17?key=abc", "\r\n"),
            get("/notes/17?key=abc", "Cookie: ' OR 1\r\n\r\n"),
            get("/notes/17?key=abc", "\r\n{\"a\": \"$(id)\"}"),
        ]);
        assert_eq!(shapes.len(), 6, "{shapes:#?}");
    }
}
