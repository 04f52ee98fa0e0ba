//! A file that was opened by a name which the request chose.

use std::ops::Range;

use super::decoded::Decoded;
use super::text::Text;
use crate::site::Site;

pub struct Opening {
    /// Its task is the first thread of the process.
    pub call: Site,
    pub name: Text,
    pub address: u64,
    pub escape: Option<Escape>,
    /// Whether the request has the name inside something like a call. The client may then have
    /// supplied the code that opens it, and not just the name.
    pub is_in_code: bool,
}

/// How a name left the folder that the program had in mind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    Parent,
    Absolute,
}

impl Opening {
    /// There is none if the request chose only a folder on the way. A script often opens a fixed
    /// file beside itself, by a name that begins as its URL does.
    pub fn new(call: Site, name: Text, address: u64, request: &[Decoded]) -> Option<Self> {
        let escape = escape(&name, request);
        // One letter may match by chance, where a label lingers.
        let chosen = name.sources[name.name_start()..].iter().flatten().count();
        let chose_file = chosen > 1 || name.is_named_by_input();
        let first = name.sources.iter().flatten().next()?;
        let is_in_code = request.iter().any(|it| opens_code(before(it, first)));
        (chose_file || escape == Some(Escape::Parent)).then_some(Self {
            call,
            name,
            address,
            escape,
            is_in_code,
        })
    }
}

fn escape(name: &Text, request: &[Decoded]) -> Option<Escape> {
    let mut is_chosen_parent = false;
    let mut start = 0;
    for part in name.bytes.split(|&byte| byte == b'/') {
        is_chosen_parent |= part == b".." && name.sources[start].is_some();
        start += part.len() + 1;
    }
    // Many runtimes resolve `..` themselves, so that it shows only in the request.
    let (index, first) = (0..)
        .zip(&name.sources)
        .find_map(|(index, source)| Some((index, source.as_ref()?)))?;
    let follows = |text: &[u8]| request.iter().any(|it| before(it, first).ends_with(text));
    // A runtime may also take the folders that come after it from a cache, without their labels.
    let follows_parent = |slash: usize| {
        let folders = &name.bytes[slash..index];
        name.bytes[slash] == b'/' && follows(&[b"..", folders].concat())
    };
    if is_chosen_parent || follows(b"../") || (0..=index).any(follows_parent) {
        return Some(Escape::Parent);
    }
    let chose_root = index == 0 || index == 1 && follows(b"/");
    (name.bytes[0] == b'/' && chose_root).then_some(Escape::Absolute)
}

fn before<'a>(request: &'a Decoded, offsets: &Range<usize>) -> &'a [u8] {
    &request.bytes[..request.made_from(offsets).start]
}

/// Whether the last line of a text leaves a call, a template or a Tcl command open.
fn opens_code(text: &[u8]) -> bool {
    let line = text.rsplit(|&byte| byte == b'\n').next().unwrap_or(text);
    let mut open = Vec::new();
    for (at, byte) in line.iter().enumerate() {
        let previous = at.checked_sub(1).map(|before| line[before]);
        match byte {
            b'(' => open.push(true),
            // JSON has these brackets too, but not beside these bytes.
            b'[' => open.push(line.get(at + 1).is_some_and(u8::is_ascii_alphabetic)),
            b'{' => open.push(matches!(previous, Some(b'{' | b'$' | b'#'))),
            b')' | b']' | b'}' => _ = open.pop(),
            _ => {}
        }
    }
    open.contains(&true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a name that ends as the request does, in `shared` bytes that are the request's.
    fn escape_of(name: &str, request: &str, shared: usize) -> Option<Escape> {
        let offsets = (request.len() - shared..request.len()).map(|at| Some(at..at + 1));
        let own = vec![None; name.len() - shared];
        let name = Text {
            bytes: name.into(),
            sources: own.into_iter().chain(offsets).collect(),
        };
        escape(&name, &Decoded::all(request.as_bytes()))
    }

    #[test]
    fn a_name_inside_code_is_told_from_one_inside_data() {
        for code in [
            "n={{open(\"",
            "CALC [hex [slurp ",
            "n=${file:",
            "n={{ include '",
        ] {
            assert!(opens_code(code.as_bytes()), "{code}");
        }
        for data in [
            "n=",
            "{\"n\": [{\"m\": \"",
            "file[name]=",
            "Agent: (X11\n\nn=",
            "f(x)&n=",
        ] {
            assert!(!opens_code(data.as_bytes()), "{data}");
        }
    }

    #[test]
    fn only_the_requests_own_dots_and_root_leave_a_folder() {
        let cases = [
            ("/a/../flag", "n=../flag", 7, Some(Escape::Parent)),
            ("/flag", "n=..%2Fflag", 4, Some(Escape::Parent)),
            ("/flag", "n=../flag", 5, Some(Escape::Parent)),
            ("/a/b/flag", "n=../b/flag", 4, Some(Escape::Parent)),
            ("/a/b/flag", "n=../c/flag", 4, None),
            ("/flag", "n=/flag", 5, Some(Escape::Absolute)),
            ("/flag", "n=%2Fflag", 4, Some(Escape::Absolute)),
            ("/flag", "n=flag", 4, None),
            ("/a/../flag", "GET /flag", 5, None),
        ];
        for (name, request, shared, escape) in cases {
            assert_eq!(escape_of(name, request, shared), escape, "{request}");
        }
    }
}
