//! How often the recorder stops a running guest. Times are in nanoseconds.

pub(crate) const MILLISECOND: u64 = 1_000_000;
/// The longest that the recorder goes without a look at its clock.
pub(crate) const POLL_INTERVAL: u64 = 250 * MILLISECOND;

/// How long to wait after a landmark, or after an interrupt of a busy guest, that took `cost`.
/// Twenty times as long keeps such pauses under 5% of the run, and the cap keeps the guest
/// responsive.
pub(crate) fn spacing(cost: u64) -> u64 {
    cost.saturating_mul(20).min(100 * MILLISECOND)
}
