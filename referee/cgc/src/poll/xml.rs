//! XML as a tree whose elements know their lines. A DOCTYPE is skipped, and no entity but XML's own
//! five is ever expanded.

use std::borrow::Cow;
use std::fmt::Display;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::poll::{Error, Poll};

/// The language needs six levels.
const MAX_DEPTH: usize = 16;
const MAX_ELEMENTS: usize = 2_000_000;
const MAX_ATTRIBUTES: usize = 16;

/// An element, with all its own text joined together.
#[derive(Default)]
pub struct Element {
    pub name: String,
    pub line: usize,
    pub text: String,
    pub children: Vec<Element>,
    attributes: Vec<(String, String)>,
}

impl Element {
    /// An error at this element's line, which begins with its name.
    pub fn error(&self, cause: impl Display) -> Error {
        Error {
            line: self.line,
            cause: format!("<{}> {cause}", self.name),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }
}

/// Returns the root element.
pub fn parse(file: &[u8]) -> Result<Element, Error> {
    let breaks = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
    if file.len() > Poll::MAX_SIZE {
        return Err(Error {
            line: 1,
            cause: format!("the file is over {} MiB", Poll::MAX_SIZE >> 20),
        });
    }
    let text = str::from_utf8(file).map_err(|error| Error {
        line: 1 + breaks(&file[..error.valid_up_to()]),
        cause: "this is not UTF-8 text; save it as UTF-8".into(),
    })?;
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut tree = Tree {
        open: vec![Element::default()],
        count: 0,
    };
    let mut line = 1;
    loop {
        let start = reader.buffer_position() as usize;
        match reader.read_event() {
            Ok(Event::Eof) => return tree.finish(line),
            Ok(event) => tree
                .add(event, line)
                .map_err(|cause| Error { line, cause })?,
            Err(error) => {
                return Err(Error {
                    line,
                    cause: explain(&error),
                });
            }
        }
        line += breaks(&text.as_bytes()[start..reader.buffer_position() as usize]);
    }
}

struct Tree {
    /// The document, then the elements that have yet to end.
    open: Vec<Element>,
    count: usize,
}

impl Tree {
    fn innermost(&mut self) -> &mut Element {
        self.open
            .last_mut()
            .expect("the reader lets no tag close the document")
    }

    fn add(&mut self, event: Event, line: usize) -> Result<(), String> {
        match event {
            Event::Start(_) if self.open.len() > MAX_DEPTH => {
                return Err(format!("elements are nested over {MAX_DEPTH} deep"));
            }
            Event::Start(_) if self.count >= MAX_ELEMENTS => {
                return Err(format!(
                    "the file has over {MAX_ELEMENTS} elements and attributes"
                ));
            }
            Event::Start(tag) => {
                let attributes = attributes(&tag).map_err(|error| explain(&*error))?;
                self.count += 1 + attributes.len();
                let name = tag.name().as_ref().to_owned();
                self.open.push(Element {
                    name,
                    line,
                    attributes,
                    ..Element::default()
                });
            }
            Event::End(_) => {
                let ended = self.open.pop();
                self.innermost().children.extend(ended);
            }
            Event::Text(text) => self.innermost().text += &text.xml10_content(),
            Event::CData(text) => self.innermost().text += &text.xml10_content(),
            Event::GeneralRef(name) => self.innermost().text += &entity(&name)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(mut self, line: usize) -> Result<Element, Error> {
        if self.open.len() > 1 {
            return Err(self
                .innermost()
                .error("is never closed; is the file cut short?"));
        }
        let document = self.innermost();
        match &document.children[..] {
            [] => Err(Error {
                line,
                cause: "there is no <pov> element; is this a poll?".into(),
            }),
            [root] if !document.text.trim().is_empty() => Err(root.error("has text outside it")),
            [_] => Ok(document.children.remove(0)),
            [_, second, ..] => Err(second.error("is a second root; a file holds one poll")),
        }
    }
}

fn attributes(tag: &BytesStart) -> Result<Vec<(String, String)>, Box<dyn std::error::Error>> {
    let mut attributes = Vec::new();
    for attribute in tag.attributes() {
        if attributes.len() == MAX_ATTRIBUTES {
            return Err(format!("an element has over {MAX_ATTRIBUTES} attributes").into());
        }
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        attributes.push((attribute.key.as_ref().to_owned(), value.into_owned()));
    }
    Ok(attributes)
}

fn entity(name: &BytesRef) -> Result<Cow<'static, str>, String> {
    let letter = name.resolve_char_ref().map_err(|error| explain(&error))?;
    let text = letter
        .map(|letter| letter.to_string().into())
        .or(resolve_xml_entity(name).map(Cow::from));
    text.ok_or_else(|| {
        format!(
            "&{}; is not one of XML's own entities, and no other is expanded",
            &**name
        )
    })
}

/// quick-xml keeps the particulars in an error's source.
fn explain(error: &dyn std::error::Error) -> String {
    error
        .source()
        .map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}
