//! Both entry formats, and the record of a tag invalidation. Whatever decodes can be written back, and the state machine can work on it.
#![no_main]

use cacheshield_core::cache::{Cache, Caller, Visit};
use cacheshield_core::change::Write;
use cacheshield_core::codec::{self, Entry};
use cacheshield_core::entry::Stored;
use cacheshield_core::request::{Fill, Invalidate, KeyRef, Loaded, Read};
use cacheshield_core::tags::{Invalidation, TagList};
use cacheshield_core::time::{Instant, Span};
use cacheshield_fuzz::within_budget;
use rand::SeedableRng;
use rand::rngs::StdRng;

const NOW: Instant = Instant::from_millis(1_800_000_000_000);

fn round_trip(entry: Entry, expires: Instant) {
    assert_eq!(codec::decode_applied(entry.encode(expires).applied(), entry.value), Some((entry, expires)));
}

fn new_cache() -> Cache {
    Cache::new(&mut StdRng::seed_from_u64(0))
}

fn work_on(entry: Entry, expires: Instant) {
    let mut cache = new_cache();
    let mut bytes = entry.stamped(cache.stamp()).to_bytes();
    let prints = entry.tags.iter().flat_map(|tags| tags.prints.first().copied()).collect();
    cache.invalidate_tags(&Invalidation { prints, stale_until: expires, hold_until: Instant::PAST }, NOW);
    let stored = Stored::Entry { header: entry.header, expires, cut: cache.review(&mut bytes).cut() };
    round_trip(cache.resolve(entry), expires);
    let visit = Visit { key: KeyRef { db: 0, name: b"k" }, stored, now: NOW, refusal: None };
    let (read, second) = (Read { beta: 1.0, ..Read::default() }, Span::from_secs(1));
    let look = cache.look(&stored, &read, NOW);
    let loaded = Loaded::Value { ttl: second, stale: Some(Span::FOREVER), delta: Some(second) };
    let changes = [
        cache.read(&visit, look, &read, Caller { client: 1, can_block: true }).change,
        cache.invalidate(&visit, &Invalidate { stale: second, hold: second }).change,
        cache
            .fill(
                &visit,
                &Fill { loaded, jitter: None, token: None, tags: TagList::default(), if_missing: false },
                0,
            )
            .change,
    ];
    for change in changes.into_iter().flatten() {
        if let Write::Entry { header, expires, .. } = change.write {
            round_trip(Entry { header, tags: None, value: &[] }, expires);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    within_budget(input, || {
        let saved = codec::decode_entry(input).map(|entry| (entry, Instant::NEVER));
        for (entry, expires) in saved.into_iter().chain(codec::decode_applied(input, &[])) {
            round_trip(entry, expires);
            work_on(entry, expires);
        }
        if let Some(record) = codec::decode_invalidation(input) {
            assert_eq!(
                codec::decode_invalidation(&codec::encode_invalidation(&record)).as_ref(),
                Some(&record)
            );
        }
    });
    // A print of five bytes may get a stale window and a hold, so applying a record has the setting's bound instead.
    if let Some(record) = codec::decode_invalidation(input) {
        let mut cache = new_cache();
        cache.settings.max_tag_memory = 16 << 10;
        cache.invalidate_tags(&record, NOW);
        assert!(cache.tag_memory() <= 22 << 10);
    }
});
