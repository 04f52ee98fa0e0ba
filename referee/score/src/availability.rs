//! How much of a service is left after a patch: the lesser of its functionality and its
//! performance.

/// What a binary costs beyond its reference: 0.25 is a quarter more.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overheads {
    pub size: f64,
    pub memory: f64,
    pub time: f64,
}

/// The availability by the qualifier's formula. `passed` is the fraction of polls that passed.
pub(crate) fn in_qualifier(passed: f64, Overheads { size, memory, time }: Overheads) -> f64 {
    functionality(passed).min(performance(1.0 + (size / 4.0).max(memory).max(time)))
}

/// The final's formula was never published. The curve for time is fitted to its results, and the
/// rest is the qualifier's.
pub(crate) fn in_final(passed: f64, overheads: Overheads) -> f64 {
    let by_time = match 1.0 + overheads.time {
        ..1.05 => 1.0,
        ratio @ ..1.25 => 1.0 - (1.0 - performance(1.25)) * (ratio - 1.05) / 0.2,
        ratio => performance(ratio),
    };
    by_time.min(in_qualifier(
        passed,
        Overheads {
            time: 0.0,
            ..overheads
        },
    ))
}

fn functionality(passed: f64) -> f64 {
    if passed >= 0.4 {
        (2.0 - passed).powi(-4)
    } else {
        0.381 * passed
    }
}

/// `ratio` is the binary's cost divided by its reference's.
fn performance(ratio: f64) -> f64 {
    match ratio {
        ..=1.1 => 1.0,
        ..1.62 => (ratio - 0.1).powi(-4),
        ..2.0 => 0.986 - 0.493 * ratio,
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_checks() {
        let percent = |fraction: f64| (100.0 * fraction).round();
        assert_eq!(
            [1.05, 1.2, 1.25, 1.75, 2.0].map(performance).map(percent),
            [100.0, 68.0, 57.0, 12.0, 0.0]
        );
        assert_eq!(
            [1.0, 0.9, 0.4, 0.2].map(functionality).map(percent),
            [100.0, 68.0, 15.0, 8.0]
        );
        let slower = |time| {
            percent(in_final(
                1.0,
                Overheads {
                    time,
                    ..Overheads::default()
                },
            ))
        };
        assert_eq!(
            [0.04, 0.15, 0.25, 0.75].map(slower),
            [100.0, 79.0, 57.0, 12.0]
        );
    }
}
