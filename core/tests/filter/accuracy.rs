//! No false negatives, and no more false positives than were asked for. Seeds are fixed, so the counts are too.

use cacheshield_core::filter::{Allowance, Bloom, Heap, Spec};

use crate::fill;

#[derive(Clone, Copy, Debug)]
enum Ids {
    Sequential,
    Uuids,
    SharedPrefix,
}

const ALL_IDS: [Ids; 3] = [Ids::Sequential, Ids::Uuids, Ids::SharedPrefix];

/// An endless run of distinct ids, made in place because the low rates need many millions.
struct Run {
    ids: Ids,
    id: Vec<u8>,
    random: u128,
}

impl Run {
    fn new(ids: Ids) -> Self {
        let id = match ids {
            Ids::Sequential => b"0".to_vec(),
            Ids::Uuids => b"00000000-0000-4000-8000-000000000000".to_vec(),
            Ids::SharedPrefix => {
                ["https://shop.example/catalogue/".repeat(8), "0".repeat(10)].concat().into()
            }
        };
        Self { ids, id, random: 1 }
    }

    fn next(&mut self) -> &[u8] {
        if let Ids::Uuids = self.ids {
            self.random = self.random.wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645).wrapping_add(1);
            for (i, at) in (0..8).chain(24..36).enumerate() {
                self.id[at] = b"0123456789abcdef"[(self.random >> (48 + 4 * i)) as usize & 15];
            }
        } else if let Some(at) = self.id.iter().rposition(|&digit| digit != b'9') {
            self.id[at] += 1;
            self.id[at + 1..].fill(b'0');
        } else {
            self.id.fill(b'0');
            self.id.insert(0, b'1');
        }
        &self.id
    }
}

/// A filter of the first `items` ids, all found again, and the run of the ids that follow.
fn filled(spec: Spec, seed: u64, ids: Ids, items: u64) -> (Bloom<Heap>, Run) {
    let mut bloom = Bloom::new(&spec.plan(seed), Allowance::UNLIMITED).unwrap();
    let mut run = Run::new(ids);
    fill(&mut bloom, (0..items).map(|_| run.next().to_vec())).unwrap();
    let mut again = Run::new(ids);
    assert!((0..items).all(|_| bloom.contains(again.next())), "a false negative with {spec:?}, {ids:?}");
    (bloom, run)
}

/// Probes `filters` filters with absent ids, enough for about `expected` false positives at the rate asked for.
/// Answers the measured rate as a share of that one.
fn measure(spec: Spec, ids: Ids, items: u64, filters: u64, expected: f64) -> f64 {
    let probes = (expected / spec.rate()) as u64 / filters;
    let (mut positives, mut predicted) = (0.0, 0.0);
    for seed in 0..filters {
        let (bloom, mut absent) = filled(spec, seed, ids, items);
        positives += (0..probes).filter(|_| bloom.contains(absent.next())).count() as f64;
        predicted += bloom.error_rate(usize::MAX) * probes as f64;
    }
    let case =
        format!("{spec:?}, {items} {ids:?}: {positives} of {expected}, and the bits say {predicted:.1}");
    println!("{case}");
    assert!(positives <= expected + 3.5 * expected.sqrt(), "{case}");
    // Agreement with the bits shows that positions are drawn as independently as the sizing assumes.
    assert!((positives - predicted).abs() <= 4.0 * predicted.sqrt() + 2.0, "{case}");
    assert!(predicted <= expected * 1.02, "{case}");
    positives / expected
}

/// Each rate, with as many false positives as a quick test can wait for.
const RATES: [(f64, f64); 5] = [(1e-2, 10_000.0), (1e-3, 2000.0), (1e-4, 400.0), (1e-5, 100.0), (1e-6, 25.0)];

#[test]
fn the_rate_holds_at_capacity() {
    for (rate, expected) in RATES {
        for ids in ALL_IDS {
            let share = measure(Spec::new(rate, 200_000, 0).unwrap(), ids, 200_000, 1, expected);
            assert!(share > 0.4, "{rate} wastes memory: {share}");
        }
    }
}

