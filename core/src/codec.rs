//! The entry format, the same bytes in memory, in RDB files and in `CACHE.APPLY`.
//!
//! An entry is a byte of flags, the numbers that the flags announce, and then the value. Numbers are
//! unsigned LEB128; moments are Unix milliseconds, with 2^63 - 1 for "never".
//!
//! | flag bits | meaning | numbers |
//! | --- | --- | --- |
//! | 0-1 = 0 | marker | |
//! | 0-1 = 1 | negative entry | its end |
//! | 0-1 = 2 | value | the end of its freshness |
//! | 2 | the value has a stale window | its length |
//! | 3 | the value has a load time | the load time; the early-refresh window |
//! | 4 | a hold | its end |
//! | 5 | tags, from version 2 | how many |
//!
//! With tags, eight little-endian bytes follow the flags, and each tag's five-byte print follows the numbers: the
//! low bytes of its XXH3. The eight bytes are the stamp in memory, zero in files, and in the replication stream
//! the XXH3 of the primary's replication id. An entry with no tags is the same in both versions.
//!
//! A tag invalidation is the end of its stale window and of its hold, each 0 for none, and then the prints.

use smallvec::SmallVec;
use unsigned_varint::{decode, encode};

use crate::entry::{Content, Header, Pace};
use crate::tags::{Invalidation, MOST_ON_ENTRY, Print, Stamp, Tags};
use crate::time::{Instant, Span};

pub const VERSION: u8 = 2;
/// The first version that has tags.
pub const TAGGED_VERSION: u8 = 2;
/// The versions as `CACHE.APPLY` carries them. It names the first that has what the entry needs.
pub const UNTAGGED_VERSION_TEXT: &[u8] = b"1";
pub const TAGGED_VERSION_TEXT: &[u8] = b"2";

/// Room for the flags, a stamp and seven numbers of ten bytes, or for a usual head and a few prints.
const HEAD_BYTES: usize = 96;

const MARKER: u8 = 0;
const NEGATIVE: u8 = 1;
const VALUE: u8 = 2;
const STALE: u8 = 1 << 2;
const PACE: u8 = 1 << 3;
const HOLD: u8 = 1 << 4;
const TAGS: u8 = 1 << 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub header: Header,
    /// A marker has none.
    pub tags: Option<Tags<'a>>,
    pub value: &'a [u8],
}

/// What goes before an entry's value, behind the expiry of its key.
pub struct Encoded {
    bytes: SmallVec<[u8; HEAD_BYTES]>,
    flags_at: usize,
}

/// An expiry, the flags, a stamp and the numbers, as they are written.
struct Head {
    bytes: [u8; HEAD_BYTES],
    len: usize,
    flags_at: usize,
}

impl Entry<'_> {
    /// What is left of an entry that can't be served: its hold.
    pub fn emptied(self) -> Entry<'static> {
        Entry { header: Header { content: Content::Marker, ..self.header }, tags: None, value: &[] }
    }

    /// What a digest covers. A tag's stale window ends with no write, and only a node that got the entry in a
    /// snapshot has that end in the header. So an invalidated value counts as gone from the start.
    pub fn digested(self) -> Self {
        match self.header.content {
            Content::Value { fresh_until: Instant::PAST, .. } if self.tags.is_some() => self.emptied(),
            _ => self,
        }
    }

    pub fn stamped(self, stamp: Stamp) -> Self {
        Self { tags: self.tags.map(|tags| Tags { stamp, ..tags }), ..self }
    }

    pub fn version_text(&self) -> &'static [u8] {
        if self.tags.is_some() { TAGGED_VERSION_TEXT } else { UNTAGGED_VERSION_TEXT }
    }

    #[inline(always)]
    pub fn encode(&self, expires: Instant) -> Encoded {
        let mut out = Head::new();
        out.push(if expires == Instant::NEVER { 0 } else { expires.millis() });
        out.start_entry(self.tags.map(|tags| tags.stamp));
        match self.header.content {
            Content::Marker => {}
            Content::Negative { until } => out.announce(NEGATIVE, &[until.millis()]),
            Content::Value { fresh_until, gone_at, pace } => {
                out.announce(VALUE, &[fresh_until.millis()]);
                if gone_at > fresh_until {
                    out.announce(STALE, &[gone_at.millis() - fresh_until.millis()]);
                }
                if let Some(Pace { delta, window }) = pace {
                    out.announce(PACE, &[delta.millis(), window.millis()]);
                }
            }
        }
        if self.header.hold_until != Instant::PAST {
            out.announce(HOLD, &[self.header.hold_until.millis()]);
        }
        if let Some(tags) = self.tags {
            out.announce(TAGS, &[tags.prints.len() as u64]);
        }
        out.followed_by(self.tags.map_or(&[], |tags| tags.prints))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [self.encode(Instant::NEVER).stored(), self.value].concat()
    }
}

impl Encoded {
    /// The bytes that go before the value in an entry.
    pub fn stored(&self) -> &[u8] {
        &self.bytes[self.flags_at..]
    }

    /// The `header` argument of `CACHE.APPLY`: the key's expiry (0 for none), then those bytes.
    pub fn applied(&self) -> &[u8] {
        &self.bytes
    }

    pub fn restamp(&mut self, stamp: Stamp) {
        restamp(&mut self.bytes[self.flags_at..], stamp);
    }
}

impl Head {
    #[inline]
    fn new() -> Self {
        Self { bytes: [0; HEAD_BYTES], len: 0, flags_at: 0 }
    }

