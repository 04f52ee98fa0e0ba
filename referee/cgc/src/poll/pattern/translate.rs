//! From Python 2's syntax to the regex crate's.
//!
//! The two differ in what is special: Python has no `[[:alpha:]]` or `&&`, and takes a stray brace
//! or an unknown escape for itself. So every literal comes out as `\xHH`.

use crate::poll::literal::hex_byte;

const MAX_DOLLARS: usize = 16;

/// A pattern in the regex crate's syntax. `group` and `newlines` are as in `Pattern`.
#[derive(Default)]
pub struct Translated {
    pub text: String,
    pub ignores_case: bool,
    pub group: Option<usize>,
    pub newlines: Vec<usize>,
}

/// Translates a pattern. Of its own groups, only the one numbered `wanted` still captures.
pub fn translate(pattern: &str, wanted: usize) -> Result<Translated, String> {
    let byte = |letter| {
        u8::try_from(letter).map_err(|_| format!("has {letter:?}; write each byte as \\xHH"))
    };
    let bytes = pattern.chars().map(byte).collect::<Result<Vec<_>, _>>()?;
    let mut translator = Translator {
        rest: &bytes,
        wanted,
        ..Translator::default()
    };
    translator.out.group = (wanted == 0).then_some(0);
    while let Some(byte) = translator.next() {
        let text = translator.item(byte)?;
        translator.out.text += &text;
    }
    Ok(translator.out)
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a [u8],
    out: Translated,
    wanted: usize,
    /// How many groups have opened in the pattern.
    groups: usize,
    /// How many capturing groups have opened in the translation.
    captures: usize,
    multiline: bool,
    verbose: bool,
}

fn literal(byte: u8) -> String {
    format!("\\x{byte:02x}")
}

fn unsupported(what: &str) -> String {
    format!("uses {what}, which cannot be matched in linear time and is not supported")
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// Takes all before `end`, and `end` too.
    fn through(&mut self, end: u8) -> Option<&'a [u8]> {
        let taken = &self.rest[..memchr::memchr(end, self.rest)?];
        self.rest = &self.rest[taken.len() + 1..];
        Some(taken)
    }

    /// Translates the construct that begins with `byte`.
    fn item(&mut self, byte: u8) -> Result<String, String> {
        Ok(match byte {
            b'\\' => self.escape(false)?,
            b'[' => self.class()?,
            b'(' => self.group()?,
            b'{' => self.repetition().unwrap_or(literal(byte)),
            b'^' if self.multiline => "(?m:^)".into(),
            b'$' if self.multiline => "(?m:$)".into(),
            b'$' => self.dollar()?,
            b'.' | b'^' | b'*' | b'+' | b'?' | b'|' | b')' => char::from(byte).into(),
            b' ' | b'\t'..=b'\r' if self.verbose => String::new(),
            b'#' if self.verbose => {
                if self.through(b'\n').is_none() {
                    self.rest = &[];
                }
                String::new()
            }
            _ => literal(byte),
        })
    }

    /// `$` also matches before a last newline. With no look-ahead to be had, the newline is taken
    /// into a group, and left out of the match afterwards. So, unlike in Python, what follows `$`
    /// cannot match it.
    fn dollar(&mut self) -> Result<String, String> {
        if self.out.newlines.len() == MAX_DOLLARS {
            return Err(format!("has `$` over {MAX_DOLLARS} times"));
        }
        self.captures += 1;
        self.out.newlines.push(self.captures);
        Ok(r"(?:\z|(\n)\z)".into())
    }

    fn escape(&mut self, in_class: bool) -> Result<String, String> {
        let octal = self
            .rest
            .iter()
            .take(3)
            .take_while(|digit| matches!(digit, b'0'..=b'7'))
            .count();
        if octal == 3 || self.rest.starts_with(b"0") || (in_class && octal > 0) {
            let digits = self.rest.split_off(..octal).unwrap_or_default();
            return Ok(literal(
                digits
                    .iter()
                    .fold(0, |value, digit| value << 3 | (digit - b'0')),
            ));
        }
        Ok(match self.next().ok_or("ends in a backslash")? {
            b'b' if in_class => literal(8),
            b'Z' if !in_class => r"\z".into(),
            letter @ (b'A' | b'b' | b'B') if !in_class => format!("\\{}", char::from(letter)),
            letter if b"dDsSwWafnrtv".contains(&letter) => format!("\\{}", char::from(letter)),
            b'1'..=b'9' if !in_class => return Err(unsupported("a back-reference")),
            b'x' => {
                let byte = self.rest.split_off(..2).and_then(hex_byte);
                literal(byte.ok_or("has \\x without two hex digits")?)
            }
            other => literal(other),
        })
    }

    fn class(&mut self) -> Result<String, String> {
        let mut class = String::from(if self.eat(b"^") { "[^" } else { "[" });
        loop {
            class += &self.member()?;
            if !self.rest.starts_with(b"-]") && self.eat(b"-") {
                class = class + "-" + &self.member()?;
            }
            if self.eat(b"]") {
                return Ok(class + "]");
            }
        }
    }

    fn member(&mut self) -> Result<String, String> {
        match self.next().ok_or("has a [ that is never closed")? {
            b'\\' => self.escape(true),
            byte => Ok(literal(byte)),
        }
    }

    fn repetition(&mut self) -> Option<String> {
        let length = self
            .rest
            .iter()
            .take_while(|byte| matches!(byte, b'0'..=b'9' | b','))
            .count();
        let bounds = str::from_utf8(&self.rest[..length]).ok()?;
        if bounds.is_empty() || bounds.matches(',').count() > 1 {
            return None;
        }
        self.rest = self.rest[length..].strip_prefix(b"}")?;
        Some(format!("{{0{bounds}}}"))
    }

    fn group(&mut self) -> Result<String, String> {
        const UNCLOSED: &str = "has a ( that is never closed";
        match self.rest {
            [b'?', b'=' | b'!' | b'<', ..] => return Err(unsupported("look-ahead or look-behind")),
            [b'?', b'P', b'=', ..] | [b'?', b'(', ..] => {
                return Err(unsupported("a back-reference"));
            }
            _ => {}
        }
        if self.eat(b"?:") {
            return Ok("(?:".into());
        } else if self.eat(b"?#") {
            self.through(b')').ok_or(UNCLOSED)?;
            return Ok(String::new());
        } else if self.eat(b"?P<") {
            self.through(b'>')
                .ok_or("has a group's name that is never closed")?;
        } else if self.eat(b"?") {
            let flags = self.through(b')').ok_or(UNCLOSED)?;
            return self.flags(flags).map(|()| String::new());
        }
        self.groups += 1;
        if self.groups != self.wanted {
            return Ok("(?:".into());
        }
        self.captures += 1;
        self.out.group = Some(self.captures);
        Ok("(".into())
    }

    fn flags(&mut self, flags: &[u8]) -> Result<(), String> {
        for flag in flags {
            match flag {
                b'm' | b'x' if !self.out.text.is_empty() => {
                    return Err("must have its flags first".into());
                }
                b'm' => self.multiline = true,
                b'x' => self.verbose = true,
                b'i' => self.out.ignores_case = true,
                b's' | b'L' => {}
                _ => {
                    return Err(format!(
                        "has (?{}); the flags are i, L, m, s and x",
                        flags.escape_ascii()
                    ));
                }
            }
        }
        Ok(())
    }
}
