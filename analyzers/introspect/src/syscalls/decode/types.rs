//! The language in which the table describes arguments and structures.

use crate::Abi;

use crate::syscalls::decode::Decoder;
use crate::syscalls::names::Names;
use crate::syscalls::value::Value;

/// An `int` that shows by its [names](names!).
macro_rules! named {
    ($($names:tt)*) => {
        $crate::syscalls::decode::types::Type::Number(
            $crate::syscalls::decode::types::Width::Int,
            $crate::syscalls::decode::types::Style::Named(names![$($names)*]),
        )
    };
}

/// A structure: its size, and the offset of each field that is shown. Where two numbers are given,
/// the second is for 32-bit programs.
macro_rules! record {
    (@ $both:literal) => { $crate::syscalls::decode::types::Bytes($both, $both) };
    (@ $wide:literal $narrow:literal) => { $crate::syscalls::decode::types::Bytes($wide, $narrow) };
    ($($size:literal)/+; $($name:ident @ $($offset:literal)/+: $type:expr),* $(,)?) => {
        $crate::syscalls::decode::types::Type::Record(
            record![@ $($size)+],
            &[$((stringify!($name), record![@ $($offset)+], $type)),*],
        )
    };
}

/// A size or an offset, in a 64-bit program and in a 32-bit one.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64, pub u64);

impl Bytes {
    pub fn on(self, abi: Abi) -> u64 {
        if abi == Abi::X86_64 { self.0 } else { self.1 }
    }
}

#[derive(Clone, Copy)]
pub enum Width {
    Short,
    Int,
    /// A `long`, or a pointer.
    Word,
    /// 64 bits, for which a 32-bit call takes two registers.
    Wide,
}

/// How a number is shown.
#[derive(Clone, Copy)]
pub enum Style {
    Signed,
    Unsigned,
    Hex,
    Pointer,
    Descriptor,
    Named(&'static Names),
    With(fn(u64) -> Value),
}

/// Of the items of a list. A *sibling* is another argument of the call, or field of the structure.
#[derive(Clone, Copy)]
pub enum Count {
    Fixed(u64),
    Sibling(usize),
    Returned,
}

/// How an argument or a field is read and shown.
#[derive(Clone, Copy)]
pub enum Type {
    Number(Width, Style),
    /// Points to a C string, which is shown whole.
    Path,
    /// Points to a C string, which is cut like data.
    Text,
    /// Points to as many bytes as this sibling says, and on the way out to no more than the result
    /// does.
    Data(usize),
    To(&'static Type),
    List(&'static Type, Count),
    /// These two lie within a structure, and are pointed to by an argument.
    Record(Bytes, &'static [(&'static str, Bytes, Type)]),
    Chars(usize),
    /// An argument that is read when the call has succeeded. All others are read as it is made.
    Out(&'static Type),
    /// One that is read when the call was interrupted.
    Left(&'static Type),
    /// One that is read both times, and shows both values if they differ.
    InOut(&'static Type),
    /// One that is read as the first type, and replaced by the second on success.
    Updated(&'static Type, &'static Type),
    /// The type depends on the siblings, or on the call. It is a word wide.
    Choice(fn(&Decoder, &[u64]) -> Type),
    /// Reads what a word points to, given its siblings.
    Custom(fn(&Decoder, u64, &[u64]) -> Option<Value>),
    /// An argument that this use of the call does not have.
    Unused,
}

impl Type {
    pub fn size(self) -> Bytes {
        match self {
            Self::Number(Width::Short, _) => Bytes(2, 2),
            Self::Number(Width::Int, _) => Bytes(4, 4),
            Self::Number(Width::Wide, _) => Bytes(8, 8),
            Self::Record(size, _) => size,
            Self::Chars(length) => Bytes(length as u64, length as u64),
            _ => Bytes(8, 4),
        }
    }
}

pub const INT: Type = Type::Number(Width::Int, Style::Signed);
pub const UINT: Type = Type::Number(Width::Int, Style::Unsigned);
pub const USHORT: Type = Type::Number(Width::Short, Style::Unsigned);
pub const LONG: Type = Type::Number(Width::Word, Style::Signed);
pub const SIZE: Type = Type::Number(Width::Word, Style::Unsigned);
pub const I64: Type = Type::Number(Width::Wide, Style::Signed);
pub const HEX: Type = Type::Number(Width::Word, Style::Hex);
pub const BITS: Type = Type::Number(Width::Int, Style::Hex);
pub const PTR: Type = Type::Number(Width::Word, Style::Pointer);
pub const FD: Type = Type::Number(Width::Int, Style::Descriptor);
pub const MODE: Type = Type::Number(
    Width::Short,
    Style::With(|mode| Value::Word(format!("0{mode:02o}"))),
);
pub const ONE: Count = Count::Fixed(1);
pub const INT_AT: Type = Type::List(&INT, ONE);
