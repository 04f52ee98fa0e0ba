//! Receiver operating characteristics. A session is flagged if its score is greater than the
//! threshold.

/// A ROC curve, given by the scores of normal sessions and of attacks. Each list is in falling
/// order, and is not empty.
#[derive(Clone, Copy)]
pub struct Curve<'a> {
    pub normal: &'a [f64],
    pub attacks: &'a [f64],
}

/// The fractions of normal sessions and of attacks that one threshold flags.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, schemars::JsonSchema)]
pub struct Point {
    pub false_alarms: f64,
    pub detection: f64,
}

/// How many scores are greater than `score`, and how many are at least as great.
fn count_above(scores: &[f64], score: f64) -> [usize; 2] {
    [
        scores.partition_point(|&other| other > score),
        scores.partition_point(|&other| other >= score),
    ]
}

impl Curve<'_> {
    fn point(self, normal: usize, attacks: usize) -> Point {
        Point {
            false_alarms: normal as f64 / self.normal.len() as f64,
            detection: attacks as f64 / self.attacks.len() as f64,
        }
    }

    /// The area under the curve: the chance that an attack outscores a normal session, with half
    /// for a tie.
    pub fn area(self) -> f64 {
        let halves_lost = self
            .attacks
            .iter()
            .flat_map(|&score| count_above(self.normal, score));
        let pairs = self.normal.len() as f64 * self.attacks.len() as f64;
        1.0 - halves_lost.map(|count| count as u128).sum::<u128>() as f64 / (2.0 * pairs)
    }

    /// The lowest threshold that raises no more than this fraction of false alarms, and its point.
    /// The threshold is `None` if every session may be flagged.
    pub fn at(self, false_alarms: f64) -> (Option<f64>, Point) {
        let allowed = (false_alarms * self.normal.len() as f64 + 1e-9) as usize;
        let threshold = self.normal.get(allowed).copied();
        let flagged = |scores: &[f64]| {
            threshold.map_or(scores.len(), |threshold| count_above(scores, threshold)[0])
        };
        (
            threshold,
            self.point(flagged(self.normal), flagged(self.attacks)),
        )
    }

    /// The curve's corners. Where an attack ties with a normal session, the curve runs diagonally.
    pub fn points(self) -> Vec<Point> {
        let mut corners = vec![(0, 0)];
        for equals in self.attacks.chunk_by(|a, b| a == b) {
            let [before, after] = count_above(self.normal, equals[0]);
            let &(last, found) = &corners[corners.len() - 1];
            if before > last {
                corners.push((before, found));
            } else if after == last && corners.len() > 1 && corners[corners.len() - 2].0 == last {
                corners.pop();
            }
            corners.push((after, found + equals.len()));
        }
        corners.push((self.normal.len(), self.attacks.len()));
        corners.dedup();
        corners
            .into_iter()
            .map(|(normal, attacks)| self.point(normal, attacks))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_counting_every_pair_and_trying_every_threshold() {
        let mut random = fastrand::Rng::with_seed(98);
        for _ in 0..500 {
            let levels = random.i32(1..40);
            let [normal, attacks] = [(); 2].map(|()| {
                let mut scores = Vec::from_iter(
                    (0..random.usize(1..60)).map(|_| f64::from(random.i32(-3..levels))),
                );
                scores.sort_by(|a, b| b.total_cmp(a));
                scores
            });
            let curve = Curve {
                normal: &normal,
                attacks: &attacks,
            };
            let wins = attacks.iter().flat_map(|a| {
                normal
                    .iter()
                    .map(move |n| f64::from(a > n) + f64::from(a >= n))
            });
            let by_pairs = wins.sum::<f64>() / (2 * normal.len() * attacks.len()) as f64;
            let strip = |ends: &[Point]| {
                (ends[1].false_alarms - ends[0].false_alarms)
                    * (ends[0].detection + ends[1].detection)
            };
            let by_strips = curve.points().windows(2).map(strip).sum::<f64>() / 2.0;
            assert!(
                (curve.area() - by_pairs).abs() < 1e-12 && (by_strips - by_pairs).abs() < 1e-12
            );

            let rate = random.f64();
            let above = |scores: &[f64], bar| {
                scores.iter().filter(|&&it| it > f64::from(bar)).count() as f64
                    / scores.len() as f64
            };
            let best = (-4..levels)
                .find(|&bar| above(&normal, bar) <= rate)
                .map(|bar| above(&attacks, bar));
            assert_eq!(Some(curve.at(rate).1.detection), best);
        }
    }
}
