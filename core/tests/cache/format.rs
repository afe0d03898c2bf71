//! The entry format. The files in `golden` are what users have stored: they never change.

use cacheshield_core::codec::{self, Entry};
use cacheshield_core::entry::{Content, Header, Pace};
use cacheshield_core::tags::{Invalidation, TagList, Tags};
use cacheshield_core::time::{Instant, Span};
use rand::prelude::*;

const AT: Instant = Instant::from_millis(1_800_000_000_000);

fn untagged() -> Vec<Entry<'static>> {
    let value = |fresh_until, gone_at, pace| Content::Value { fresh_until, gone_at, pace };
    let (later, pace) =
        (AT + Span::from_secs(30), Pace { delta: Span::from_millis(250), window: Span::from_secs(30) });
    let contents: [(Content, &[u8]); 7] = [
        (Content::Marker, b""),
        (Content::Negative { until: AT }, b""),
        (value(AT, AT, None), b""),
        (value(AT, later, Some(pace)), b"a\0b"),
        (value(Instant::PAST, AT, None), b"stale"),
        (value(AT, Instant::NEVER, None), b"v"),
        (value(Instant::NEVER, Instant::NEVER, None), b"v"),
    ];
    let with_holds = |(content, value)| {
        [Instant::PAST, later].map(|hold_until| Entry {
            header: Header { content, hold_until },
            tags: None,
            value,
        })
    };
    contents.into_iter().flat_map(with_holds).collect()
}

fn tagged() -> Vec<Entry<'static>> {
    let prints = TagList::new(vec![b"product:7", b"", b"\xff"]).prints.leak();
    let tags = Some(Tags { stamp: 0, prints });
    let entries = untagged().into_iter().filter(|entry| entry.header.content != Content::Marker);
    entries.map(|entry| Entry { tags, ..entry }).collect()
}

fn samples() -> Vec<Entry<'static>> {
    [untagged(), tagged()].concat()
}

fn check_golden(golden: &str, samples: &[Entry]) {
    let golden: Vec<_> = golden.lines().map(|line| hex::decode(line).unwrap()).collect();
    let written: Vec<_> = samples.iter().map(Entry::to_bytes).collect();
    assert!(
        written == golden,
        "written as\n{}",
        written.iter().map(hex::encode).collect::<Vec<_>>().join("\n")
    );
    for (bytes, &entry) in golden.iter().zip(samples) {
        assert_eq!(codec::decode_entry(bytes), Some(entry));
        assert_eq!(codec::is_negative(bytes), matches!(entry.header.content, Content::Negative { .. }));
    }
}

#[test]
fn version_1_entries_are_read_and_written_as_ever() {
    check_golden(include_str!("golden/entry-v1.txt"), &untagged());
}

#[test]
fn version_2_entries_are_read_and_written_as_ever() {
    check_golden(include_str!("golden/entry-v2.txt"), &tagged());
}

#[test]
fn a_tag_invalidation_is_read_and_written_as_ever() {
    let prints = TagList::new(vec![b"product:7", b"product:8"]).prints;
    let invalidation = Invalidation { prints, stale_until: AT, hold_until: Instant::PAST };
    let golden = include_str!("golden/invalidation-v2.txt").trim();
    assert_eq!(hex::encode(codec::encode_invalidation(&invalidation)), golden);
    let bytes = hex::decode(golden).unwrap();
    assert_eq!(codec::decode_invalidation(&bytes), Some(invalidation));
    assert_eq!(codec::decode_invalidation(&bytes[..bytes.len() - 1]), None);
}

#[test]
fn the_replicated_header_carries_the_keys_expiry() {
    for entry in samples() {
        for expires in [AT, Instant::NEVER] {
            let (bytes, value) = (entry.encode(expires).applied().to_vec(), entry.value);
            assert_eq!(codec::decode_applied(&bytes, value), Some((entry, expires)));
            assert!((0..bytes.len()).all(|cut| codec::decode_applied(&bytes[..cut], value).is_none()));
            assert_eq!(codec::decode_applied(&[&bytes[..], b"x"].concat(), value), None);
        }
    }
}

#[test]
fn damaged_entries_are_refused_or_mean_something_that_can_be_written_back() {
    let (mut rng, mut refused) = (StdRng::seed_from_u64(1), 0);
    for entry in samples().into_iter().cycle().take(100_000) {
        let mut bytes = entry.to_bytes();
        *bytes.choose_mut(&mut rng).unwrap() = rng.random();
        match codec::decode_entry(&bytes) {
            Some(entry) => assert_eq!(codec::decode_entry(&entry.to_bytes()), Some(entry)),
            None => refused += 1,
        }
    }
    assert!(refused > 10_000);
}
