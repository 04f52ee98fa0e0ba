//! Reading a value of some [`Type`] from a process, which is hostile.

#[macro_use]
pub mod types;

use std::cell::Cell;

use crate::syscalls::PATH_MAX;
use crate::{Abi, Guest};
use reprise_pc::VirtAddr;

use crate::syscalls::Detail;
use crate::syscalls::decode::types::{Bytes, Count, Style, Type};
use crate::syscalls::value::Value;

const PAGE: u64 = 4096;
const MIN_ITEMS: usize = 32;

/// What a [`Decoder`] needs of the process that made a call.
pub trait Process {
    /// Says how many bytes could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// What a descriptor stands for.
    fn opened(&self, descriptor: u32) -> Option<String>;
}

impl Process for Guest<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.read_user(VirtAddr(address), buffer)
    }

    fn opened(&self, descriptor: u32) -> Option<String> {
        let memory = self.memory()?;
        let task = memory.current().ok()?;
        Some(task.opened(task.file(descriptor).ok()??).ok()?.to_string())
    }
}

/// Serves one call, on its way in or on its way out.
pub struct Decoder<'a> {
    process: &'a dyn Process,
    pub abi: Abi,
    pub detail: Detail,
    /// What the call returned, on the way out.
    pub result: Option<i64>,
    /// How much of the data that the call moved is yet to be shown.
    pub moved: Cell<u64>,
    /// How many more bytes may be read, since lists can hold lists.
    room: Cell<usize>,
}

impl<'a> Decoder<'a> {
    pub fn new(process: &'a dyn Process, abi: Abi, detail: Detail, result: Option<i64>) -> Self {
        let moved = Cell::new(result.map_or(u64::MAX, |result| result as u64));
        Self {
            process,
            abi,
            detail,
            result,
            moved,
            room: Cell::new(4 * PATH_MAX + 64 * detail.limit()),
        }
    }

    /// What cannot be read shows as its address.
    pub fn show(&self, kind: Type, raw: u64, siblings: &[u64]) -> Value {
        let value = match kind {
            Type::Number(_, style) => Some(self.styled(style, raw, kind.size().on(self.abi))),
            Type::Choice(choose) => Some(self.show(choose(self, siblings), raw, siblings)),
            Type::InOut(&before) | Type::Updated(&before, _) => {
                Some(self.show(before, raw, siblings))
            }
            Type::Custom(read) => read(self, raw, siblings),
            Type::Out(_) | Type::Left(_) | Type::Unused => None,
            _ if raw == 0 => None,
            Type::Path => self.string(raw, PATH_MAX),
            Type::Text => self.string(raw, self.detail.limit()),
            Type::Chars(length) => self.string(raw, length),
            Type::Data(length) => {
                let length = siblings[length].min(self.moved.get());
                self.moved.update(|moved| moved - length);
                self.data(raw, length)
            }
            Type::To(&target) => self
                .load(target, raw)
                .map(|raw| self.show(target, raw, siblings)),
            Type::List(&item, Count::Fixed(count)) => self.list(item, raw, count),
            Type::List(&item, Count::Sibling(count)) => {
                self.list(item, raw, siblings[count] & 0xffff_ffff)
            }
            Type::List(&item, Count::Returned) => {
                self.list(item, raw, self.result.unwrap_or(0) as u64)
            }
            Type::Record(_, fields) => {
                let load = |&(_, offset, kind): &(_, Bytes, _)| {
                    self.load(kind, raw.wrapping_add(offset.on(self.abi)))
                };
                fields
                    .iter()
                    .map(load)
                    .collect::<Option<Vec<_>>>()
                    .map(|raws| {
                        let show = |(&(name, _, kind), &raw)| (name, self.show(kind, raw, &raws));
                        Value::Record(fields.iter().zip(&raws).map(show).collect())
                    })
            }
        };
        value.unwrap_or_else(|| Value::pointer(raw))
    }

    fn styled(&self, style: Style, raw: u64, size: u64) -> Value {
        let unused = 64 - 8 * size;
        let unsigned = raw << unused >> unused;
        let signed = (raw << unused) as i64 >> unused;
        match style {
            Style::Unsigned => Value::Number(unsigned.into()),
            Style::Hex if unsigned == 0 => Value::word(0),
            Style::Hex | Style::Pointer => Value::pointer(unsigned),
            Style::Named(names) => names.show(unsigned),
            Style::With(show) => show(unsigned),
            Style::Descriptor if self.detail.descriptors => {
                match self.process.opened(unsigned as u32) {
                    Some(file) => Value::Descriptor(signed as i32, file),
                    None => Value::Number(signed.into()),
                }
            }
            Style::Signed | Style::Descriptor => Value::Number(signed.into()),
        }
    }

    /// What [`Decoder::show`] takes for a value that lies at `address`.
    pub fn load(&self, kind: Type, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        match kind {
            // A list of these would otherwise go on through memory that is not there.
            Type::Record(..) | Type::Chars(_) => {
                self.fill(address, &mut bytes[..1]).map(|()| address)
            }
            _ => {
                self.fill(address, &mut bytes[..kind.size().on(self.abi) as usize])?;
                Some(u64::from_le_bytes(bytes))
            }
        }
    }

    pub fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.room.set(self.room.get().checked_sub(buffer.len())?);
        (self.process.read(address, buffer) == buffer.len()).then_some(())
    }

    pub fn data(&self, address: u64, length: u64) -> Option<Value> {
        let mut bytes = vec![
            0;
            self.detail
                .limit()
                .min(self.room.get())
                .min(length as usize)
        ];
        self.fill(address, &mut bytes)?;
        Some(Value::Bytes {
            cut: (bytes.len() as u64) < length,
            bytes,
        })
    }

    /// It reads no page after the one where the string ends, since a pack need not hold that.
    pub fn string(&self, address: u64, limit: usize) -> Option<Value> {
        let mut bytes = Vec::new();
        let mut buffer = [0; 64];
        while bytes.len() <= limit {
            let next = address.wrapping_add(bytes.len() as u64);
            let piece = &mut buffer[..(PAGE - next % PAGE).min(64) as usize];
            self.fill(next, piece)?;
            bytes.extend(piece.iter().take_while(|&&byte| byte != 0));
            if piece.contains(&0) {
                break;
            }
        }
        let cut = bytes.len() > limit;
        bytes.truncate(limit);
        Some(Value::Bytes { bytes, cut })
    }

    pub fn list(&self, item: Type, address: u64, count: u64) -> Option<Value> {
        let places = (0..count).map(|index| address.wrapping_add(index * item.size().on(self.abi)));
        self.items(places.map(|place| Some(self.show(item, self.load(item, place)?, &[]))))
    }

    /// As many as the limit allows, and as can be read.
    pub fn items(&self, mut all: impl Iterator<Item = Option<Value>>) -> Option<Value> {
        let mut items = Vec::new();
        let cut = all.any(|item| match item {
            Some(item) if items.len() < self.detail.limit().max(MIN_ITEMS) => {
                items.push(item);
                false
            }
            _ => true,
        });
        (!cut || !items.is_empty()).then_some(Value::List { items, cut })
    }
}
