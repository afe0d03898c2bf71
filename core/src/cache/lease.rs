//! What a holder can do with its lease, short of filling.

use super::{Cache, Decision, Visit};
use crate::change::{Cause, Source};
use crate::reply::{Reply, State};
use crate::time::Span;
use crate::token::Serial;

impl Cache {
    /// Answers whether the token held the lease. `backoff` says that the load failed.
    pub fn release(&mut self, visit: &Visit, token: &[u8], backoff: Option<Span>) -> Decision<bool> {
        let mut turn = self.turn(visit);
        let Some((id, token)) = turn.recognise(token) else { return turn.finish(false) };
        let held = turn.holds_lease(&token);
        if let Some(backoff) = backoff.filter(|_| turn.can_fill(&token)) {
            let until = &mut turn.cache.book.records[id].backoff_until;
            *until = (*until).max(turn.now + backoff);
            let failed = Reply::new(State::Failed, turn.now.until(*until));
            turn.answer_waiters(Serial::MAX, &Ok(failed), Source::Stored);
            turn.cache.stats.backoffs += 1;
            turn.cause = Some(Cause::Release);
        } else if held {
            turn.cause = Some(Cause::Release);
        }
        turn.cache.book.end_load(token.serial, turn.now);
        turn.finish(held)
    }

    /// Answers whether the token held the lease, which then ends `lease` from now.
    pub fn extend(&mut self, visit: &Visit, token: &[u8], lease: Span) -> Decision<bool> {
        let mut turn = self.turn(visit);
        let holder = turn.recognise(token).filter(|(_, token)| turn.holds_lease(token));
        if let Some((_, token)) = holder {
            turn.cache.book.extend(token.serial, turn.now + lease);
            turn.cause = Some(Cause::Lease);
        }
        turn.finish(holder.is_some())
    }
}
