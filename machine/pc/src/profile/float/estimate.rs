//! RCPPS and RSQRTPS, of which the architecture fixes only the error bound.
//!
//! Silicon looks up the leading bits of the fraction in a table, and scales the entry by the
//! exponent. So its answers between 1 and 2, or between 1 and 4 for the root, determine all the
//! others.

use std::sync::Arc;

use reprise_schema::Setting;

use crate::profile::{ProfileError, setting};

const FRACTION_BITS: u32 = 23;
/// The low bits of the fraction, which are ignored in the operand and zero in the result.
const COARSENESS: u32 = 11;
const SIGN: u32 = 1 << 31;
const QUIET: u32 = 1 << (FRACTION_BITS - 1);
const ONE: u32 = 1f32.to_bits();
const INFINITY: u32 = f32::INFINITY.to_bits();
const DEFAULT_NAN: u32 = SIGN | INFINITY | QUIET;
const LEAST_NORMAL: u32 = f32::MIN_POSITIVE.to_bits();
/// The entry that stands for 0.5.
const LAST_ENTRY: u16 = 1 << (FRACTION_BITS - COARSENESS);

/// The reciprocal, or the reciprocal square root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Function {
    #[strum(serialize = "rcpps")]
    Reciprocal,
    #[strum(serialize = "rsqrtps")]
    ReciprocalRoot,
}

impl Function {
    pub const fn instruction(self) -> &'static str {
        match self {
            Self::Reciprocal => "RCPPS",
            Self::ReciprocalRoot => "RSQRTPS",
        }
    }

    /// The distance, in bit patterns, over which the result halves.
    const fn period(self) -> u32 {
        match self {
            Self::Reciprocal => 1 << FRACTION_BITS,
            Self::ReciprocalRoot => 2 << FRACTION_BITS,
        }
    }

    /// An operand for each entry of a table, in order.
    pub fn samples(self) -> impl ExactSizeIterator<Item = u32> {
        (0..self.period() >> COARSENESS).map(|index| ONE + (index << COARSENESS))
    }
}

/// How a CPU estimates one [`Function`]. The default is QEMU's way: exact division.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Estimate {
    /// For each sample, how far its result lies below 1, in units of the last bit that results
    /// have.
    table: Option<Arc<[u16]>>,
}

impl Estimate {
    /// Makes a table of a CPU's results for [`Function::samples`], if they have a table's form.
    pub fn from_results(function: Function, results: &[u32]) -> Option<Self> {
        let entries = results
            .iter()
            .map(|&result| (ONE.wrapping_sub(result) >> COARSENESS) as u16);
        let estimate = Self::from_entries(function, entries.collect())?;
        let is_coarse = results
            .iter()
            .all(|result| result.trailing_zeros() >= COARSENESS);
        is_coarse.then_some(estimate)
    }

    fn from_entries(function: Function, table: Arc<[u16]>) -> Option<Self> {
        let is_valid = table.len() == function.samples().len()
            && table.iter().all(|&entry| entry <= LAST_ENTRY)
            && steps(&table).all(|step| i8::try_from(step).is_ok());
        is_valid.then_some(Self { table: Some(table) })
    }

    /// The result for one operand, both as bit patterns.
    pub fn of(&self, function: Function, bits: u32) -> u32 {
        let sign = bits & SIGN;
        let magnitude = bits & !SIGN;
        let is_root = function == Function::ReciprocalRoot;
        match &self.table {
            _ if magnitude > INFINITY => bits | QUIET,
            Some(_) if magnitude < LEAST_NORMAL => sign | INFINITY,
            _ if is_root && bits > SIGN => DEFAULT_NAN,
            _ if magnitude == INFINITY => sign,
            None if is_root => f32::from_bits(bits).sqrt().recip().to_bits(),
            None => f32::from_bits(bits).recip().to_bits(),
            Some(table) => {
                let distance = magnitude as i32 - ONE as i32;
                let period = function.period() as i32;
                let entry = i32::from(table[(distance.rem_euclid(period) >> COARSENESS) as usize]);
                let result = ONE as i32
                    - (entry << COARSENESS)
                    - (distance.div_euclid(period) << FRACTION_BITS);
                if result < LEAST_NORMAL as i32 {
                    sign
                } else {
                    sign | result as u32
                }
            }
        }
    }

    /// A table is stored as the steps between its entries, which are tiny and compress well.
    pub(super) fn setting(&self, function: Function) -> Setting {
        let name = function.into();
        match &self.table {
            None => setting(name, "exact"),
            Some(table) => Setting {
                data: steps(table).map(|step| step as u8).collect(),
                ..setting(name, "table")
            },
        }
    }

    pub(super) fn from_setting(
        function: Function,
        setting: &Setting,
    ) -> Result<Self, ProfileError> {
        let Setting { name, rule, data } = setting;
        let entries = data.iter().scan(0u16, |entry, &step| {
            *entry = entry.wrapping_add_signed((step as i8).into());
            Some(*entry)
        });
        match rule.as_str() {
            "exact" => Ok(Self::default()),
            "table" => Self::from_entries(function, entries.collect())
                .ok_or_else(|| ProfileError::BadData(name.clone())),
            _ => Err(ProfileError::UnknownRule {
                name: name.clone(),
                rule: rule.clone(),
            }),
        }
    }
}

impl std::fmt::Debug for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.table {
            None => f.write_str("exact"),
            Some(table) => {
                write!(
                    f,
                    "table {:016x}",
                    twox_hash::XxHash3_64::oneshot(bytemuck::cast_slice(table))
                )
            }
        }
    }
}

fn steps(table: &[u16]) -> impl Iterator<Item = i32> {
    table.iter().scan(0, |last, &entry| {
        Some(i32::from(entry) - std::mem::replace(last, entry.into()))
    })
}
