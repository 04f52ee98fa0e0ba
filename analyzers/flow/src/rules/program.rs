//! Operations as the engine runs them: each on one row, and joined where that saves a turn of its
//! loop.

use super::op::*;
use crate::row::{Lanes, WIDTH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Clear,
    Copy,
    Merge,
    /// `Merge`, and then `Carry`.
    Add,
    Fill,
    Spread,
    Compare,
    Rotate(i8),
    Jump,
}

/// An operation on one row.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub kind: Kind,
    pub to: u8,
    pub from: u8,
    /// From a lane that is read to the one that it goes to, going round.
    pub shift: u8,
    pub written: Lanes,
    pub read: Lanes,
    /// The lanes of the target's row that are not cleared afterwards.
    pub kept: Lanes,
    /// The target's [`Field::bit`].
    pub bit: u64,
}

#[derive(Debug, Default)]
pub struct Program {
    pub moves: Vec<Move>,
    /// The registers that it uses at all.
    pub touches: u64,
}

impl Program {
    pub fn add(&mut self, op: Op) {
        let is_constant = |from: Field| from.len == 0 || from.row() == CONSTANT.row();
        match op {
            Op::Alter(..) => {}
            Op::Copy(to, from) if to == from => {}
            Op::Copy(to, from) | Op::Fill(to, from) | Op::Compare(to, from)
                if is_constant(from) =>
            {
                self.add(Op::Clear(to))
            }
            Op::Merge(_, from) | Op::Spread(_, from) | Op::Jump(from) if is_constant(from) => {}
            Op::Clear(to) => to
                .rows()
                .for_each(|to| self.push(Kind::Clear, to, CONSTANT)),
            Op::Copy(to, from) => to
                .rows()
                .zip(from.rows())
                .for_each(|(to, from)| self.push(Kind::Copy, to, from)),
            Op::Merge(to, from) => to
                .rows()
                .zip(from.rows())
                .for_each(|(to, from)| self.push(Kind::Merge, to, from)),
            Op::Fill(to, from) => self.fold(Kind::Fill, to, from),
            Op::Spread(to, from) => self.fold(Kind::Spread, to, from),
            Op::Compare(to, from) => self.fold(Kind::Compare, to, from),
            Op::Carry(to) => match self.moves.last_mut() {
                Some(last)
                    if (last.kind, last.to, last.written)
                        == (Kind::Merge, to.row(), to.lanes()) =>
                {
                    last.kind = Kind::Add
                }
                _ => self.push(Kind::Add, to, CONSTANT),
            },
            Op::Rotate(pops) => {
                self.touches |= FLOATS.rows().map(Field::bit).sum::<u64>();
                self.push(Kind::Rotate(pops), SUM, CONSTANT);
            }
            Op::Jump(from) => self.push(Kind::Jump, SUM, from),
        }
    }

    fn fold(&mut self, kind: Kind, to: Field, mut from: Field) {
        if from.size() > WIDTH {
            self.add(Op::Clear(FOLDED));
            from.rows()
                .for_each(|part| self.push(Kind::Spread, FOLDED, part));
            from = FOLDED;
        }
        to.rows().for_each(|to| self.push(kind, to, from));
    }

    fn push(&mut self, kind: Kind, to: Field, from: Field) {
        self.touches |= to.bit() | from.bit();
        let written = to.lanes();
        let read = from.lanes();
        let shift = (to.start.wrapping_sub(from.start) % WIDTH as u16) as u8;
        let mut kept = if kind == Kind::Clear {
            !written
        } else {
            Lanes::MAX
        };
        match self.moves.last_mut().filter(|last| last.to == to.row()) {
            Some(last) if kind == Kind::Clear => return last.kept &= kept,
            // A clearing of what this does not use can wait until after it.
            Some(last)
                if last.kind == Kind::Clear
                    && !last.kept & (written | if from.row() == to.row() { read } else { 0 })
                        == 0 =>
            {
                kept = last.kept;
                self.moves.pop();
            }
            _ => {}
        }
        self.moves.push(Move {
            kind,
            to: to.row(),
            from: from.row(),
            shift,
            written,
            read,
            kept,
            bit: to.bit(),
        });
    }
}