#[test]
fn the_rate_holds_after_hundredfold_growth() {
    for (rate, expected) in RATES {
        for ids in ALL_IDS {
            measure(Spec::new(rate, 2000, 2).unwrap(), ids, 200_000, 1, expected / 4.0);
        }
    }
}

#[test]
fn the_rate_holds_for_capacity_ten() {
    for (rate, expected) in RATES {
        measure(Spec::new(rate, 10, 0).unwrap(), Ids::Sequential, 10, 100, expected);
        measure(Spec::new(rate, 10, 2).unwrap(), Ids::Sequential, 1000, 100, expected / 4.0);
    }
}

#[test]
fn expansion_one_holds_the_rate_and_stays_shallow() {
    for rate in [1e-2, 1e-4] {
        measure(Spec::new(rate, 10, 1).unwrap(), Ids::Sequential, 1000, 10, 50.0);
    }
    let (bloom, _) = filled(Spec::new(0.01, 10, 1).unwrap(), 0, Ids::Sequential, 50_000);
    assert!(bloom.layers() < 150 && bloom.error_rate(usize::MAX) < 0.01, "{} layers", bloom.layers());
    assert!(bloom.bytes() * 8 < bloom.capacity() * 40);
}

/// The bits give a filter's own rate exactly, at rates and in numbers that probing could never reach.
#[test]
fn nearly_every_single_filter_holds_its_rate() {
    for rate in [0.25, 1e-2, 1e-3, 1e-6, 1e-9, 1e-15] {
        for capacity in [1, 10, 30, 100, 1000] {
            let spec = Spec::new(rate, capacity, 0).unwrap();
            let over =
                |&seed: &u64| filled(spec, seed, Ids::Sequential, capacity).0.error_rate(usize::MAX) > rate;
            let count = (0..200).filter(over).count();
            assert!(count <= 6, "{count} of 200 filters of {spec:?} are over their rate");
        }
    }
}

#[test]
fn a_layer_filled_to_its_count_holds_a_high_rate() {
    for rate in [0.25, 0.1, 0.01] {
        let mut bloom =
            Bloom::new(&Spec::new(rate, 300_000, 0).unwrap().plan(3), Allowance::UNLIMITED).unwrap();
        fill(&mut bloom, (0u64..).map(u64::to_le_bytes)).unwrap_err();
        assert_eq!(bloom.count(), 300_000);
        assert!(bloom.error_rate(usize::MAX) <= rate, "{} at {rate}", bloom.error_rate(usize::MAX));
    }
}

#[test]
fn as_accurate_as_the_bloomfilter_crate_with_a_tenth_more_bits_at_most() {
    for (rate, probes) in [(1e-2, 300_000), (1e-3, 1_000_000)] {
        let (ours, mut absent) = filled(Spec::new(rate, 100_000, 0).unwrap(), 0, Ids::Sequential, 100_000);
        let mut theirs =
            bloomfilter::Bloom::<[u8]>::new_for_fp_rate_with_seed(100_000, rate, &[7; 32]).unwrap();
        let mut present = Run::new(Ids::Sequential);
        (0..100_000).for_each(|_| theirs.set(present.next()));
        let (mut our_errors, mut their_errors) = (0.0, 0.0f64);
        for _ in 0..probes {
            let id = absent.next();
            our_errors += f64::from(ours.contains(id));
            their_errors += f64::from(theirs.check(id));
        }
        assert!(
            our_errors <= their_errors + 4.0 * their_errors.sqrt(),
            "{our_errors} against {their_errors}"
        );
        assert!(ours.bytes() as f64 * 8.0 <= 1.1 * theirs.len() as f64);
    }
}

/// Takes 550 MB and some minutes.
#[test]
#[ignore = "large: cargo test --release -p cacheshield-core --test filter -- --ignored"]
fn the_rate_holds_past_two_to_the_32_bits() {
    let spec = Spec::new(1e-6, 150_000_000, 0).unwrap();
    assert!(spec.plan(0).bytes() * 8 > 1 << 32);
    measure(spec, Ids::Sequential, spec.capacity(), 1, 100.0);
}