    #[inline]
    fn start_entry(&mut self, stamp: Option<Stamp>) {
        (self.flags_at, self.len) = (self.len, self.len + 1);
        if let Some(stamp) = stamp {
            *self.room() = stamp.to_le_bytes();
            self.len += size_of::<Stamp>();
        }
    }

    #[inline(always)]
    fn announce(&mut self, bits: u8, numbers: &[u64]) {
        self.bytes[self.flags_at] |= bits;
        for &number in numbers {
            self.push(number);
        }
    }

    #[inline(always)]
    fn push(&mut self, number: u64) {
        self.len += encode::u64(number, self.room()).len();
    }

    #[inline(always)]
    fn room<const N: usize>(&mut self) -> &mut [u8; N] {
        self.bytes[self.len..].first_chunk_mut().expect("the longest head fits")
    }

    #[inline(always)]
    fn followed_by(self, prints: &[Print]) -> Encoded {
        let mut bytes = SmallVec::from_buf_and_len(self.bytes, self.len);
        if !prints.is_empty() {
            bytes.extend_from_slice(prints.as_flattened());
        }
        Encoded { bytes, flags_at: self.flags_at }
    }
}

/// `None` if the entry is damaged.
#[inline(always)]
pub fn decode_entry(bytes: &[u8]) -> Option<Entry<'_>> {
    let (&flags, mut rest) = bytes.split_first()?;
    let stamp = stamp_of(bytes);
    if flags & TAGS != 0 {
        rest = rest.get(size_of::<Stamp>()..)?;
    }
    let mut number = || take(&mut rest);
    let content = match flags & !(HOLD | TAGS) {
        MARKER if flags & TAGS == 0 => Content::Marker,
        NEGATIVE => Content::Negative { until: Instant::from_millis(number()?) },
        kind if kind & !(STALE | PACE) == VALUE => {
            let fresh_until = Instant::from_millis(number()?);
            let stale = if flags & STALE == 0 { 0 } else { number()? };
            let pace = match flags & PACE {
                0 => None,
                _ => Some(Pace { delta: Span::from_millis(number()?), window: Span::from_millis(number()?) }),
            };
            Content::Value { fresh_until, gone_at: fresh_until + Span::from_millis(stale), pace }
        }
        _ => return None,
    };
    let hold_until = Instant::from_millis(if flags & HOLD == 0 { 0 } else { number()? });
    let tags = match stamp {
        Some(stamp) => {
            let count =
                usize::try_from(number()?).ok().filter(|count| (1..=MOST_ON_ENTRY).contains(count))?;
            Some(Tags { stamp, prints: rest.split_off(..count * size_of::<Print>())?.as_chunks().0 })
        }
        None => None,
    };
    fits(&content, rest).then_some(Entry { header: Header { content, hold_until }, tags, value: rest })
}

/// Whether a whole entry is a negative one.
#[inline]
pub fn is_negative(entry: &[u8]) -> bool {
    entry.first().is_some_and(|flags| flags & !(HOLD | TAGS) == NEGATIVE)
}

/// The stamp of a whole entry, if it has tags.
#[inline(always)]
pub fn stamp_of(entry: &[u8]) -> Option<Stamp> {
    let (_, rest) = entry.split_first().filter(|&(flags, _)| flags & TAGS != 0)?;
    rest.first_chunk().copied().map(Stamp::from_le_bytes)
}

/// It does nothing to an entry with no tags.
#[inline]
pub(crate) fn restamp(entry: &mut [u8], stamp: Stamp) {
    if stamp_of(entry).is_some() {
        entry[1..=size_of::<Stamp>()].copy_from_slice(&stamp.to_le_bytes());
    }
}

/// Reads what [`Encoded::applied`] gave, with the value that came with it. Also gives the key's expiry.
pub fn decode_applied<'a>(mut bytes: &'a [u8], value: &'a [u8]) -> Option<(Entry<'a>, Instant)> {
    let expires = match take(&mut bytes)? {
        0 => Instant::NEVER,
        ms => Instant::from_millis(ms),
    };
    let entry = decode_entry(bytes)?;
    (entry.value.is_empty() && fits(&entry.header.content, value))
        .then_some((Entry { value, ..entry }, expires))
}

pub fn encode_invalidation(invalidation: &Invalidation) -> Vec<u8> {
    let mut out = Head::new();
    out.push(invalidation.stale_until.millis());
    out.push(invalidation.hold_until.millis());
    out.followed_by(&invalidation.prints).bytes.into_vec()
}

pub fn decode_invalidation(mut bytes: &[u8]) -> Option<Invalidation> {
    let (stale_until, hold_until) = (take(&mut bytes)?, take(&mut bytes)?);
    let (prints, []) = bytes.as_chunks() else { return None };
    let (stale_until, hold_until) = (Instant::from_millis(stale_until), Instant::from_millis(hold_until));
    Some(Invalidation { prints: prints.to_vec(), stale_until, hold_until })
}

/// What a primary with this replication id puts in a stamp's place.
pub fn writer_of(replication_id: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(replication_id)
}

#[inline]
fn fits(content: &Content, value: &[u8]) -> bool {
    matches!(content, Content::Value { .. }) || value.is_empty()
}

#[inline]
fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = decode::u64(bytes).ok()?;
    *bytes = rest;
    (number <= Instant::NEVER.millis()).then_some(number)
}
