//! How many blocks a layer needs. The only floating-point decisions in the filter are made here, on the
//! primary; their results are stored and replicated, so this file may change without changing the format.
//!
//! An item sets `bits` bits, drawn with replacement, in each of `probes` blocks. Some blocks get more items
//! than others, so the textbook formula is too hopeful, and more so the lower the rate. [`BlockModel`] is
//! exact for one probe. One probe costs one cache miss, so a layer takes the fewest probes that keep it
//! within 9% of the textbook size: one down to about 0.1%, two down to about 1e-6, and so on.

use std::f64::consts::LN_2;

use super::{BLOCK_BYTES, FilterError};

const BLOCK_BITS: f64 = (BLOCK_BYTES * 8) as f64;

/// What a user asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    rate: f64,
    capacity: u64,
    expansion: u16,
}

impl Default for Spec {
    /// RedisBloom's defaults.
    fn default() -> Self {
        Self { rate: 0.01, capacity: 100, expansion: 2 }
    }
}

impl Spec {
    pub const MIN_RATE: f64 = 1e-15;
    /// A higher rate is served at this one.
    const MAX_RATE: f64 = 0.25;
    pub const MAX_CAPACITY: u64 = 1 << 48;
    pub const MAX_EXPANSION: u16 = 32768;
    /// Every look-up visits every layer, so an expansion of 1 turns into 2 after this many.
    const EQUAL_LAYERS: usize = 128;

    /// An `expansion` of 0 makes a filter that never grows.
    pub fn new(rate: f64, capacity: u64, expansion: u64) -> Result<Self, FilterError> {
        if !(Self::MIN_RATE..1.0).contains(&rate) {
            return Err(FilterError::Rate);
        }
        if !(1..=Self::MAX_CAPACITY).contains(&capacity) {
            return Err(FilterError::Capacity);
        }
        match u16::try_from(expansion) {
            Ok(expansion @ ..=Self::MAX_EXPANSION) => {
                Ok(Self { rate: rate.min(Self::MAX_RATE), capacity, expansion })
            }
            _ => Err(FilterError::Expansion),
        }
    }

    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// The capacity of the first layer.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn expansion(&self) -> u16 {
        self.expansion
    }

    /// Sizes a new filter.
    pub fn plan(self, seed: u64) -> Plan {
        let share = if self.expansion == 0 { 1.0 } else { 0.5 };
        Plan { seed, spec: self, first: Shape::holding(self.capacity, self.rate * share) }
    }

    /// Sizes the layer that follows `layers` others, which hold `total` items, `last` of them in the newest.
    ///
    /// The layers' rates add up, so each gets a share of the rate asked for, and the shares never reach 1.
    /// They halve from layer to layer, unless the layers are of equal size. Halving would then cost each
    /// layer 1.44 bits an item more than the last, so those get 1/2, 1/6, 1/12, 1/20 and so on.
    pub(super) fn next_layer(&self, layers: usize, total: u64, last: u64) -> Result<Shape, FilterError> {
        let factor = if self.expansion == 1 && layers >= Self::EQUAL_LAYERS { 2 } else { self.expansion };
        let capacity = last.saturating_mul(factor.into());
        if capacity == 0 || layers >= Shape::MAX_LAYERS {
            return Err(FilterError::Full);
        }
        let capacity = capacity.min(Self::MAX_CAPACITY);
        let unspent = |layers: usize, total: u64| {
            0.5f64.powi(layers as i32).max(self.capacity as f64 / (total + self.capacity) as f64)
        };
        let share = unspent(layers, total) - unspent(layers + 1, total + capacity);
        Ok(Shape::holding(capacity, self.rate * share))
    }
}

/// Everything that makes an empty filter the same on every node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub(super) seed: u64,
    pub(super) spec: Spec,
    pub(super) first: Shape,
}

impl Plan {
    /// The size of the filter's bits.
    pub fn bytes(&self) -> u64 {
        self.first.bytes()
    }
}

/// The dimensions of one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(super) capacity: u64,
    pub(super) blocks: u64,
    /// How many blocks an item touches.
    pub(super) probes: u8,
    /// How many bits it sets in each.
    pub(super) bits: u8,
}

