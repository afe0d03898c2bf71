//! The counters behind `INFO cacheshield`.

use crate::reply::State;
use crate::time::Span;

/// The upper bounds of the load-time histogram, in milliseconds.
const LOAD_BUCKETS: [u64; 13] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    reads: [u64; State::ALL.len()],
    pub grants: u64,
    pub early_refreshes: u64,
    /// Grants to a waiter, or after a lease ran out unfilled.
    pub takeovers: u64,
    pub fills: u64,
    pub fills_refused: u64,
    pub leases_evicted: u64,
    pub backoffs: u64,
    pub passes: u64,
    pub negative_capped: u64,
    pub limit_refused: u64,
    pub tag_invalidations: u64,
    /// Entries and fills that were dropped only because the log of tags no longer reached back to them.
    pub tag_drops_forgotten: u64,
    pub guard_rejections: u64,
    pub guard_bypasses: u64,
    /// The last place counts the loads that are slower than every bound.
    loads: [u64; LOAD_BUCKETS.len() + 1],
    load_ms_sum: u64,
    origin_ms_saved: u64,
}

impl Stats {
    #[inline]
    pub fn count_read(&mut self, state: State) {
        self.reads[state as usize] += 1;
    }

    /// `readers` were served a value whose load `took` that long.
    #[inline]
    pub(crate) fn count_saving(&mut self, took: Span, readers: usize) {
        // The server would show a larger number as negative.
        let saved = self.origin_ms_saved.saturating_add(took.millis().saturating_mul(readers as u64));
        self.origin_ms_saved = saved.min(i64::MAX.cast_unsigned());
    }

    pub(crate) fn count_load(&mut self, took: Span) {
        self.loads[LOAD_BUCKETS.partition_point(|&bound| bound < took.millis())] += 1;
        self.load_ms_sum = self.load_ms_sum.saturating_add(took.millis());
    }

    /// Every counter by its `INFO` name. The histogram's buckets are cumulative.
    pub fn fields(&self) -> Vec<(String, u64)> {
        let reads = State::ALL.map(|state| (format!("reads_{}", state.name()), self.reads[state as usize]));
        let counters = [
            ("grants", self.grants),
            ("early_refreshes", self.early_refreshes),
            ("takeovers", self.takeovers),
            ("fills", self.fills),
            ("fills_refused", self.fills_refused),
            ("leases_evicted", self.leases_evicted),
            ("backoffs", self.backoffs),
            ("passes", self.passes),
            ("negative_capped", self.negative_capped),
            ("limit_refused", self.limit_refused),
            ("tag_invalidations", self.tag_invalidations),
            ("tag_drops_forgotten", self.tag_drops_forgotten),
            ("guard_rejections", self.guard_rejections),
            ("guard_bypasses", self.guard_bypasses),
            ("origin_ms_saved", self.origin_ms_saved),
            ("load_ms_sum", self.load_ms_sum),
        ];
        let bounds = LOAD_BUCKETS.iter().map(u64::to_string).chain(["inf".to_owned()]);
        let histogram = bounds.zip(self.loads).scan(0, |total, (bound, count)| {
            *total += count;
            Some((format!("load_ms_le_{bound}"), *total))
        });
        reads
            .into_iter()
            .chain(counters.map(|(name, count)| (name.to_owned(), count)))
            .chain(histogram)
            .collect()
    }
}
