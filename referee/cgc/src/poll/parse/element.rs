//! Reading an element's text, attributes and children as the DTD has them.

use std::str::FromStr;

use crate::poll::xml::Element;
use crate::poll::{Error, literal};

/// An element's children, to be taken in order.
pub struct Children<'a> {
    parent: &'a Element,
    rest: &'a [Element],
    /// What the children should be, in words, for errors.
    grammar: &'static str,
}

impl<'a> Children<'a> {
    /// Takes the next child, if it has one of these names.
    pub fn optional(&mut self, names: &[&str]) -> Option<&'a Element> {
        self.rest
            .first()
            .filter(|next| names.contains(&next.name.as_str()))?;
        self.rest.split_off_first()
    }

    /// Takes the next child, which must have one of these names.
    pub fn one(&mut self, names: &[&str]) -> Result<&'a Element, Error> {
        self.optional(names).ok_or_else(|| self.error())
    }

    /// Takes all the remaining children. There must be at least one, and each must have one of
    /// these names.
    pub fn all(mut self, names: &[&str]) -> Result<&'a [Element], Error> {
        let all = self.rest;
        self.one(names)?;
        while self.optional(names).is_some() {}
        self.end().map(|()| all)
    }

    /// Fails if a child or any text is left.
    pub fn end(self) -> Result<(), Error> {
        match (self.rest, self.parent.text.trim()) {
            ([], "") => Ok(()),
            ([], text) => Err(self.parent.error(format!(
                "has the text \"{text:.40}\", but holds {}",
                self.grammar
            ))),
            _ => Err(self.error()),
        }
    }

    fn error(&self) -> Error {
        let Self {
            parent, grammar, ..
        } = self;
        match self.rest.first() {
            Some(next) => next.error(format!(
                "is out of place: <{}> holds {grammar}",
                parent.name
            )),
            None => parent.error(format!("ends too soon: it holds {grammar}")),
        }
    }
}

impl Element {
    /// Begins to read the children. `grammar` says in words what they should be.
    pub fn children_as(&self, grammar: &'static str) -> Children<'_> {
        Children {
            parent: self,
            rest: &self.children,
            grammar,
        }
    }

    /// The text, in which every space counts.
    pub fn content(&self) -> Result<&str, Error> {
        match self.children[..] {
            [] if self.text.is_empty() => Err(self.error("is empty")),
            [] => Ok(&self.text),
            _ => Err(self.children_as("only text").error()),
        }
    }

    /// The text, without the spaces around it.
    pub fn word(&self) -> Result<String, Error> {
        Ok(self.content()?.trim().to_owned())
    }

    /// The text, decoded as the `format` attribute says.
    pub fn bytes(&self) -> Result<Vec<u8>, Error> {
        let decode: fn(&str) -> _ = if self.choice("format", &[("asciic", false), ("hex", true)])? {
            literal::hex
        } else {
            literal::asciic
        };
        decode(self.content()?).map_err(|cause| self.error(cause))
    }

    pub fn number<T: FromStr>(&self) -> Result<T, Error> {
        self.decimal(self.content()?)
    }

    pub fn number_in<T: FromStr>(&self, attribute: &str) -> Result<Option<T>, Error> {
        self.attribute(attribute)
            .map(|text| self.decimal(text))
            .transpose()
    }

    fn decimal<T: FromStr>(&self, text: &str) -> Result<T, Error> {
        text.trim().parse().map_err(|_| {
            self.error(format!(
                "has {text:?}, which is not a decimal number in the allowed range"
            ))
        })
    }

    pub fn decimal_or_hex(&self) -> Result<u32, Error> {
        let text = self.word()?.to_ascii_lowercase();
        let number = text
            .strip_prefix("0x")
            .map_or(text.parse(), |digits| u32::from_str_radix(digits, 16));
        number.map_err(|_| {
            self.error(format!(
                "has {text:?}, which is not a 32-bit number in decimal or 0x hex"
            ))
        })
    }

    /// The value for an attribute's text, from `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, attribute: &str, choices: &[(&str, T)]) -> Result<T, Error> {
        let given = self.attribute(attribute).unwrap_or(choices[0].0);
        let chosen = choices.iter().find(|(name, _)| *name == given);
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.error(format!(
                "has {attribute}={given:?}; the choices are {}",
                names.join(", ")
            ))
        })
    }

    pub fn flag(&self, attribute: &str) -> Result<bool, Error> {
        self.choice(attribute, &[("false", false), ("true", true)])
    }
}
