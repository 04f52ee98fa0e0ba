//! The text of `sh -c`.

use std::ops::Range;

/// After one of these, the next word is still a command's name.
const RESERVED: [&str; 11] = [
    "!", "{", "do", "elif", "else", "exec", "if", "then", "time", "until", "while",
];

/// What input has become, from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Syntax {
    Operator,
    Substitution,
    CommandName,
    Comment,
    Wildcard,
    WordBreak,
}

impl Syntax {
    pub fn description(self) -> &'static str {
        match self {
            Self::Operator => "an operator",
            Self::Substitution => "a substitution",
            Self::CommandName => "the name of a command",
            Self::Comment => "the start of a comment",
            Self::Wildcard => "a wildcard",
            Self::WordBreak => "a word separator",
        }
    }
}

/// What the input in a command has become, unless it is all data.
///
/// A quote does not count by itself, since the right way to quote one is to close the quotes and
/// open them again. Input that closes a quote for good goes on to one of the others.
pub fn judge(text: &[u8], is_input: &[bool]) -> Option<Syntax> {
    let Lexer { roles, names, .. } = Lexer::run(text);
    let is_name = |name: &Range<usize>| {
        let mut letters = name
            .clone()
            .filter(|&at| roles[at] == Role::Data)
            .peekable();
        letters.peek().is_some() && letters.all(|at| is_input[at])
    };
    let mut found = Vec::from_iter(names.iter().any(is_name).then_some(Syntax::CommandName));
    // White space does nothing at the end of the input, as when a line keeps its newline.
    let mut input_follows = false;
    for (at, &role) in roles.iter().enumerate().rev() {
        let follows_word = at > 0 && matches!(roles[at - 1], Role::Data | Role::Quote);
        let syntax = match role {
            Role::Syntax(syntax) => Some(syntax),
            Role::Newline if input_follows => Some(Syntax::Operator),
            Role::Blank if input_follows && follows_word => Some(Syntax::WordBreak),
            _ => None,
        };
        found.extend(syntax.filter(|_| is_input[at]));
        if !matches!(role, Role::Blank | Role::Newline) {
            input_follows = is_input[at];
        }
    }
    found.into_iter().min()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Data,
    /// A quotation mark, or a backslash that escapes.
    Quote,
    Blank,
    Newline,
    Syntax(Syntax),
}

/// What a word is for.
#[derive(Clone, Copy)]
enum Redirection {
    File,
    HereDocument,
}

/// The whole text, or a command that is nested in it.
#[derive(Default)]
struct Level {
    /// The byte that ends it.
    closer: Option<u8>,
    is_in_quotes: bool,
    has_name: bool,
    word_start: Option<usize>,
    /// The one that waits for its word.
    redirection: Option<Redirection>,
}

struct Lexer<'a> {
    text: &'a [u8],
    /// Of each byte so far.
    roles: Vec<Role>,
    /// The name of each command, without its folder.
    names: Vec<Range<usize>>,
    level: Level,
    outer_levels: Vec<Level>,
    /// The words that end the here-documents which begin on the next line.
    delimiters: Vec<Range<usize>>,
}

