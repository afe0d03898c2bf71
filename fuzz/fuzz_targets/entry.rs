//! The entry format. Whatever decodes can be written back, and the state machine can work on it.
#![no_main]

use cacheshield_core::cache::{Cache, Caller, Visit};
use cacheshield_core::change::Write;
use cacheshield_core::codec;
use cacheshield_core::entry::{Header, Stored};
use cacheshield_core::request::{Fill, Invalidate, KeyRef, Loaded, Read};
use cacheshield_core::time::{Instant, Span};
use cacheshield_fuzz::within_budget;
use rand::SeedableRng;
use rand::rngs::StdRng;

const NOW: Instant = Instant::from_millis(1_800_000_000_000);

fn round_trip(header: Header, expires: Instant) {
    assert_eq!(
        codec::decode_applied(codec::Encoded::new(&header, expires).applied(), &[]),
        Some((header, expires))
    );
}

fn work_on(stored: Stored) {
    let mut cache = Cache::new(&mut StdRng::seed_from_u64(0));
    let visit = Visit { key: KeyRef { db: 0, name: b"k" }, stored, now: NOW, refusal: None };
    let (read, second) = (Read { beta: 1.0, ..Read::default() }, Span::from_secs(1));
    let look = cache.look(&stored, &read, NOW);
    let loaded = Loaded::Value { ttl: second, stale: Some(Span::FOREVER), delta: Some(second) };
    let changes = [
        cache.read(&visit, look, &read, Caller { client: 1, can_block: true }).change,
        cache.invalidate(&visit, &Invalidate { stale: second, hold: second }).change,
        cache.fill(&visit, &Fill { loaded, jitter: None, token: None }, 0).change,
    ];
    for change in changes.into_iter().flatten() {
        if let Write::Entry { header, expires, .. } = change.write {
            round_trip(header, expires);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    within_budget(input, || {
        let saved = codec::decode_entry(input).map(|(header, _)| (header, Instant::NEVER));
        for (header, expires) in saved.into_iter().chain(codec::decode_applied(input, &[])) {
            round_trip(header, expires);
            work_on(Stored::Entry { header, expires });
        }
    });
});
