//! Conditions on arguments and memory: C's operators on 64-bit signed integers.

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 8] = [
    &["||"],
    &["&&"],
    &["==", "!="],
    &["<=", ">=", "<", ">"],
    &["|"],
    &["&"],
    &["+", "-"],
    &["*", "/", "%"],
];
/// In bytes. It also bounds how deeply they nest.
const LONGEST_EXPRESSION: usize = 500;

#[derive(Debug)]
pub enum Expression {
    Number(i64),
    Name(Name),
    /// So many bytes at an address, with or without a sign.
    Load(usize, bool, Box<Self>),
    Apply(&'static str, Box<[Self; 2]>),
}

#[derive(Debug)]
pub enum Name {
    Argument(usize),
    Result,
    /// An input or an output of a component.
    Port(usize, String),
    /// Its address.
    Symbol(String),
}

/// Where an expression gets its values. Each failure says why there is none.
pub trait Scope {
    fn value(&self, name: &Name) -> Result<i64, String>;
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

type Resolve<'a> = &'a mut dyn FnMut(&str) -> Result<Name, String>;

struct Parser<'a> {
    rest: &'a str,
    resolve: Resolve<'a>,
}

impl Expression {
    pub fn parse<'a>(text: &'a str, resolve: Resolve<'a>) -> Result<Self, String> {
        if text.len() > LONGEST_EXPRESSION {
            return Err(format!(
                "an expression may have {LONGEST_EXPRESSION} characters"
            ));
        }
        let mut parser = Parser {
            rest: text,
            resolve,
        };
        let expression = parser.chain(0)?;
        if parser.rest.trim().is_empty() {
            Ok(expression)
        } else {
            Err(parser.lacks("an operator"))
        }
    }

    pub fn value(&self, scope: &dyn Scope) -> Result<i64, String> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Name(name) => scope.value(name),
            &Self::Load(size, signed, ref address) => {
                let address = address.value(scope)? as u64;
                let mut bytes = [0; 8];
                let unused = 64 - 8 * size;
                if !scope.read(address, &mut bytes[..size]) {
                    return Err(format!("{address:#x} cannot be read"));
                }
                let value = i64::from_le_bytes(bytes);
                Ok(if signed {
                    value << unused >> unused
                } else {
                    value
                })
            }
            Self::Apply(operator, operands) => match (*operator, operands[0].value(scope)?) {
                ("&&", 0) => Ok(0),
                ("||", left) if left != 0 => Ok(1),
                (_, left) => apply(operator, left, operands[1].value(scope)?)
                    .ok_or("it divides by zero".into()),
            },
        }
    }

    /// What each side of a comparison comes to.
    pub fn sides(&self, scope: &dyn Scope) -> Option<[i64; 2]> {
        match self {
            Self::Apply(operator, sides) if !matches!(*operator, "&&" | "||") => {
                Some([sides[0].value(scope).ok()?, sides[1].value(scope).ok()?])
            }
            _ => None,
        }
    }
}

fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
    Some(match operator {
        "&&" | "||" => (right != 0).into(),
        "==" => (left == right).into(),
        "!=" => (left != right).into(),
        "<=" => (left <= right).into(),
        ">=" => (left >= right).into(),
        "<" => (left < right).into(),
        ">" => (left > right).into(),
        "|" => left | right,
        "&" => left & right,
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        _ => left.checked_rem(right)?,
    })
}

impl Parser<'_> {
    fn lacks(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("{what} is missing at its end"),
            rest => format!("{what} is missing before `{rest}`"),
        }
    }

    fn takes(&mut self, token: &str) -> bool {
        // The first half of `&&` is no `&`.
        let is_whole = |rest: &&str| !matches!(token, "&" | "|") || !rest.starts_with(token);
        self.rest
            .trim_start()
            .strip_prefix(token)
            .filter(is_whole)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn chain(&mut self, level: usize) -> Result<Expression, String> {
        let Some(operators) = OPERATORS.get(level) else {
            return self.operand();
        };
        let mut left = self.chain(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.takes(operator)) {
            left = Expression::Apply(operator, Box::new([left, self.chain(level + 1)?]));
        }
        Ok(left)
    }

    fn closed(&mut self) -> Result<Expression, String> {
        let inner = self.chain(0)?;
        if self.takes(")") {
            Ok(inner)
        } else {
            Err(self.lacks("`)`"))
        }
    }

    fn operand(&mut self) -> Result<Expression, String> {
        if let Some((_, operator)) = [("!", "=="), ("-", "-")]
            .into_iter()
            .find(|(sign, _)| self.takes(sign))
        {
            return Ok(Expression::Apply(
                operator,
                Box::new([Expression::Number(0), self.operand()?]),
            ));
        }
        if self.takes("(") {
            return self.closed();
        }
        let text = self.rest.trim_start();
        let rest = text
            .trim_start_matches(|letter: char| letter.is_alphanumeric() || "_.".contains(letter));
        let word = &text[..text.len() - rest.len()];
        self.rest = rest;
        if word.starts_with(|letter: char| letter.is_ascii_digit()) {
            let number = word
                .strip_prefix("0x")
                .map_or(word.parse(), |digits| u64::from_str_radix(digits, 16));
            return number
                .map(|it| Expression::Number(it as i64))
                .map_err(|_| format!("`{word}` is not a number"));
        }
        match word.split_at_checked(1) {
            _ if word.is_empty() => Err(self.lacks("a value")),
            _ if !self.takes("(") => (self.resolve)(word).map(Expression::Name),
            Some((sign @ ("u" | "i"), bits @ ("8" | "16" | "32" | "64"))) => {
                let size = bits.parse::<usize>().unwrap_or_default() / 8;
                Ok(Expression::Load(size, sign == "i", self.closed()?.into()))
            }
            _ => Err(format!(
                "`{word}` is not a function; to read memory, use u8 to u64 or i8 to i64"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Ones;

    impl Scope for Ones {
        fn value(&self, _: &Name) -> Result<i64, String> {
            Ok(7)
        }

        fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
            buffer.fill(0xff);
            address != 0
        }
    }

    fn value(text: &str) -> Result<i64, String> {
        Expression::parse(text, &mut |_| Ok(Name::Result))?.value(&Ones)
    }

    #[test]
    fn operators_bind_and_stop_short() {
        let sums = [
            "1 + 2 * x - 0x10 % 6",
            "x & 3 == 3 && !0",
            "u16(x) + i8(x)",
            "0 && u8(0) || -x < 0",
            "9 - 3 - 2",
        ];
        assert_eq!(sums.map(value), [11, 1, 65_534, 1, 4].map(Ok));
        for (text, why) in [
            ("u8(0)", "be read"),
            ("1 / 0", "zero"),
            ("(1", "`)`"),
            ("1 2", "operator"),
            ("f(1)", "function"),
            ("1 +", "a value"),
        ] {
            assert!(value(text).unwrap_err().contains(why), "{text}");
        }
    }
}