impl Shape {
    pub(super) const MAX_LAYERS: usize = 200;
    /// Low enough that the bytes of all layers add up without overflow.
    pub(super) const MAX_BLOCKS: u64 = 1 << 48;
    pub(super) const MAX_PROBES: u8 = 32;
    /// Two draws of 64 bits give 14 positions of 9 bits.
    pub(super) const MAX_BITS: u8 = 14;

    pub fn bytes(&self) -> u64 {
        self.blocks * BLOCK_BYTES as u64
    }

    /// The shape that errs at most at `rate` when it holds `capacity` items.
    fn holding(capacity: u64, rate: f64) -> Self {
        let rate = rate.max(1e-60);
        let asked = capacity as f64;
        // An item that looks present is not counted, so a full layer has absorbed a few more than its
        // capacity. And a filter's own rate strays from the mean by a share that shrinks as the root of its
        // size: three roots of headroom keep small ones under the rate, and cost large ones nothing.
        let items = asked / (1.0 - rate / 2.0) + 3.0 * asked.sqrt();
        let textbook = -rate.ln() / (LN_2 * LN_2) / BLOCK_BITS;
        let budget = (textbook * (1.09 * asked).max(1.045 * items)).ceil() as u64;

        let blocks_for = |probes: u8| {
            let target = rate.powf(1.0 / f64::from(probes));
            // Crowded blocks favour slightly fewer bits than the textbook's log2(1 / rate).
            let bits = (-0.93 * target.log2()).round().clamp(1.0, Self::MAX_BITS.into()) as u8;
            let model = BlockModel::new(bits);
            let holds = |blocks| model.rate(items * f64::from(probes), blocks) <= target;
            let enough = if holds(budget) { budget } else { budget * 2 };
            let blocks = least((textbook * asked) as u64, enough, holds);
            Self { capacity, blocks: blocks.min(Self::MAX_BLOCKS), probes, bits }
        };
        // The model's alternating sum is precise only down to about 1e-6 a probe.
        let fewest = (rate.log10() / -6.0).ceil() as u8;
        let mut shape = blocks_for(fewest);
        while shape.blocks > budget && shape.bits > 4 && shape.probes < Self::MAX_PROBES {
            shape = blocks_for(shape.probes + 1);
        }
        shape
    }
}

/// The least number above `fails`, and at most `passes`, for which a monotonic test holds.
fn least(mut fails: u64, mut passes: u64, holds: impl Fn(u64) -> bool) -> u64 {
    while passes - fails > 1 {
        let middle = fails.midpoint(passes);
        *(if holds(middle) { &mut passes } else { &mut fails }) = middle;
    }
    passes
}

/// The chance that a probe finds all its bits set.
///
/// A probe names `d` distinct bits with a known chance. By inclusion and exclusion, those are all set with
/// chance `Σ (-1)^i C(d, i) P(i given bits are all clear)`, and `i` given bits are clear when every insertion
/// either chose another block or missed them with each of its draws.
struct BlockModel {
    /// For each `i`: its coefficient summed over `d`, and the chance that an insertion in the block hits one of
    /// `i` given bits.
    terms: Vec<(f64, f64)>,
}

impl BlockModel {
    fn new(bits: u8) -> Self {
        // Each draw either repeats one of the `i` bits already named or adds one. Carrying that through the
        // sum leaves, as the coefficient of `i`, the signed mean of C(d, i).
        let mut coefficients = vec![0.0; usize::from(bits) + 1];
        coefficients[0] = 1.0;
        for _ in 0..bits {
            for i in (1..coefficients.len()).rev() {
                let fresh = (BLOCK_BITS - (i - 1) as f64) / BLOCK_BITS;
                coefficients[i] =
                    coefficients[i] * (1.0 - i as f64 / BLOCK_BITS) - coefficients[i - 1] * fresh;
            }
        }
        let hit = |i: usize| 1.0 - (1.0 - i as f64 / BLOCK_BITS).powi(bits.into());
        Self { terms: coefficients.into_iter().enumerate().map(|(i, weight)| (weight, hit(i))).collect() }
    }