impl<'a> Lexer<'a> {
    fn run(text: &'a [u8]) -> Self {
        let mut lexer = Self {
            text,
            roles: Vec::with_capacity(text.len()),
            names: Vec::new(),
            level: Level::default(),
            outer_levels: Vec::new(),
            delimiters: Vec::new(),
        };
        while !lexer.rest().is_empty() {
            match lexer.level.is_in_quotes {
                true => lexer.in_quotes(),
                false => lexer.unquoted(),
            }
        }
        lexer.end_word();
        lexer
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.roles.len()..]
    }

    fn take(&mut self, count: usize, role: Role) {
        let end = self.text.len().min(self.roles.len() + count);
        self.roles.resize(end, role);
    }

    fn take_until(&mut self, end: u8) {
        let length = self.rest().iter().take_while(|&&byte| byte != end).count();
        self.take(length, Role::Data);
    }

    fn unquoted(&mut self) {
        let rest = self.rest();
        if b" \t\n;&|()<>".contains(&rest[0]) || self.level.closer == Some(rest[0]) {
            self.end_word();
            return self.separator();
        }
        if rest[0] == b'#' && self.level.word_start.is_none() {
            self.take(1, Role::Syntax(Syntax::Comment));
            return self.take_until(b'\n');
        }
        self.level.word_start.get_or_insert(self.roles.len());
        match rest {
            [b'\'', ..] => {
                self.take(1, Role::Quote);
                self.take_until(b'\'');
                self.take(1, Role::Quote);
            }
            // This is how `printf %q` quotes a newline.
            [b'$', b'\'', ..] => {
                self.take(2, Role::Quote);
                while let Some(&byte) = self.rest().first().filter(|&&byte| byte != b'\'') {
                    self.take(1 + usize::from(byte == b'\\'), Role::Data);
                }
                self.take(1, Role::Quote);
            }
            [b'*' | b'?', ..] => self.take(1, Role::Syntax(Syntax::Wildcard)),
            _ => self.in_quotes(),
        }
    }

    /// Takes what means the same in double quotes and outside them.
    fn in_quotes(&mut self) {
        match self.rest() {
            [b'"', ..] => {
                self.level.is_in_quotes ^= true;
                self.take(1, Role::Quote);
            }
            [b'$', b'(', ..] => self.nest(2, Syntax::Substitution, b')'),
            [b'`', ..] => self.nest(1, Syntax::Substitution, b'`'),
            _ => self.expand(),
        }
    }

    /// Takes a byte of a text in which only `$`, a backquote and a backslash are special.
    fn expand(&mut self) {
        let is_expanded = |next: &u8| next.is_ascii_alphanumeric() || b"({_@*#?$!-".contains(next);
        match self.rest() {
            [b'\\', ..] => {
                self.take(1, Role::Quote);
                self.take(1, Role::Data);
            }
            [b'$', next, ..] if is_expanded(next) => {
                self.take(1, Role::Syntax(Syntax::Substitution));
            }
            [b'`', ..] => self.take(1, Role::Syntax(Syntax::Substitution)),
            _ => self.take(1, Role::Data),
        }
    }

    fn nest(&mut self, length: usize, syntax: Syntax, closer: u8) {
        self.take(length, Role::Syntax(syntax));
        let inner = Level {
            closer: Some(closer),
            ..Level::default()
        };
        let outer = std::mem::replace(&mut self.level, inner);
        self.outer_levels.push(outer);
    }

    fn separator(&mut self) {
        let operator = Role::Syntax(Syntax::Operator);
        match self.rest() {
            [byte, ..] if self.level.closer == Some(*byte) => {
                self.take(1, Role::Syntax(Syntax::Substitution));
                self.level = self.outer_levels.pop().unwrap_or_default();
            }
            [b' ' | b'\t', ..] => self.take(1, Role::Blank),
            [b'\n', ..] => {
                self.take(1, Role::Newline);
                self.level.has_name = false;
                for delimiter in std::mem::take(&mut self.delimiters) {
                    self.here_document(delimiter);
                }
            }
            [b'(', ..] => self.nest(1, Syntax::Operator, b')'),
            [b'<', b'<', b'<', ..] => self.redirect(3, Redirection::File),
            [b'<', b'<', b'-', ..] => self.redirect(3, Redirection::HereDocument),
            [b'<', b'<', ..] => self.redirect(2, Redirection::HereDocument),
            [b'<' | b'>', b'&' | b'|', ..] => self.redirect(2, Redirection::File),
            [b'<' | b'>', ..] => self.redirect(1, Redirection::File),
            _ => {
                self.take(1, operator);
                self.level.has_name = false;
            }
        }
    }

    fn redirect(&mut self, length: usize, redirection: Redirection) {
        self.take(length, Role::Syntax(Syntax::Operator));
        self.level.redirection = Some(redirection);
    }

    fn end_word(&mut self) {
        let Some(start) = self.level.word_start.take() else {
            return;
        };
        let end = self.roles.len();
        let word = &self.text[start..end];
        match self.level.redirection.take() {
            Some(Redirection::HereDocument) => self.delimiters.push(start..end),
            Some(Redirection::File) => {}
            None if self.level.has_name || precedes_name(word) => {}
            None => {
                // A word with a nested command is not searched again for each level around it.
                let is_letter = |&at: &usize| {
                    self.text[at] != b'/' && matches!(self.roles[at], Role::Data | Role::Quote)
                };
                let length = (start..end).rev().take_while(is_letter).count();
                self.names.push(end - length..end);
                self.level.has_name = true;
            }
        }
    }

    fn here_document(&mut self, delimiter: Range<usize>) {
        if self.rest().is_empty() {
            return;
        }
        let letters = delimiter
            .clone()
            .filter(|&at| self.roles[at] != Role::Quote);
        let last_line = Vec::from_iter(letters.map(|at| self.text[at]));
        let is_quoted = last_line.len() < delimiter.len();
        while !self.rest().is_empty() {
            let line = self.rest().split(|&byte| byte == b'\n').next();
            let line = line.unwrap_or_default();
            if line.trim_ascii_start() == last_line {
                self.take(line.len(), Role::Syntax(Syntax::Operator));
                return self.take(1, Role::Newline);
            }
            let end = self.text.len().min(self.roles.len() + line.len() + 1);
            while self.roles.len() < end {
                match is_quoted {
                    true => self.take(1, Role::Data),
                    false => self.expand(),
                }
            }
        }
    }
}

/// Whether it is a reserved word or an assignment.
fn precedes_name(word: &[u8]) -> bool {
    let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let variable = word.iter().take_while(is_letter).count();
    variable > 0 && word.get(variable) == Some(&b'=')
        || RESERVED.iter().any(|reserved| reserved.as_bytes() == word)
}

#[cfg(test)]
mod tests;
