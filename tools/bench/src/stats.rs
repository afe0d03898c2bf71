//! Rounds, medians and spread.
//!
//! Contenders take turns in many short rounds, so a slow moment on the machine costs them all alike,
//! and a ratio is the median of each round's own ratio.

use std::fmt;

use anyhow::Result;
use rand::seq::SliceRandom;

/// Runs every contender once a round, in a new order each time, after one round that isn't counted.
/// Returns each contender's samples.
pub fn interleave<T>(
    rounds: usize,
    contenders: usize,
    mut run: impl FnMut(usize) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<Vec<T>> = (0..contenders).map(|_| Vec::new()).collect();
    let mut order: Vec<usize> = (0..contenders).collect();
    for round in 0..=rounds {
        order.shuffle(&mut rand::rng());
        for &contender in &order {
            let sample = run(contender)?;
            if round > 0 {
                samples[contender].push(sample);
            }
        }
    }
    Ok(samples)
}

/// One figure a round. It is never empty.
#[derive(Clone, Debug)]
pub struct Series(pub Vec<f64>);

impl Series {
    /// One series for each contender, of the figure that `pick` takes from a sample.
    pub fn each<T>(samples: &[Vec<T>], pick: impl Fn(&T) -> f64) -> Vec<Self> {
        samples.iter().map(|rounds| Self(rounds.iter().map(&pick).collect())).collect()
    }

    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, over the rounds, of this series divided by `other`.
    pub fn over(&self, other: &Self) -> f64 {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect()).median()
    }
}

/// The median, and half the interquartile range as a share of it.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread = (self.quantile(0.75) - self.quantile(0.25)) / 2.0 / self.median();
        write!(f, "{} ±{:.0}%", figure(self.median()), spread * 100.0)
    }
}

/// A number with no more decimals than a measurement deserves.
pub fn figure(number: f64) -> String {
    let decimals = usize::from(number.abs() < 100.0) + usize::from(number.abs() < 10.0);
    format!("{number:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disturbed_round_moves_neither_median_nor_ratio() {
        let ours = Series(vec![190.0, 200.0, 9000.0, 210.0, 180.0]);
        let theirs = Series(vec![95.0, 100.0, 100.0, 105.0, 90.0]);
        assert_eq!(ours.to_string(), "200 ±5%");
        assert_eq!(ours.over(&theirs), 2.0);
    }

    #[test]
    fn everyone_runs_once_a_round_and_the_first_round_is_dropped() {
        let mut turns = 0;
        let samples = interleave(3, 4, |_| {
            turns += 1;
            Ok((turns - 1) / 4)
        });
        assert_eq!(samples.unwrap(), vec![vec![1, 2, 3]; 4]);
    }
}
