//! The parser of IDS rules. Each takes one line: `KIND (name:"TEXT"; OPTION... [flush:SIDE;])`.

use std::error::Error as _;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::ids::rule::{Kind, Rule, Test};
use crate::ids::{Error, Rules, Side};

const SIDES: &[(&str, Side)] = &[("client", Side::Client), ("server", Side::Server)];
const MAX_NAME: usize = 1024;
const MAX_OPTIONS: usize = 1000;
/// The most memory that one compiled regex may take.
const MAX_PATTERN: usize = 1 << 20;
/// The most that all of a file's regexes may take.
const PATTERN_MEMORY: usize = 16 << 20;

pub fn rules(file: &[u8]) -> Result<Vec<Rule>, Error> {
    if file.len() > Rules::MAX_SIZE {
        return Err(Error {
            line: 1,
            cause: format!("the file is over {} MiB", Rules::MAX_SIZE >> 20),
        });
    }
    let mut rules = Vec::new();
    let mut parser = Parser {
        rest: "",
        pattern_memory: PATTERN_MEMORY,
    };
    let lines = file
        .split(|&byte| byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    // After a comment, a lone CR would otherwise hide every rule.
    for (line, bytes) in (1..).zip(lines.flat_map(|line| line.split(|&byte| byte == b'\r'))) {
        rules.extend(parser.line(bytes).map_err(|cause| Error { line, cause })?);
    }
    Ok(rules)
}

struct Parser<'a> {
    rest: &'a str,
    /// How much memory is left for further regexes.
    pattern_memory: usize,
}

impl<'a> Parser<'a> {
    fn line(&mut self, bytes: &'a [u8]) -> Result<Option<Rule>, String> {
        let text = str::from_utf8(bytes).map_err(|_| "this is not UTF-8 text; save it as UTF-8")?;
        self.rest = text.trim_start_matches('\u{feff}');
        if self.at_end() {
            return Ok(None);
        }
        let rule = self.rule()?;
        if self.at_end() {
            Ok(Some(rule))
        } else {
            Err(self.expected("the end of the line"))
        }
    }

    fn rule(&mut self) -> Result<Rule, String> {
        let kind = self.choice(&[
            ("alert", Kind::Alert),
            ("admit", Kind::Admit),
            ("block", Kind::Block),
        ])?;
        self.expect("(")?;
        self.expect("name")?;
        let name = self.value(Self::quoted)?;
        if name.len() > MAX_NAME {
            return Err(format!("the name is over {MAX_NAME} bytes"));
        }
        let mut options = vec![self.option()?];
        while !self.at_end() && !self.rest.starts_with(')') && !self.rest.starts_with("flush") {
            options.push(self.option()?);
        }
        if options.len() > MAX_OPTIONS {
            return Err(format!("the rule has over {MAX_OPTIONS} options"));
        }
        let flush = self
            .eat("flush")
            .then(|| self.value(|this| this.choice(SIDES)))
            .transpose()?;
        self.expect(")")?;
        Ok(Rule {
            kind,
            name: name.into(),
            options,
            flush,
        })
    }

    fn option(&mut self) -> Result<Test, String> {
        if self.eat("replace") {
            return Err("`replace` must come straight after a `match`".into());
        }
        let mut option = self
            .choice::<fn(&mut Self) -> _>(&[
                ("match", Self::search),
                ("regex", Self::regex),
                ("skip", |this| this.number().map(Test::Skip)),
                ("side", |this| this.choice(SIDES).map(Test::Side)),
                ("state", Self::state),
            ])
            .and_then(|parse| self.value(parse))?;
        if let Test::Match {
            bytes, replacement, ..
        } = &mut option
            && self.eat("replace")
        {
            let new = replacement.insert(self.value(Self::bytes)?);
            if new.len() != bytes.len() {
                return Err(format!(
                    "`replace` has {} bytes, and its `match` has {}",
                    new.len(),
                    bytes.len()
                ));
            }
        }
        Ok(option)
    }

    fn search(&mut self) -> Result<Test, String> {
        let bytes = self.bytes()?;
        let depth = if self.eat(",") {
            self.number()?
        } else {
            usize::MAX
        };
        if depth < bytes.len() {
            return Err(format!(
                "a match of {} bytes cannot lie within a depth of {depth}",
                bytes.len()
            ));
        }
        Ok(Test::Match {
            bytes,
            depth,
            replacement: None,
        })
    }

