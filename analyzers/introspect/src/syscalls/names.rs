//! The names of constants and flags.

use crate::syscalls::value::Value;

/// Makes [`Names`] of constants that are in scope, or whose values are given.
///
/// `names![A B]` is one of several, `names![| C D]` any set of flags, and `names![A B, MASK | C D]`
/// both.
macro_rules! names {
    (@ $name:ident) => { ($name as u32, stringify!($name)) };
    (@ $name:ident $value:literal) => { ($value, stringify!($name)) };
    (| $($flags:tt)*) => { names![, 0 | $($flags)*] };
    ($($choice:ident $(= $value:literal)?)*, $field:tt | $($flag:ident $(= $bits:literal)?)*) => {
        &$crate::syscalls::names::Names {
            field: $field,
            choices: &[$(names![@ $choice $($value)?]),*],
            flags: &[$(names![@ $flag $($bits)?]),*],
        }
    };
    ($($choices:tt)*) => { names![$($choices)*, 0xffff_ffff |] };
}

pub struct Names {
    /// The bits that hold one of `choices`. The others are flags.
    pub field: u32,
    pub choices: &'static [(u32, &'static str)],
    /// One of several bits comes before its parts. One of none stands for the empty set.
    pub flags: &'static [(u32, &'static str)],
}

impl Names {
    pub fn choice(&self, value: u64) -> Option<&'static str> {
        self.choices
            .iter()
            .find(|&&(choice, _)| choice == value as u32 & self.field)
            .map(|&(_, name)| name)
    }

    /// Whatever has no name shows as a number.
    pub fn show(&self, value: u64) -> Value {
        let mut words = Vec::from_iter(self.choice(value));
        let mut rest = if words.is_empty() {
            value
        } else {
            value & !u64::from(self.field)
        };
        for &(bits, name) in self.flags {
            let bits = u64::from(bits);
            if rest & bits == bits && (bits != 0 || value == 0) {
                words.push(name);
                rest &= !bits;
            }
        }
        Value::Word(match (words.join("|"), rest) {
            (named, ..10) if named.is_empty() => rest.to_string(),
            (named, _) if named.is_empty() => format!("{rest:#x}"),
            (named, 0) => named,
            (named, _) => format!("{named}|{rest:#x}"),
        })
    }
}
