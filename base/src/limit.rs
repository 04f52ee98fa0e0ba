//! The one way for an analysis to have a limit.
//!
//! Code cannot compare anything with a [`Limit`] except through its methods, and each of those
//! notes a refusal for the current thread. The runner of passes takes the notes after each pass's
//! turn, and reports each as a check that was not made in full. So a pass that ignores a refusal,
//! or swallows its error, still cannot look clean.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// Declares a [`Limit`], and adds it to [`Limit::all`].
///
/// After its name and its default come what is counted, and what happens beyond that. The two
/// complete the sentence "the limit of 65,536 ... is reached, so ...".
#[macro_export]
macro_rules! limit {
    (
        $(#[$doc:meta])*
        $visibility:vis static $static:ident =
            $name:literal, $default:expr, $counts:literal, $beyond:literal $(,)?
    ) => {
        $(#[$doc])*
        $visibility static $static: $crate::Limit =
            $crate::Limit::new($name, $default, $counts, $beyond);
        $crate::inventory::submit!(&$static);
    };
}

inventory::collect!(&'static Limit);

thread_local! {
    /// The limits that this thread has reached, each at most once.
    static REACHED: RefCell<Vec<&'static Limit>> = const { RefCell::new(Vec::new()) };
    /// Whether there are any. It is asked after every event, and is quicker to read.
    static HAS_REACHED: Cell<bool> = const { Cell::new(false) };
}

/// A cap on an analysis's work or memory. Declare one with [`limit!`](crate::limit!).
#[derive(Debug)]
pub struct Limit {
    pub name: &'static str,
    pub counts: &'static str,
    pub beyond: &'static str,
    default: u64,
    most: AtomicU64,
}

/// The error of a limit that has been reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the limit of {0} is reached, so {beyond}; {variable}={name}=N raises it",
    beyond = .0.beyond, name = .0.name, variable = Limit::VARIABLE
)]
pub struct Exceeded(pub &'static Limit);

impl Limit {
    /// The environment variable that sets limits, as `NAME=N,...`.
    pub const VARIABLE: &str = "REPRISE_LIMITS";

    #[doc(hidden)]
    pub const fn new(
        name: &'static str,
        default: u64,
        counts: &'static str,
        beyond: &'static str,
    ) -> Self {
        Self {
            name,
            counts,
            beyond,
            default,
            most: AtomicU64::new(default),
        }
    }

    /// Every limit of this program, by name.
    pub fn all() -> Vec<&'static Self> {
        let mut all = Vec::from_iter(inventory::iter::<&'static Self>().copied());
        all.sort_by_key(|limit| limit.name);
        all
    }

    /// Whether there may be this many. To add one more to a list, ask for its length plus one.
    #[inline]
    pub fn allows(&'static self, count: impl TryInto<u64>) -> bool {
        let is_allowed = count.try_into().is_ok_and(|count| count <= self.most());
        if !is_allowed {
            self.note();
        }
        is_allowed
    }

    /// Like [`allows`](Self::allows), for code that gives up with an error.
    pub fn check(&'static self, count: impl TryInto<u64>) -> Result<(), Exceeded> {
        if self.allows(count) {
            Ok(())
        } else {
            Err(Exceeded(self))
        }
    }

    /// Returns `count` or the limit, whichever is less, and notes if the limit was reached.
    pub fn clamp(&'static self, count: u64) -> u64 {
        if self.allows(count) {
            count
        } else {
            self.most()
        }
    }

    /// Yields items up to the limit, and notes if there were more.
    pub fn take<I: IntoIterator>(&'static self, items: I) -> impl Iterator<Item = I::Item> {
        items
            .into_iter()
            .zip(1u64..)
            .map_while(|(item, count)| self.allows(count).then_some(item))
    }

    /// Takes the limits that this thread has reached since the last call.
    #[inline]
    pub fn take_reached() -> Vec<&'static Self> {
        if HAS_REACHED.replace(false) {
            REACHED.take()
        } else {
            Vec::new()
        }
    }

    /// Sets it for the whole process.
    pub fn set(&self, most: u64) {
        self.most.store(most, Ordering::Relaxed);
    }

    /// The limits that are not at their defaults, in the form of [`VARIABLE`](Self::VARIABLE).
    pub fn changed() -> String {
        let changed = Self::all()
            .into_iter()
            .filter(|limit| limit.most() != limit.default);
        Vec::from_iter(changed.map(|limit| format!("{}={}", limit.name, limit.most()))).join(",")
    }

    pub fn most(&self) -> u64 {
        self.most.load(Ordering::Relaxed)
    }

    #[cold]
    fn note(&'static self) {
        HAS_REACHED.set(true);
        REACHED.with_borrow_mut(|reached| {
            if !reached.contains(&self) {
                reached.push(self);
            }
        });
    }
}

impl PartialEq for Limit {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Limit {}

/// Its value and what it counts, such as `65,536 open system calls` or `256 MiB of one file`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = self.most();
        match self.counts.strip_prefix("bytes") {
            Some(of) if most > 0 && most.is_multiple_of(1 << 20) => {
                write!(f, "{} MiB{of}", with_commas(most >> 20))
            }
            _ => write!(f, "{} {}", with_commas(most), self.counts),
        }
    }
}

/// A count with its thousands set apart.
pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    limit!(static APPLES = "apples", 2000, "apples", "the rest rot");
    limit!(static BASKET = "basket", 3 << 20, "bytes of one basket", "it spills");

    #[test]
    fn every_way_to_be_refused_leaves_a_note() {
        let ways: [fn(u64) -> bool; 4] = [
            |count| APPLES.allows(count),
            |count| APPLES.check(count).is_ok(),
            |count| APPLES.clamp(count) == count,
            |count| APPLES.take(0..count).count() as u64 == count,
        ];
        for is_allowed in ways {
            assert!(is_allowed(2000));
            assert!(Limit::take_reached().is_empty());
            assert!(!is_allowed(2001) && !is_allowed(3000));
            assert_eq!(Limit::take_reached(), [&APPLES]);
        }
    }

    #[test]
    fn each_is_listed_and_says_how_to_raise_it() {
        assert_eq!(Limit::all(), [&APPLES, &BASKET]);
        assert_eq!(APPLES.to_string(), "2,000 apples");
        assert_eq!(
            Exceeded(&BASKET).to_string(),
            "the limit of 3 MiB of one basket is reached, so it spills; REPRISE_LIMITS=basket=N \
             raises it"
        );
    }
}
