//! Turning a poll's elements into actions, and checking them against its grammar.

mod element;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::poll::action::{
    Action, Echo, Expected, Extract, Piece, Read, Slice, TYPE2_VALUE, Until,
};
use crate::poll::pattern::Pattern;
use crate::poll::xml::Element;
use crate::poll::{Claim, Error, Poll, literal};

const ACTIONS: &[&str] = &["write", "read", "decl", "delay"];
/// What a file's patterns may take together, once compiled.
const PATTERN_MEMORY: usize = 64 << 20;

pub fn poll(root: &Element) -> Result<Poll, Error> {
    let negotiates = match root.name.as_str() {
        "pov" => false,
        "cfepov" => true,
        _ => return Err(root.error("is not the root of a poll, which is <pov> or <cfepov>")),
    };
    let mut children = root.children_as("<cbid>, perhaps <seed>, then <replay>");
    let cbid = children.one(&["cbid"])?.text.trim().to_owned();
    let seed = children.optional(&["seed"]).map(seed).transpose()?;
    let replay = children.one(&["replay"])?;
    children.end()?;

    let mut children = replay.children_as(match negotiates {
        true => "<negotiate>, any of <write>, <read>, <decl> and <delay>, then perhaps <submit>",
        false => "any of <write>, <read>, <decl> and <delay>; only a <cfepov> negotiates",
    });
    let mut parser = Parser {
        variables: (!negotiates).then(HashSet::new),
        ..Parser::default()
    };
    let mut actions = Vec::new();
    let mut claimed = None;
    if negotiates {
        let negotiate = children.one(&["negotiate"])?;
        actions.push((
            negotiate.line,
            Action::Negotiate(*claimed.insert(claim(negotiate)?)),
        ));
    }
    while let Some(element) = children.optional(ACTIONS) {
        actions.push((element.line, parser.action(element)?));
    }
    if claimed == Some(Claim::Type2) {
        let submit = children.optional(&["submit"]);
        let name = submit
            .map(submitted)
            .transpose()?
            .flatten()
            .unwrap_or(TYPE2_VALUE.into());
        actions.push((submit.unwrap_or(replay).line, Action::Submit(name)));
    } else if negotiates && let Some(submit) = children.optional(&["submit"]) {
        return Err(submit.error("is only for a PoV that negotiates <type2>"));
    }
    children.end()?;
    Ok(Poll {
        cbid,
        seed,
        claim: claimed,
        actions,
    })
}

fn seed(element: &Element) -> Result<[u8; 48], Error> {
    let bytes = literal::hex(element.content()?).map_err(|cause| element.error(cause))?;
    let digits = 2 * bytes.len();
    bytes
        .try_into()
        .map_err(|_| element.error(format!("has {digits} hex digits, and needs 96")))
}

fn claim(negotiate: &Element) -> Result<Claim, Error> {
    let mut children = negotiate.children_as("<type1> or <type2>");
    let kind = children.one(&["type1", "type2"])?;
    children.end()?;
    if kind.name == "type2" {
        return kind.children_as("nothing").end().map(|()| Claim::Type2);
    }
    let mut children = kind.children_as("<ipmask>, <regmask>, then <regnum>");
    let mut next = |name| children.one(&[name])?.decimal_or_hex();
    let claim = Claim::Type1 {
        ip_mask: next("ipmask")?,
        register_mask: next("regmask")?,
        register: next("regnum")?,
    };
    children.end().map(|()| claim)
}

fn submitted(submit: &Element) -> Result<Option<String>, Error> {
    let mut children = submit.children_as("at most a <var>");
    let name = children.optional(&["var"]).map(Element::word);
    children.end().and(name.transpose())
}

fn echo(element: &Element) -> Result<Echo, Error> {
    element.choice(
        "echo",
        &[("no", Echo::No), ("yes", Echo::Hex), ("ascii", Echo::Ascii)],
    )
}

fn slice(begin: Option<isize>, end: Option<isize>) -> Slice {
    Slice {
        begin: begin.unwrap_or(Slice::ALL.begin),
        end: end.unwrap_or(Slice::ALL.end),
    }
}

#[derive(Default)]
struct Parser<'a> {
    /// The variables that have been set so far. It is `None` in a `cfepov`, where an undefined
    /// variable is empty.
    variables: Option<HashSet<String>>,
    /// The compiled patterns, by their text and group. Generated polls repeat a few many times.
    patterns: HashMap<(&'a str, usize), Arc<Pattern>>,
    pattern_memory: usize,
}

