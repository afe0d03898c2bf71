//! The first half of every read: what the key can serve, and whether this reader should load.
//! It needs nothing but the key, so a hit ends here.

use rand::Rng;

use crate::entry::{Content, Pace, Stored};
use crate::reply::{Reply, State};
use crate::request::Read;
use crate::time::{Instant, Span};

/// Beyond this many times `Δ·β`, the chance of an early refresh is below what a draw can express.
const NEGLIGIBLE: f64 = 37.0;
/// Reads within this many times `Δ·β` of a value's end leave a hot key ample time to be refreshed.
const AMPLE: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// The reply is complete.
    Served(Reply),
    /// There is something to serve, and the reader takes the lease too if it can be had.
    Refresh(Reply, Motive),
    Nothing,
}

impl Look {
    /// What there is to serve.
    pub(crate) fn served(self) -> Option<Reply> {
        match self {
            Self::Served(reply) | Self::Refresh(reply, _) => Some(reply),
            Self::Nothing => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motive {
    Stale,
    /// The reader said `REFRESH`.
    Asked,
    /// The early-refresh draw chose the reader.
    Early,
}

/// What `content`, alive at `now`, answers without a lease.
#[inline]
pub fn serve(content: &Content, fresh_only: bool, now: Instant) -> Option<Reply> {
    match *content {
        Content::Value { fresh_until, .. } if now < fresh_until => {
            Some(Reply::new(State::Hit, now.until(fresh_until)))
        }
        Content::Value { gone_at, .. } if !fresh_only => Some(Reply::new(State::Stale, now.until(gone_at))),
        Content::Negative { until } => Some(Reply::new(State::Null, now.until(until))),
        Content::Value { .. } | Content::Marker => None,
    }
}

/// Whether a read at `now` would be served exactly `expected`, fresh or stale. `value` is the key's bytes.
pub fn serves_value(stored: &Stored, value: &[u8], expected: &[u8], now: Instant) -> bool {
    matches!(stored.at(now).content, Content::Value { .. }) && value == expected
}

/// `default_delta` is the load time of a value that has none of its own.
#[inline]
pub(crate) fn look(
    content: &Content,
    read: &Read,
    now: Instant,
    default_delta: Span,
    rng: &mut impl Rng,
) -> Look {
    let Some(reply) = serve(content, read.fresh_only, now) else { return Look::Nothing };
    match *content {
        _ if reply.state == State::Stale => Look::Refresh(reply, Motive::Stale),
        _ if read.refresh => Look::Refresh(reply, Motive::Asked),
        Content::Value { pace, .. } if read.beta > 0.0 => {
            let pace = pace.unwrap_or(Pace { delta: default_delta, window: Span::FOREVER });
            if is_chosen(reply.time, pace, read.beta, rng) {
                Look::Refresh(reply, Motive::Early)
            } else {
                Look::Served(reply)
            }
        }
        _ => Look::Served(reply),
    }
}

/// The last part of a value's freshness, in which its reads must reach the server to be drawn.
pub(crate) fn early_refresh_zone(content: &Content, beta: f64, default_delta: Span) -> Span {
    let Content::Value { pace, .. } = *content else { return Span::ZERO };
    let Pace { delta, window } = pace.unwrap_or(Pace { delta: default_delta, window: Span::TEN_YEARS });
    Span::from_millis(((delta.millis() as f64 * beta * AMPLE) as u64).min(window.millis()))
}

/// XFetch (Vattani, Chierichetti and Lowenstein): true with probability `exp(-left / (Δ·β))`.
#[inline]
fn is_chosen(left: Span, pace: Pace, beta: f64, rng: &mut impl Rng) -> bool {
    if left > pace.window || left == Span::FOREVER {
        return false;
    }
    let (left, scale) = (left.millis() as f64, pace.delta.millis() as f64 * beta);
    left < scale * NEGLIGIBLE && rng.random::<f64>() < (-left / scale).exp()
}
