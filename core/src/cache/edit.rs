//! Changing a fresh value where it stands, as `EXPIRE` and `INCRBY` do to a string. An entry keeps its tags.

use super::{Cache, Decision, Visit};
use crate::change::{Cause, Change, Source, Write};
use crate::entry::{Content, Stored};
use crate::error::{Error, Result};
use crate::tags::Print;
use crate::time::Span;

/// `value` plus `increment`, if `value` is a whole number as the server would write it.
pub fn sum(value: &[u8], increment: i64) -> Result<i64> {
    let number = str::from_utf8(value).ok().and_then(|text| text.parse::<i64>().ok());
    let number = number.filter(|number| number.to_string().as_bytes() == value).ok_or(Error::NotAnInteger)?;
    number.checked_add(increment).ok_or(Error::Overflow)
}

impl Cache {
    /// A fresh value is gone in exactly `ttl`, or sooner if it is held. Answers whether there was one.
    pub fn expire(&mut self, visit: &Visit, ttl: Span, prints: &[Print]) -> Decision<bool> {
        let mut turn = self.turn(visit);
        if !turn.header.content.is_fresh(turn.now) {
            return turn.finish(false);
        }
        let end = (turn.now + ttl).min(turn.last_moment(prints));
        if let Stored::Plain { .. } = visit.stored {
            let change = Some(Change { write: Write::Expire(end), cause: Cause::Edit });
            return Decision { change, ..turn.finish(true) };
        }
        turn.header.content = Content::Value { fresh_until: end, gone_at: end, pace: None };
        turn.cause = Some(Cause::Edit);
        turn.finish(true)
    }

    /// The offered value takes a fresh one's place, and its deadlines. Answers whether there was one.
    pub fn replace(&mut self, visit: &Visit) -> Decision<bool> {
        let mut turn = self.turn(visit);
        if !turn.header.content.is_fresh(turn.now) {
            return turn.finish(false);
        }
        if let Stored::Plain { expires } = visit.stored {
            let change = Some(Change { write: Write::Plain { expires }, cause: Cause::Edit });
            return Decision { change, ..turn.finish(true) };
        }
        (turn.value, turn.cause) = (Source::Offered, Some(Cause::Edit));
        turn.invalidate_tokens();
        turn.finish(true)
    }
}
