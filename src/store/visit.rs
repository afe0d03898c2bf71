//! The steps around every decision on a key, in commands and in the timer alike.

use cacheshield_core::cache::{Cache, Decision, Refusal, Visit};
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Result;
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::Instant;

use super::commit::{Offered, commit};
use super::{alarm, entry, mail, refusal};
use crate::ffi::{Arg, Context, Touch};
use crate::state::{now, with_cache};

/// A key that has been read, ready for the core to decide on.
pub struct KeyVisit<'a> {
    pub name: Arg<'a>,
    visit: Visit<'a>,
}

impl<'a> KeyVisit<'a> {
    /// For a key that the caller has read at `now`.
    pub fn new(ctx: &Context, name: Arg<'a>, stored: Stored, now: Instant, refusal: Option<Refusal>) -> Self {
        Self { name, visit: Visit { key: KeyRef { db: ctx.db(), name: name.bytes() }, stored, now, refusal } }
    }

    /// For a read, which often leaves the key alone. `reply` still finds the key as it was.
    /// It is for commands only: outside one, Redis 7.0 can expire a key between two looks at it.
    pub fn read<T, R>(
        self,
        ctx: &mut Context,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
        reply: impl FnOnce(&mut Context, T) -> R,
    ) -> R {
        let (decision, has_mail) = self.decide(ctx, decide);
        if has_mail {
            mail::post(ctx.lock(), &mut ctx.open(self.name, Touch::Peek), None);
        }
        let result = reply(ctx, decision.reply);
        if let Some(change) = decision.change {
            commit(ctx.open_to_write(self.name, Touch::Peek), change, Offered::default());
        }
        finish(ctx, has_mail);
        result
    }

    /// For anything but a read. It opens the key once, and can grant a lease only to a waiter.
    pub fn write<T>(
        ctx: &mut Context,
        name: Arg,
        touch: Touch,
        offered: Offered,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
    ) -> Result<T> {
        let lock = ctx.lock();
        let anyone_waits = with_cache(lock, |cache| cache.waiters() > 0);
        let refusal = if anyone_waits { refusal::judge(ctx, ctx.flags(), name) } else { None };
        let mut key = ctx.open_to_write(name, touch);
        let stored = entry::inspect(&mut key)?;
        let visit = KeyVisit::new(key.context(), name, stored, now(key.context()), refusal);
        let (decision, has_mail) = visit.decide(key.context(), decide);
        if has_mail {
            mail::post(lock, &mut key, offered.value);
        }
        match decision.change {
            Some(change) => commit(key, change, offered),
            None => drop(key),
        }
        finish(ctx, has_mail);
        Ok(decision.reply)
    }

    /// Also says whether there are answers to post.
    fn decide<T>(
        &self,
        ctx: &Context,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
    ) -> (Decision<T>, bool) {
        with_cache(ctx.lock(), |cache| (decide(cache, &self.visit), cache.has_answers()))
    }
}

#[inline]
fn finish(ctx: &Context, has_mail: bool) {
    if has_mail {
        mail::send(ctx);
    }
    alarm::set(ctx, with_cache(ctx.lock(), |cache| cache.next_due()));
}
