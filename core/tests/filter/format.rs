//! The stored format: pinned by golden files, and safe against any bytes.

use cacheshield_core::filter::{
    Allowance, Build, BuildToken, Distrust, Filter, FilterChange, FilterError, Heap, Journal, Spec,
    TrustEpochs,
};
use cacheshield_core::time::Instant;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::at;

/// The changes, one a line in hex, that made [`GOLDEN`]. They carry its seeds and sizes, so these files pin the
/// encodings and the hashing, and leave the sizing free to improve.
const CHANGES: &str = include_str!("golden/v1.changes");
/// A filter in mid-rebuild that holds [`items`]: the header, then the chunks.
const GOLDEN: &[u8] = include_bytes!("golden/v1.filter");

/// Lengths that reach every branch of XXH3.
fn items() -> Vec<Vec<u8>> {
    (0..300).map(|length| (0..length).map(|i| (i * 7 + length) as u8).collect()).collect()
}

fn apply(
    filter: &mut Option<Filter<Heap>>,
    change: FilterChange,
    data: &[Vec<u8>],
) -> Result<(), FilterError> {
    let data = data.iter().map(Vec::as_slice);
    let made = change.apply(
        filter.as_mut(),
        data,
        Allowance { cap: 1 << 22, ..Allowance::UNLIMITED },
        &mut Journal::default(),
    )?;
    *filter = made.or(filter.take());
    Ok(())
}

fn golden_changes() -> impl Iterator<Item = Vec<u8>> {
    CHANGES.lines().map(|line| hex::decode(line).unwrap())
}

fn replayed() -> Filter<Heap> {
    let mut filter = None;
    for bytes in golden_changes() {
        let change = FilterChange::decode(&bytes).unwrap();
        assert_eq!(change.encode(), bytes);
        let data = if change == FilterChange::Add { items() } else { Vec::new() };
        apply(&mut filter, change, &data).unwrap();
    }
    filter.unwrap()
}

pub fn stored(filter: &Filter<Heap>) -> Vec<u8> {
    [filter.header(), filter.chunks().collect::<Vec<_>>().concat()].concat()
}

#[test]
fn the_golden_changes_make_the_golden_filter() {
    assert!(stored(&replayed()) == GOLDEN, "the stored format changed: give it a new version");
}

#[test]
fn the_golden_filter_loads_and_finds_its_items() {
    let model = replayed();
    let (header, mut bits) = GOLDEN.split_at(model.header().len());
    let mut filter = Filter::<Heap>::from_header(header).unwrap();
    for length in model.chunks().map(<[u8]>::len) {
        assert_eq!(filter.live().err(), Some(FilterError::Incomplete));
        filter.push_chunk(bits.split_off(..length).unwrap()).unwrap();
    }
    let live = filter.live().unwrap();
    assert_eq!((live.layers(), live.count()), (4, 300));
    assert!(items().iter().all(|item| live.contains(item) && filter.building().contains(item)));
    assert_eq!(filter.standing.trust(TrustEpochs::new().of(0)), Err(Distrust::Restored));
    assert_eq!(filter.push_chunk(&[0; 64]), Err(FilterError::Corrupt("too many chunks")));
}

#[test]
fn a_half_restored_filter_answers_nothing_and_cannot_be_trusted() {
    let epoch = TrustEpochs::new().of(0);
    let plan = Spec::new(0.01, 2_000_000, 0).unwrap().plan(1);
    let whole = Filter::<Heap>::create(plan, Allowance::UNLIMITED, &mut Journal::default()).unwrap();
    let chunks: Vec<_> = whole.chunks().map(<[u8]>::to_vec).collect();
    assert_eq!(chunks.len(), 3);

    let mut stored_filter = None;
    apply(&mut stored_filter, FilterChange::Load, &[whole.header()]).unwrap();
    assert!(stored_filter.as_ref().unwrap().memory() < 1000, "a header allocates no bits");
    apply(&mut stored_filter, FilterChange::Chunk(0), &chunks[..1]).unwrap();
    assert!(apply(&mut stored_filter, FilterChange::Chunk(2), &chunks[2..]).is_err());
    assert!(apply(&mut stored_filter, FilterChange::Chunk(1), &chunks[2..]).is_err());
    assert_eq!(apply(&mut stored_filter, FilterChange::Add, &items()), Err(FilterError::Incomplete));
    for half in [&mut stored_filter.as_ref().unwrap().copy().unwrap(), stored_filter.as_mut().unwrap()] {
        assert!(half.trusted(epoch).is_none() && half.live().is_err());
        assert!(half.review(at(epoch, Instant::PAST), &mut Journal::default()).is_err());
    }
}