    fn rate(&self, insertions: f64, blocks: u64) -> f64 {
        let clear = |hit: f64| (insertions * (-hit / blocks as f64).ln_1p()).exp();
        self.terms.iter().map(|&(weight, hit)| weight * clear(hit)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same chance by brute force: the distribution of a block's set bits, draw by draw.
    fn rate_by_counting(bits: u8, insertions: u32, blocks: u64) -> f64 {
        let here = 1.0 / blocks as f64;
        let mut set = [0.0; 513];
        set[0] = 1.0;
        let mut weight = (1.0 - here).powi(insertions as i32);
        let mut rate = 0.0;
        for load in 0..insertions.min(300) {
            let all_set = |(x, chance): (usize, &f64)| chance * (x as f64 / 512.0).powi(bits.into());
            rate += weight * set.iter().enumerate().map(all_set).sum::<f64>();
            weight *= f64::from(insertions - load) / f64::from(load + 1) * here / (1.0 - here);
            for _ in 0..bits {
                for x in (1..=512).rev() {
                    set[x] = set[x] * x as f64 / 512.0 + set[x - 1] * (513 - x) as f64 / 512.0;
                }
                set[0] = 0.0;
            }
        }
        rate
    }

    #[test]
    fn the_closed_form_matches_brute_force() {
        for (bits, insertions, blocks) in [(1, 900, 9), (6, 5000, 97), (9, 33_000, 1000), (14, 14_000, 1000)]
        {
            let ratio = BlockModel::new(bits).rate(insertions.into(), blocks)
                / rate_by_counting(bits, insertions, blocks);
            assert!((ratio - 1.0).abs() < 1e-4, "{bits} bits: {ratio}");
        }
    }

    #[test]
    fn at_most_a_tenth_more_bits_than_a_textbook_filter() {
        for rate in [0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 1e-15] {
            for capacity in [10_000, 100_000, 1_000_000, 50_000_000, 1 << 40] {
                // RedisBloom gives the first layer of a scaling filter half the rate too.
                for (expansion, share) in [(0, 1.0), (2, 0.5)] {
                    let plan = Spec::new(rate, capacity, expansion).unwrap().plan(0);
                    let textbook = -(rate * share).ln() / (LN_2 * LN_2) * capacity as f64;
                    let ratio = plan.bytes() as f64 * 8.0 / textbook;
                    assert!(ratio <= 1.1 || rate == 0.1 && ratio < 1.11, "{plan:?}: {ratio}");
                }
            }
        }
    }

    #[test]
    fn common_rates_cost_one_cache_line() {
        for (rate, expansion) in [(0.01, 0), (0.01, 2), (0.001, 0)] {
            assert_eq!(Spec::new(rate, 1_000_000, expansion).unwrap().plan(0).first.probes, 1);
        }
    }

    #[test]
    fn all_layers_together_stay_under_the_rate() {
        for rate in [0.9, 0.2, 1e-2, 1e-6, 1e-15] {
            for (capacity, expansion) in [(1, 1), (10, 1), (1, 2), (1000, 3), (7, 32768)] {
                let spec = Spec::new(rate, capacity, expansion).unwrap();
                let mut shape = spec.plan(0).first;
                let (mut layers, mut total, mut sum) = (0, 0, 0.0);
                while shape.bytes() < 1 << 40 {
                    let insertions = shape.capacity as f64 * f64::from(shape.probes);
                    sum +=
                        BlockModel::new(shape.bits).rate(insertions, shape.blocks).powi(shape.probes.into());
                    (layers, total) = (layers + 1, total + shape.capacity);
                    shape = spec.next_layer(layers, total, shape.capacity).unwrap();
                }
                assert!(sum <= rate, "{spec:?}: {sum} after {layers} layers");
            }
        }
    }

    #[test]
    fn absurd_requests_are_errors() {
        for rate in [0.0, -0.1, 1.0, 1e-16, f64::NAN, f64::INFINITY] {
            assert_eq!(Spec::new(rate, 1, 2), Err(FilterError::Rate));
        }
        assert_eq!(Spec::new(0.1, 0, 2), Err(FilterError::Capacity));
        assert_eq!(Spec::new(0.1, u64::MAX, 2), Err(FilterError::Capacity));
        assert_eq!(Spec::new(0.1, 1, 32769), Err(FilterError::Expansion));
        assert!(Spec::new(1e-15, Spec::MAX_CAPACITY, 2).unwrap().plan(0).bytes() > 1 << 50);
    }
}
