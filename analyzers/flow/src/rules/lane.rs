//! Values as rows of bytes that each know which slots they were made from.

use super::op::Field;
use crate::backward::How;

/// One byte of a value on its way through an instruction.
#[derive(Clone)]
pub struct Lane {
    pub how: How,
    pub from: Vec<u16>,
}

impl Lane {
    pub const CONSTANT: Self = Self {
        how: How::Constant,
        from: Vec::new(),
    };

    pub fn copy(slot: usize) -> Self {
        Self {
            how: How::Copied,
            from: vec![slot as u16],
        }
    }

    /// What is made of constants alone is a constant.
    pub fn mixed<'a>(how: How, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut most = None;
        let mut from = Vec::new();
        for part in parts.into_iter().filter(|part| part.how != How::Constant) {
            most = most.max(Some(how.max(part.how)));
            for slot in &part.from {
                if !from.contains(slot) {
                    from.push(*slot);
                }
            }
        }
        let how = most.unwrap_or(How::Constant);
        Self { how, from }
    }
}

pub fn lanes(field: Field) -> Vec<Lane> {
    field.slots().map(Lane::copy).collect()
}

/// `size` bytes of `row`, from this bit on. Zeros lie on both sides of it.
pub fn bits(row: &[Lane], first: i64, size: usize) -> Vec<Lane> {
    let lane = |index: i64| row.get(usize::try_from(index).ok()?);
    let pick = |index| match first.rem_euclid(8) {
        0 => lane(index).cloned().unwrap_or(Lane::CONSTANT),
        _ => Lane::mixed(
            How::Computed,
            lane(index).into_iter().chain(lane(index + 1)),
        ),
    };
    (first.div_euclid(8)..).take(size).map(pick).collect()
}