#[test]
fn damaged_bytes_are_refused_or_harmless() {
    let model = replayed();
    let epoch = TrustEpochs::new().of(0);
    let allowance = || Allowance { cap: 1 << 20, ..Allowance::UNLIMITED };
    let mut rng = StdRng::seed_from_u64(1);
    let mut damage = |mut bytes: Vec<u8>| {
        let at = rng.random_range(0..bytes.len());
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => bytes[at] = 0,
            _ => bytes[at] = rng.random(),
        }
        bytes
    };
    let (items, mut survivors) = (items(), 0);
    for round in 0..3000 {
        let mut stored_filter = Filter::from_header(&damage(model.header())).ok();
        if let Some(filter) = &mut stored_filter {
            model.chunks().try_for_each(|chunk| filter.push_chunk(chunk)).ok();
            assert!(filter.memory() < 2 * model.memory());
        }
        if let Ok(change) =
            FilterChange::decode(&damage(golden_changes().nth(round % CHANGES.lines().count()).unwrap()))
        {
            apply(&mut stored_filter, change, &[]).ok();
        }
        let mut journal = Journal::default();
        if let Some(Ok(reviewed)) =
            stored_filter.as_mut().map(|filter| filter.review(at(epoch, Instant::PAST), &mut journal))
        {
            reviewed
                .add(items.iter().map(|item| item.get(1..).unwrap_or(b"")), allowance, &mut journal, |_| {})
                .ok();
            survivors += 1;
        }
    }
    assert!(survivors > 100);
}

#[test]
#[ignore = "writes the golden files, for a new format version"]
fn write_golden_files() {
    let (epoch, allowance, mut journal) =
        (TrustEpochs::new().of(0), Allowance::UNLIMITED, Journal::default());
    let plan = |rate, capacity, seed| Spec::new(rate, capacity, 2).unwrap().plan(seed);
    let mut filter = Filter::<Heap>::create(plan(0.5, 1, 1), allowance, &mut journal).unwrap();
    let build = Build { token: BuildToken::draw(&mut rand::rng()), deadline: Instant::NEVER, inbox: None };
    filter
        .review(at(epoch, Instant::PAST), &mut journal)
        .unwrap()
        .begin(plan(0.5, 1, 2), build, allowance, &mut journal)
        .unwrap();
    let reviewed = filter.review(at(epoch, Instant::NEVER), &mut journal).unwrap();
    reviewed.begin(plan(1e-3, 30, 0x0123_4567_89ab_cdef), build, allowance, &mut journal).unwrap();
    filter.review(at(epoch, Instant::PAST), &mut journal).unwrap().commit(build.token.text(), &mut journal);
    filter
        .review(at(epoch, Instant::PAST), &mut journal)
        .unwrap()
        .begin(plan(1e-7, 200, 4), build, allowance, &mut journal)
        .unwrap();
    let reviewed = filter.review(at(epoch, Instant::PAST), &mut journal).unwrap();
    reviewed.add(items().iter().map(Vec::as_slice), || allowance, &mut journal, |_| {}).unwrap();
    journal.changes.push(FilterChange::Add);
    let lines: String = journal.changes.iter().map(|change| hex::encode(change.encode()) + "\n").collect();
    std::fs::write("tests/filter/golden/v1.changes", lines).unwrap();
    std::fs::write("tests/filter/golden/v1.filter", stored(&filter)).unwrap();
}
