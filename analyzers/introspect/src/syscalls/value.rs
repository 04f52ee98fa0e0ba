//! A decoded argument, as text and as JSON.

use std::borrow::Cow;
use std::fmt::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Null,
    Number(i128),
    /// Flags, an address, or anything else that shows as it is.
    Word(String),
    Bytes {
        bytes: Vec<u8>,
        cut: bool,
    },
    List {
        items: Vec<Value>,
        cut: bool,
    },
    Record(Vec<(&'static str, Value)>),
    /// What went in, and what came out.
    Changed(Box<[Value; 2]>),
    /// With what it stands for, which is the guest's text.
    Descriptor(i32, String),
}

impl Value {
    pub fn word(word: impl ToString) -> Self {
        Self::Word(word.to_string())
    }

    pub fn pointer(address: u64) -> Self {
        if address == 0 {
            Self::Null
        } else {
            Self::Word(format!("{address:#x}"))
        }
    }

    /// Whether a limit left out any part of it.
    pub fn is_cut(&self) -> bool {
        match self {
            Self::Bytes { cut, .. } => *cut,
            Self::List { items, cut } => *cut || items.iter().any(Self::is_cut),
            Self::Record(fields) => fields.iter().any(|(_, value)| value.is_cut()),
            Self::Changed(both) => both.iter().any(Self::is_cut),
            _ => false,
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            &Self::Number(number) => match i64::try_from(number) {
                Ok(number) => serializer.serialize_i64(number),
                Err(_) => serializer.serialize_u64(number as u64),
            },
            Self::Word(word) => serializer.serialize_str(word),
            Self::Bytes { bytes, .. } => serializer.serialize_str(&lossless(bytes)),
            Self::List { items, .. } => serializer.collect_seq(items),
            Self::Record(fields) => {
                serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
            }
            Self::Changed(both) => serializer.collect_map(["in", "out"].iter().zip(both.iter())),
            Self::Descriptor(number, file) => {
                let mut map = serializer.serialize_map(Some(2))?;
                map.serialize_entry("fd", number)?;
                map.serialize_entry("file", file)?;
                map.end()
            }
        }
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        serde_json::to_value(value).expect("each key is a string")
    }
}

/// UTF-8 stays as it is. Any other byte, and a backslash, becomes `\xNN`.
fn lossless(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains('\\')
    {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('\\', r"\x5c");
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.into()
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Number(number) => number.fmt(f),
            Self::Word(word) => f.write_str(word),
            Self::Bytes { bytes, cut } => {
                write!(f, "\"{}\"{}", Escaped(bytes), if *cut { "..." } else { "" })
            }
            Self::List { items, cut: false } => write!(f, "[{}]", Commas(items)),
            Self::List { items, cut: true } => write!(f, "[{}, ...]", Commas(items)),
            Self::Record(fields) => {
                f.write_char('{')?;
                for (index, (name, value)) in fields.iter().enumerate() {
                    write!(f, "{}{name}={value}", if index == 0 { "" } else { ", " })?;
                }
                f.write_char('}')
            }
            Self::Changed(both) => write!(f, "{} => {}", both[0], both[1]),
            Self::Descriptor(number, file) => write!(f, "{number}<{}>", Escaped(file.as_bytes())),
        }
    }
}

/// Shows values with commas between them.
pub struct Commas<'a>(pub &'a [Value]);

impl fmt::Display for Commas<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut values = self.0.iter().enumerate();
        values.try_for_each(|(index, value)| {
            write!(f, "{}{value}", if index == 0 { "" } else { ", " })
        })
    }
}

/// The inside of a string in C.
struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(index, &byte)| match byte {
                b'"' | b'\\' => write!(f, "\\{}", char::from(byte)),
                b' '..=b'~' => f.write_char(byte.into()),
                b'\t'..=b'\r' => write!(f, "\\{}", char::from(b"tnvfr"[usize::from(byte - b'\t')])),
                _ if matches!(self.0.get(index + 1), Some(b'0'..=b'7')) => {
                    write!(f, "\\{byte:03o}")
                }
                _ => write!(f, "\\{byte:o}"),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_harmless_as_text_and_whole_as_json() {
        let value = Value::Bytes {
            bytes: b"\x1b[2J\"\\\n\x001\x00\xff\xc3\xa9".into(),
            cut: true,
        };
        assert_eq!(value.to_string(), r#""\33[2J\"\\\n\0001\0\377\303\251"..."#);
        assert_eq!(Json::from(value), "\x1b[2J\"\\x5c\n\x001\x00\\xffé");
    }
}
