//! The one fill path, and invalidation: the two ways in which a key's content changes.

use super::turn::Turn;
use super::{Cache, Decision, Visit};
use crate::book::Ending;
use crate::change::{Cause, Change, Source, Write};
use crate::entry::{Content, Pace, Stored};
use crate::reply::{Reply, State};
use crate::request::{Fill, Invalidate, Loaded};
use crate::tags::{Print, Standing, Tags};
use crate::time::{Instant, Span};
use crate::token::Token;

/// The life of a negative entry once the server holds as many as it may.
const CAPPED_NULL_TTL: Span = Span::from_secs(1);

impl Cache {
    /// Answers the freshness given, or zero if nothing is stored. The server holds `negative_entries`.
    pub fn fill(&mut self, visit: &Visit, fill: &Fill, negative_entries: u64) -> Decision<Span> {
        let mut turn = self.turn(visit);
        if fill.if_missing && turn.header.content.is_fresh(turn.now) {
            return turn.finish(Span::ZERO);
        }
        let state = match fill.loaded {
            Loaded::Value { .. } => State::Hit,
            Loaded::Absent { .. } => State::Null,
        };
        let token = fill.token.and_then(|text| turn.recognise(text)).map(|(_, token)| token);
        let is_current = token.is_none_or(|token| turn.tags_allow(&token, &fill.tags.prints));
        let accepted = is_current && token.map_or(fill.token.is_none(), |token| turn.can_fill(&token));
        let took = token.map(|token| token.granted_at.until(turn.now));

        let freshness = if accepted { turn.store(fill, took, negative_entries) } else { Span::ZERO };
        let reply = Ok(Reply::new(state, freshness));
        let ending = if accepted { Ending::Filled } else { Ending::Refused };
        let gives_up_lease = !is_current && token.is_some_and(|token| turn.is_held(&token));
        let was_running =
            token.and_then(|token| turn.cache.book.end_load(token.serial, ending, turn.now)).is_some();
        let answers_before = turn.cache.answers.len();
        if accepted {
            turn.cache.stats.fills += 1;
            turn.answer_waiters(|_, _| true, &reply, Source::Offered);
            turn.invalidate_tokens();
        } else {
            turn.cache.stats.fills_refused += 1;
        }
        if let Some((token, took)) = token.zip(took) {
            // A refused value is new enough for whoever came before what voided it. The log knows only a tag's
            // last invalidation, so after one of those that is sure only of who came before the grant.
            let is_owed =
                |arrival, fence| if is_current { fence <= token.serial } else { arrival < token.serial };
            turn.answer_waiters(is_owed, &reply, Source::Offered);
            if gives_up_lease {
                turn.cause = Some(Cause::Release);
            }
            turn.cache.stats.count_saving(took, turn.cache.answers.len() - answers_before);
            if was_running || accepted {
                turn.cache.stats.count_load(took);
            }
        }

        let plain = fill.token.is_none()
            && fill.tags.prints.is_empty()
            && matches!(fill.loaded, Loaded::Value { stale: None, delta: None, .. })
            && turn.header.hold_until == Instant::PAST;
        let mut decision = turn.finish(freshness);
        if plain {
            decision.change =
                Some(Change { write: Write::Plain { expires: visit.now + freshness }, cause: Cause::Fill });
        }
        decision
    }

    /// Answers whether the key held anything.
    pub fn invalidate(&mut self, visit: &Visit, request: &Invalidate) -> Decision<bool> {
        let mut turn = self.turn(visit);
        let (now, header) = (turn.now, &mut turn.header);
        header.content = header.content.invalidated(now + request.stale).alive_at(now);
        if request.hold > Span::ZERO {
            header.hold_until = header.hold_until.max(now + request.hold);
            let most = turn.cache.most_holds();
            turn.cache.book.holds.put(visit.key.db, turn.lookup.hash, turn.header.hold_until, most);
        }
        turn.cause = Some(Cause::Invalidate);
        turn.invalidate_tokens();
        turn.finish(visit.stored != Stored::Nothing)
    }
}

impl Turn<'_> {
    /// Puts the fill in the header, and returns its freshness. `took` is the time since its grant.
    fn store(&mut self, fill: &Fill, took: Option<Span>, negative_entries: u64) -> Span {
        let last_moment = self.last_moment(&fill.tags.prints);
        let Cache { settings, stats, rng, .. } = &mut *self.cache;
        let jitter = fill.jitter.unwrap_or(settings.jitter);
        let longest = self.now.until(last_moment);
        let (freshness, content, cause) = match fill.loaded {
            Loaded::Value { ttl, stale, delta } => {
                let freshness = jitter.spread(ttl, rng).min(longest);
                let fresh_until = self.now + freshness;
                let window = Span::from_millis(freshness.millis() / 2).min(Span::TEN_YEARS);
                let delta = delta.or(took.map(|took| took.max(Span::MILLISECOND)));
                let pace = delta.map(|delta| Pace { delta, window });
                let gone_at = (fresh_until + stale.unwrap_or_default()).min(last_moment);
                (freshness, Content::Value { fresh_until, gone_at, pace }, Cause::Fill)
            }
            Loaded::Absent { ttl } => {
                let mut freshness = jitter.spread(ttl.unwrap_or(settings.null_ttl), rng).min(longest);
                let replaced = matches!(self.header.content, Content::Negative { .. });
                if negative_entries.saturating_sub(replaced.into()) >= settings.max_negative_entries {
                    stats.negative_capped += 1;
                    freshness = freshness.min(CAPPED_NULL_TTL);
                }
                (freshness, Content::Negative { until: self.now + freshness }, Cause::Null)
            }
        };
        (self.header.content, self.value, self.cause) = (content, Source::Offered, Some(cause));
        freshness
    }

    /// When the first hold ends, of those on the key and on these tags.
    pub fn last_moment(&self, prints: &[Print]) -> Instant {
        let hold = if self.header.hold_until > self.now { self.header.hold_until } else { Instant::NEVER };
        hold.min(self.cache.book.tags.hold_after(prints, self.now))
    }

    /// Whether none of the tags was invalidated since the grant, nor came out of a hold.
    fn tags_allow(&mut self, token: &Token, prints: &[Print]) -> bool {
        if prints.is_empty() {
            return true;
        }
        let ledger = &self.cache.book.tags;
        let standing = ledger.standing(Tags { stamp: token.stamp, prints });
        self.cache.stats.tag_drops_forgotten += u64::from(standing == Standing::Forgotten);
        standing == Standing::Valid && ledger.hold_after(prints, token.granted_at) > self.now
    }

    pub fn invalidate_tokens(&mut self) {
        if let Some(id) = self.lookup.id {
            self.cache.book.invalidate(id);
        }
    }
}
