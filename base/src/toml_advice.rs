//! Plain advice for a common mistake in TOML files.

use std::ops::Range;

/// Explains a parser's error if it comes from writing `[name]` for the array of tables `[[name]]`.
/// `message` and `span` are the error's, and `text` is the file's.
pub fn single_bracket_advice(
    text: &str,
    message: &str,
    span: Option<Range<usize>>,
) -> Option<String> {
    let span = span.filter(|_| message.contains("map, expected a sequence"))?;
    let line = text.get(..span.start)?.matches('\n').count() + 1;
    let (name, _) = text.get(span.start..)?.strip_prefix('[')?.split_once(']')?;
    let name = name.trim();
    let is_plain_name = name.chars().all(|it| it.is_ascii_alphabetic());
    is_plain_name.then(|| {
        format!(
            "line {line}: write `[[{name}]]`, with double brackets, because there can be several"
        )
    })
}
