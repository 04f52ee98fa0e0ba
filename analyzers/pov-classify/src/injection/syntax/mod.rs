//! Whether input stayed data in a text that a program made, or became part of its syntax.
//!
//! Each judge takes the text, and for each of its bytes whether that came from the request. None
//! knows anything of the machine.

pub mod shell;
pub mod sql;
pub mod wire;

/// For tests: splits a text whose input is between `«` and `»` into the two arguments of a judge.
#[cfg(test)]
fn marked(text: &str) -> (Vec<u8>, Vec<bool>) {
    let parts = text.split(['«', '»']).enumerate();
    parts
        .flat_map(|(index, part)| part.bytes().map(move |byte| (byte, index % 2 == 1)))
        .unzip()
}
