//! The entry format. `golden/entry-v1.txt` is what users have stored: it never changes.

use cacheshield_core::codec;
use cacheshield_core::entry::{Content, Header, Pace};
use cacheshield_core::time::{Instant, Span};
use rand::prelude::*;

const AT: Instant = Instant::from_millis(1_800_000_000_000);

fn samples() -> Vec<(Header, &'static [u8])> {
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
    let with_holds =
        |(content, value)| [Instant::PAST, later].map(|hold_until| (Header { content, hold_until }, value));
    contents.into_iter().flat_map(with_holds).collect()
}

#[test]
fn version_1_entries_are_read_and_written_as_ever() {
    let golden: Vec<_> =
        include_str!("golden/entry-v1.txt").lines().map(|line| hex::decode(line).unwrap()).collect();
    assert_eq!(golden.len(), samples().len());
    for (bytes, (header, value)) in golden.iter().zip(samples()) {
        assert_eq!(codec::decode_entry(bytes), Some((header, value)));
        assert_eq!(&[codec::Encoded::new(&header, AT).stored(), value].concat(), bytes);
        assert_eq!(codec::is_negative(bytes), matches!(header.content, Content::Negative { .. }));
    }
}

#[test]
fn the_replicated_header_carries_the_keys_expiry() {
    for (header, value) in samples() {
        for expires in [AT, Instant::NEVER] {
            let bytes = codec::Encoded::new(&header, expires).applied().to_vec();
            assert_eq!(codec::decode_applied(&bytes, value), Some((header, expires)));
            assert!((0..bytes.len()).all(|cut| codec::decode_applied(&bytes[..cut], value).is_none()));
            assert_eq!(codec::decode_applied(&[&bytes[..], b"x"].concat(), value), None);
        }
    }
}

#[test]
fn damaged_entries_are_refused_or_mean_something_that_can_be_written_back() {
    let (mut rng, mut refused) = (StdRng::seed_from_u64(1), 0);
    for (header, value) in samples().into_iter().cycle().take(100_000) {
        let mut bytes = [codec::Encoded::new(&header, AT).stored(), value].concat();
        *bytes.choose_mut(&mut rng).unwrap() = rng.random();
        let Some((header, value)) = codec::decode_entry(&bytes) else {
            refused += 1;
            continue;
        };
        assert_eq!(
            codec::decode_entry(&[codec::Encoded::new(&header, AT).stored(), value].concat()),
            Some((header, value))
        );
    }
    assert!(refused > 10_000);
}
