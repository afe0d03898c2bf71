//! How long recent loads took, and what that predicts.

use std::collections::VecDeque;

use crate::time::Span;

const KEPT: usize = 128;
/// Fewer loads than this predict nothing.
const FEWEST: usize = 3;
/// A load counts for at most this many times the slow ones, or one that hung would pass for the pace.
const OUTLIER: u64 = 3;
/// Standard deviations that are added to an expected wait, so that few who are let in are let down.
const MARGIN: f64 = 2.0;

#[derive(Default)]
pub(crate) struct LoadTimes {
    recent: VecDeque<Span>,
    /// Worked out when it is first asked for after a change.
    summary: Option<Summary>,
}

#[derive(Clone, Copy, Default)]
struct Summary {
    slow: Span,
    slowest: Span,
    mean_ms: f64,
    deviation_ms: f64,
}

impl LoadTimes {
    pub fn add(&mut self, took: Span) {
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(took);
        self.summary = None;
    }

    pub fn mean_ms(&mut self) -> f64 {
        self.summary().mean_ms
    }

    /// The time in which nine in ten ended. Zero while too few have.
    pub fn slow(&mut self) -> Span {
        if self.recent.len() < FEWEST { Span::ZERO } else { self.summary().slow }
    }

    /// The time in which all but the outliers ended. Zero while too few have.
    pub fn slowest(&mut self) -> Span {
        if self.recent.len() < FEWEST { Span::ZERO } else { self.summary().slowest }
    }

    /// How long it will seldom take for more than `loads` to end, `places` at a time. Zero while too few have.
    pub fn time_for(&mut self, loads: usize, places: u32) -> Span {
        if self.recent.len() < FEWEST {
            return Span::ZERO;
        }
        let (Summary { mean_ms, deviation_ms, .. }, loads) = (self.summary(), loads as f64);
        // The loads to come vary, and so does the mean of a sample.
        let spread = deviation_ms * (loads + loads * loads / self.recent.len() as f64).sqrt();
        Span::from_millis(((loads * mean_ms + MARGIN * spread) / f64::from(places)) as u64)
    }

    fn summary(&mut self) -> Summary {
        *self.summary.get_or_insert_with(|| {
            let mut times: Vec<_> = self.recent.iter().map(|took| took.millis()).collect();
            let Some(rank) = (times.len() * 9).div_ceil(10).checked_sub(1) else { return Summary::default() };
            let slow = *times.select_nth_unstable(rank).1;
            let capped = || times.iter().map(|&ms| ms.min(slow.max(1).saturating_mul(OUTLIER)) as f64);
            let mean_ms = capped().sum::<f64>() / times.len() as f64;
            let variance = capped().map(|ms| (ms - mean_ms).powi(2)).sum::<f64>() / times.len() as f64;
            let slowest = Span::from_millis(capped().fold(0.0, f64::max) as u64);
            Summary { slow: Span::from_millis(slow), slowest, mean_ms, deviation_ms: variance.sqrt() }
        })
    }
}
