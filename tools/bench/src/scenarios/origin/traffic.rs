//! The script of the run: who asks for what, and when. Times are seconds from the start.

use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;

/// Products have the ids from 1 to this.
pub const PRODUCTS: i32 = 10_000;
/// The front page: one key that a tenth of the requests want, and that is slow to compute.
pub const HOT: i32 = 0;

pub const HOT_EXPIRY: f64 = 5.0;
pub const MASS_EXPIRY: f64 = 12.0;
pub const FLUSH: f64 = 24.0;
const SCAN: std::ops::Range<f64> = 36.0..40.0;
pub const END: f64 = 45.0;

/// Names and spans. Those of an expiry start early, since early refresh acts before it.
pub const PHASES: [(&str, f64, f64); 5] = [
    ("steady", 0.0, HOT_EXPIRY - 3.0),
    ("hot key expires", HOT_EXPIRY - 3.0, MASS_EXPIRY - 1.0),
    ("all keys expire", MASS_EXPIRY - 1.0, FLUSH),
    ("flush", FLUSH, SCAN.start),
    ("scan of missing ids", SCAN.start, END),
];

/// When each of the phases after the first has its cause.
pub const EVENTS: [f64; 4] = [HOT_EXPIRY, MASS_EXPIRY, FLUSH, SCAN.start];

const RATE: f64 = 4000.0;
const SCAN_RATE: f64 = 1500.0;

pub struct Request {
    pub due: f64,
    pub id: i32,
}

/// Products are wanted by Zipf's law. The scan comes on top of the usual traffic, and never repeats an id.
pub fn requests() -> Vec<Request> {
    let mut rng = StdRng::seed_from_u64(1);
    let zipf =
        WeightedIndex::new((1..=PRODUCTS).map(|rank| 1.0 / f64::from(rank))).expect("positive weights");
    let mut requests = Vec::new();
    for _ in 0..(END * RATE) as usize {
        let id = if rng.random_bool(0.1) { HOT } else { 1 + zipf.sample(&mut rng) as i32 };
        requests.push(Request { due: rng.random_range(0.0..END), id });
    }
    for id in (1_000_000..).take(((SCAN.end - SCAN.start) * SCAN_RATE) as usize) {
        requests.push(Request { due: rng.random_range(SCAN), id });
    }
    requests.sort_by(|a, b| a.due.total_cmp(&b.due));
    requests
}

/// The row that the origin holds for an id, which is about 300 bytes.
pub fn row(id: i32) -> Option<String> {
    (id <= PRODUCTS).then(|| format!("{id:010}").repeat(30))
}
