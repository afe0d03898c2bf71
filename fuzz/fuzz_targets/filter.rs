//! The filter format: a header and chunks, then replicated changes. A filter that loads must save the same
//! bytes, find what is added to it, and never be trusted.
#![no_main]

use cacheshield_core::filter::{Allowance, BLOCK_BYTES, Filter, FilterChange, Heap, Journal, TrustEpochs};
use cacheshield_fuzz::within_budget;

/// Changes allocate what they name, as `RESERVE` does, so they get a small server.
const ALLOWANCE: Allowance = Allowance { cap: 1 << 16, free: 1 << 16, ..Allowance::UNLIMITED };

/// The next piece of the input. Its first byte gives its length in `unit`s.
fn piece<'a>(input: &mut &'a [u8], unit: usize) -> Option<&'a [u8]> {
    let len = usize::from(*input.split_off_first()?) * unit;
    input.split_off(..len)
}

fn load(input: &mut &[u8]) -> Option<Filter<Heap>> {
    let header = piece(input, 1)?;
    let mut filter = Filter::from_header(header).ok()?;
    assert_eq!(Filter::<Heap>::from_header(&filter.header()).unwrap().header(), filter.header());
    while filter.live().is_err() {
        let chunk = piece(input, BLOCK_BYTES)?;
        filter.push_chunk(chunk).ok()?;
        assert_eq!(filter.chunks().last(), Some(chunk));
    }
    Some(filter)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut rest, mut filter) = (input, None);
    within_budget(input, || filter = load(&mut rest));
    while let Some(Ok(change)) = piece(&mut rest, 1).map(FilterChange::decode) {
        let data = matches!(change, FilterChange::Add | FilterChange::Load | FilterChange::Chunk(_))
            .then(|| piece(&mut rest, 1));
        let item = data.flatten();
        let had_room =
            filter.as_ref().and_then(|filter| filter.live().ok()).is_some_and(|live| live.count() == 0);
        match change.apply(filter.as_mut(), item.into_iter(), ALLOWANCE, &mut Journal::default()) {
            Ok(Some(new)) => filter = Some(new),
            Ok(None) if change == FilterChange::Add && had_room => {
                assert!(filter.as_ref().unwrap().live().unwrap().contains(item.unwrap()));
            }
            _ => {}
        }
    }
    if let Some(filter) = filter {
        assert!(filter.trusted(TrustEpochs::new().of(0)).is_none());
        assert!(filter.live().map_or(true, |live| (0.0..=1.0).contains(&live.error_rate(16))));
        assert_eq!(filter.copy().unwrap().chunks().next(), filter.chunks().next());
    }
});