impl<'a> Parser<'a> {
    fn action(&mut self, element: &'a Element) -> Result<Action, Error> {
        Ok(match element.name.as_str() {
            "read" => Action::Read(self.read(element)?),
            "write" => {
                let pieces = element
                    .children_as("<data> and <var>")
                    .all(&["data", "var"])?;
                Action::Write(self.pieces(pieces)?, echo(element)?)
            }
            "decl" => {
                let mut children = element.children_as("<var>, then <value>");
                let name = children.one(&["var"])?;
                let value = children.one(&["value"])?;
                children.end()?;
                let pieces = value
                    .children_as("<data>, <var> and <substr>")
                    .all(&["data", "var", "substr"])?;
                let pieces = self.pieces(pieces)?;
                Action::Declare(self.define(name)?, pieces)
            }
            _ => {
                let time = Duration::try_from_secs_f64(element.number::<f64>()? / 1000.0);
                Action::Delay(time.map_err(|_| element.error("is not a number of milliseconds"))?)
            }
        })
    }

    fn read(&mut self, element: &'a Element) -> Result<Read, Error> {
        let mut children = element.children_as(
            "<length> or <delim>, then any of <match>, <assign> and <timeout> in that order",
        );
        let until = match children.one(&["length", "delim"])? {
            delimiter if delimiter.name == "delim" => Until::Delimiter(delimiter.bytes()?),
            length if length.flag("isvar")? => Until::LengthIn(self.variable(length)?),
            length => Until::Length(length.number()?),
        };
        let mut read = Read {
            until,
            expected: Vec::new(),
            invert: false,
            assign: None,
            echo: echo(element)?,
        };
        if let Some(tests) = children.optional(&["match"]) {
            read.invert = tests.flag("invert")?;
            for test in tests
                .children_as("<data>, <var> and <pcre>")
                .all(&["data", "var", "pcre"])?
            {
                read.expected.push(match test.name.as_str() {
                    "pcre" => Expected::Pattern(self.pattern(test, 0)?),
                    _ => Expected::Piece(self.piece(test)?),
                });
            }
        }
        read.assign = children
            .optional(&["assign"])
            .map(|assign| self.assign(assign))
            .transpose()?;
        // cb-replay, with which real polls were tested, only checks this.
        children
            .optional(&["timeout"])
            .map(Element::number::<u64>)
            .transpose()?;
        children.end().map(|()| read)
    }

    fn assign(&mut self, element: &'a Element) -> Result<(String, Extract), Error> {
        let mut children = element.children_as("<var>, then <slice> or <pcre>");
        let name = self.define(children.one(&["var"])?)?;
        let extract = match children.one(&["slice", "pcre"])? {
            pcre if pcre.name == "pcre" => {
                Extract::Group(self.pattern(pcre, pcre.number_in("group")?.unwrap_or(0))?)
            }
            range => Extract::Slice(slice(range.number_in("begin")?, range.number_in("end")?)),
        };
        children.end().map(|()| (name, extract))
    }

    fn pieces(&self, elements: &[Element]) -> Result<Vec<Piece>, Error> {
        elements.iter().map(|element| self.piece(element)).collect()
    }

    fn piece(&self, element: &Element) -> Result<Piece, Error> {
        match element.name.as_str() {
            "data" => Ok(Piece::Data(element.bytes()?)),
            "var" => Ok(Piece::Variable(self.variable(element)?, Slice::ALL)),
            _ => {
                let mut children =
                    element.children_as("<var>, perhaps <begin>, then perhaps <end>");
                let name = children.one(&["var"])?.word()?;
                let mut bound = |name| children.optional(&[name]).map(Element::number).transpose();
                let piece = Piece::Variable(name, slice(bound("begin")?, bound("end")?));
                children.end().map(|()| piece)
            }
        }
    }

    /// Reads the name of a variable that is being set.
    fn define(&mut self, element: &Element) -> Result<String, Error> {
        let name = element.word()?;
        if let Some(variables) = &mut self.variables {
            variables.insert(name.clone());
        }
        Ok(name)
    }

    /// Reads the name of a variable that is being used.
    fn variable(&self, element: &Element) -> Result<String, Error> {
        let name = element.word()?;
        if self
            .variables
            .as_ref()
            .is_some_and(|variables| !variables.contains(&name))
        {
            return Err(element.error(format!(
                "names {name:?}, which no earlier <decl> or <assign> sets"
            )));
        }
        Ok(name)
    }

    fn pattern(&mut self, element: &'a Element, group: usize) -> Result<Arc<Pattern>, Error> {
        let text = element.content()?;
        if let Some(known) = self.patterns.get(&(text, group)) {
            return Ok(known.clone());
        }
        let pattern = Arc::new(Pattern::new(text, group).map_err(|cause| element.error(cause))?);
        self.pattern_memory += pattern.memory();
        if self.pattern_memory > PATTERN_MEMORY {
            return Err(element.error(format!(
                "takes the file's patterns over {} MiB",
                PATTERN_MEMORY >> 20
            )));
        }
        self.patterns.insert((text, group), pattern.clone());
        Ok(pattern)
    }
}
