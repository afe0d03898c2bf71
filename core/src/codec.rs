//! The entry format, the same bytes in memory, in RDB files and in `CACHE.APPLY`.
//!
//! Version 1 is a tag byte, the numbers that the tag announces, and then the value. Numbers are
//! unsigned LEB128; moments are Unix milliseconds, with 2^63 - 1 for "never".
//!
//! | tag bits | meaning | numbers |
//! | --- | --- | --- |
//! | 0-1 = 0 | marker | |
//! | 0-1 = 1 | negative entry | its end |
//! | 0-1 = 2 | value | the end of its freshness |
//! | 2 | the value has a stale window | its length |
//! | 3 | the value has a load time | the load time; the early-refresh window |
//! | 4 | a hold | its end |

use arrayvec::ArrayVec;
use unsigned_varint::{decode, encode};

use crate::entry::{Content, Header, Pace};
use crate::time::{Instant, Span};

pub const VERSION: u8 = 1;
/// The version as `CACHE.APPLY` carries it.
pub const VERSION_TEXT: &[u8] = &[b'0' + VERSION];

const MARKER: u8 = 0;
const NEGATIVE: u8 = 1;
const VALUE: u8 = 2;
const STALE: u8 = 1 << 2;
const PACE: u8 = 1 << 3;
const HOLD: u8 = 1 << 4;

/// A header in bytes, behind the expiry of its key.
pub struct Encoded {
    /// Room for the tag and six numbers of nine bytes.
    bytes: ArrayVec<u8, 55>,
    tag_at: usize,
}

impl Encoded {
    pub fn new(header: &Header, expires: Instant) -> Self {
        let mut out = Self { bytes: ArrayVec::new(), tag_at: 0 };
        out.push(if expires == Instant::NEVER { 0 } else { expires.millis() });
        out.tag_at = out.bytes.len();
        out.bytes.push(MARKER);
        match header.content {
            Content::Marker => {}
            Content::Negative { until } => out.announce(NEGATIVE, [until.millis()]),
            Content::Value { fresh_until, gone_at, pace } => {
                out.announce(VALUE, [fresh_until.millis()]);
                if gone_at > fresh_until {
                    out.announce(STALE, [gone_at.millis() - fresh_until.millis()]);
                }
                if let Some(Pace { delta, window }) = pace {
                    out.announce(PACE, [delta.millis(), window.millis()]);
                }
            }
        }
        if header.hold_until != Instant::PAST {
            out.announce(HOLD, [header.hold_until.millis()]);
        }
        out
    }

    /// The bytes that go before the value in an entry.
    pub fn stored(&self) -> &[u8] {
        &self.bytes[self.tag_at..]
    }

    /// The `header` argument of `CACHE.APPLY`: the key's expiry (0 for none), then the entry's header.
    pub fn applied(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn announce<const N: usize>(&mut self, bits: u8, numbers: [u64; N]) {
        self.bytes[self.tag_at] |= bits;
        numbers.into_iter().for_each(|number| self.push(number));
    }

    #[inline]
    fn push(&mut self, number: u64) {
        self.bytes
            .try_extend_from_slice(encode::u64(number, &mut encode::u64_buffer()))
            .expect("a header fits");
    }
}

/// Splits an entry into its header and its value; `None` if it is damaged.
#[inline(always)]
pub fn decode_entry(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (&tag, mut rest) = bytes.split_first()?;
    let mut number = || take(&mut rest);
    let content = match tag & !HOLD {
        MARKER => Content::Marker,
        NEGATIVE => Content::Negative { until: Instant::from_millis(number()?) },
        kind if kind & !(STALE | PACE) == VALUE => {
            let fresh_until = Instant::from_millis(number()?);
            let stale = if tag & STALE == 0 { 0 } else { number()? };
            let pace = match tag & PACE {
                0 => None,
                _ => Some(Pace { delta: Span::from_millis(number()?), window: Span::from_millis(number()?) }),
            };
            Content::Value { fresh_until, gone_at: fresh_until + Span::from_millis(stale), pace }
        }
        _ => return None,
    };
    let hold_until = Instant::from_millis(if tag & HOLD == 0 { 0 } else { number()? });
    fits(&content, rest).then_some((Header { content, hold_until }, rest))
}

/// Whether a whole entry is a negative one.
#[inline]
pub fn is_negative(entry: &[u8]) -> bool {
    entry.first().is_some_and(|tag| tag & !HOLD == NEGATIVE)
}

/// Reads what [`Encoded::applied`] gave, and checks it against the value that came with it.
pub fn decode_applied(mut bytes: &[u8], value: &[u8]) -> Option<(Header, Instant)> {
    let expires = match take(&mut bytes)? {
        0 => Instant::NEVER,
        ms => Instant::from_millis(ms),
    };
    let (header, rest) = decode_entry(bytes)?;
    (rest.is_empty() && fits(&header.content, value)).then_some((header, expires))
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