    fn regex(&mut self) -> Result<Test, String> {
        let pattern = self.quoted()?;
        if pattern.contains('"') {
            return Err(r"a regex cannot hold a double quote; write \x22".into());
        }
        let regex = Regex::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false).octal(true))
            .configure(
                Regex::config()
                    .utf8_empty(false)
                    .nfa_size_limit(Some(MAX_PATTERN)),
            )
            .build(pattern)
            .map_err(|error| match error.size_limit() {
                Some(limit) => format!("the regex compiles to over {} MiB", limit >> 20),
                None => format!(
                    "the regex is not usable: {}",
                    error.source().unwrap_or(&error)
                ),
            })?;
        self.pattern_memory = (self.pattern_memory.checked_sub(regex.memory_usage())).ok_or(
            format!("the file's regexes take over {} MiB", PATTERN_MEMORY >> 20),
        )?;
        Ok(Test::Regex(regex))
    }

    fn state(&mut self) -> Result<Test, String> {
        let test = self.choice::<fn(String) -> Test>(&[
            ("set", |flag| Test::Set(flag, true)),
            ("unset", |flag| Test::Set(flag, false)),
            ("is", |flag| Test::Is(flag, true)),
            ("not", |flag| Test::Is(flag, false)),
        ])?;
        self.expect(",")?;
        let flag = self.token("a name of letters, digits and _", |word| {
            (!word.is_empty()).then_some(word)
        })?;
        Ok(test(flag.into()))
    }

    /// Parses what stands between a keyword's colon and its semicolon.
    fn value<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        self.expect(":")?;
        let value = parse(self)?;
        self.expect(";").map(|()| value)
    }

    fn bytes(&mut self) -> Result<Vec<u8>, String> {
        let mut letters = self.quoted()?.chars();
        let mut bytes = Vec::new();
        while let Some(letter) = letters.next() {
            bytes.push(match letter {
                'a'..='z' | 'A'..='Z' | '0'..='9' | ' ' => letter as u8,
                '\\' => {
                    let [x, high, low] = [(); 3].map(|()| letters.next().unwrap_or_default());
                    let digits = high.to_digit(16).zip(low.to_digit(16)).filter(|_| x == 'x');
                    digits
                        .map(|(high, low)| (high << 4 | low) as u8)
                        .ok_or(r"the only escape is \xHH")?
                }
                _ => {
                    return Err(format!(
                        r"{letter:?} is not a letter, digit or space; write it as \xHH"
                    ));
                }
            });
        }
        Ok(bytes)
    }

    fn quoted(&mut self) -> Result<&'a str, String> {
        self.expect("\"")?;
        let mut escaped = false;
        let end = self.rest.find(|letter| {
            let ends = letter == '"' && !escaped;
            escaped = letter == '\\' && !escaped;
            ends
        });
        let text = &self.rest[..end.ok_or("a string is never closed")?];
        self.rest = &self.rest[text.len() + 1..];
        if text.is_empty() {
            Err("a string is empty".into())
        } else {
            Ok(text)
        }
    }

    fn number(&mut self) -> Result<usize, String> {
        self.token("a decimal number", |word| word.parse().ok())
    }

    fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T, String> {
        let names: Vec<_> = choices
            .iter()
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        self.token(&names.join(" or "), |word| {
            Some(choices.iter().find(|(name, _)| *name == word)?.1)
        })
    }

    /// Takes the next word, if `read` accepts it. `what` describes it in an error.
    fn token<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, String> {
        self.skip_space();
        let after = self
            .rest
            .trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
        let value =
            read(&self.rest[..self.rest.len() - after.len()]).ok_or_else(|| self.expected(what))?;
        self.rest = after;
        Ok(value)
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{token}`")))
        }
    }

    /// Takes `token` if it comes next, and returns whether it did.
    fn eat(&mut self, token: &str) -> bool {
        self.skip_space();
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn at_end(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty()
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
        if self.rest.starts_with('#') {
            self.rest = "";
        }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim_end() {
            "" => format!("expected {what}, but the line ends; a rule takes one line"),
            rest => format!("expected {what} at `{rest:.20}`"),
        }
    }
}
