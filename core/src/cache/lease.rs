//! What a holder can do with its lease, short of filling.

use super::turn::Turn;
use super::{Cache, Decision, Visit};
use crate::book::{Ending, LoadReport, RecordId};
use crate::change::{Cause, Source};
use crate::entry::Content;
use crate::reply::{Reply, State};
use crate::request::Release;
use crate::time::{Instant, Span};

impl Cache {
    /// Answers whether the token held the lease.
    pub fn release(&mut self, visit: &Visit, token: &[u8], why: Release) -> Decision<bool> {
        let mut turn = self.turn(visit);
        let Some((id, token)) = turn.recognise(token) else { return turn.finish(false) };
        let held = turn.is_held(&token);
        let ending = match why {
            Release::Abandoned => Ending::Abandoned,
            Release::Backoff(_) => Ending::Failed,
            Release::Pass(_) => Ending::Passed,
        };
        if ending == Ending::Failed {
            let (book, now) = (&mut turn.cache.book, turn.now);
            // A load that has overrun can still report its failure.
            let report = match book.load(token.serial) {
                Some(load) => load.report(&book.records[id], now),
                None => LoadReport::new(&book.records[id], None, token.granted_at, now),
            };
            book.journal.note_failure(report);
            turn.cache.stats.backoffs += 1;
        }
        match why {
            Release::Backoff(span) if turn.can_fill(&token) && !turn.is_passing() => turn.back_off(id, span),
            Release::Pass(span) if turn.can_fill(&token) => turn.pass(id, span),
            _ => turn.cause = held.then_some(Cause::Release),
        }
        turn.cache.book.end_load(token.serial, ending, turn.now);
        turn.finish(held)
    }

    /// Answers whether the token held the lease, which then ends `lease` from now.
    pub fn extend(&mut self, visit: &Visit, token: &[u8], lease: Span) -> Decision<bool> {
        let mut turn = self.turn(visit);
        let holder = turn.recognise(token).filter(|(_, token)| turn.is_held(token));
        if let Some((_, token)) = holder {
            turn.cache.book.extend(token.serial, turn.now + lease);
            turn.cause = Some(Cause::Lease);
        }
        turn.finish(holder.is_some())
    }
}

impl Turn<'_> {
    fn back_off(&mut self, id: RecordId, span: Span) {
        let until = &mut self.cache.book.records[id].backoff_until;
        *until = (*until).max(self.now + span);
        let failed = Reply::new(State::Failed, self.now.until(*until));
        self.answer_waiters(|_, _| true, &Ok(failed), Source::Stored);
        self.cause = Some(Cause::Release);
    }

    /// The old value goes too, since the origin has moved on from it.
    fn pass(&mut self, id: RecordId, span: Span) {
        self.cache.stats.passes += u64::from(!self.is_passing());
        let record = &mut self.cache.book.records[id];
        (record.pass_until, record.backoff_until) = (self.now + span, Instant::PAST);
        self.cache.book.unsettle(id);
        (self.header.content, self.cause) = (Content::Marker, Some(Cause::Release));
    }
}
