//! The steps around every decision on a key, in commands and in the timer alike.

use cacheshield_core::cache::{Cache, Decision, Memory, Visit};
use cacheshield_core::change::Change;
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Result;
use cacheshield_core::reply::Answer;
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::Instant;

use super::commit::commit;
use super::{entry, memory, waiters, wake};
use crate::ffi::{Arg, Context, KeyMut, Touch};
use crate::state::{now, with_cache};

/// A key that has been read, ready for the core to decide on.
pub struct Turn<'a> {
    pub name: Arg<'a>,
    visit: Visit<'a>,
}

impl<'a> Turn<'a> {
    /// For a key that the caller has read at `now`.
    pub fn new(ctx: &Context, name: Arg<'a>, stored: Stored, now: Instant, memory: Memory) -> Self {
        let visit = Visit { key: KeyRef { db: ctx.db(), name: name.bytes() }, stored, now, memory };
        Self { name, visit }
    }

    /// The turn of a read, which often leaves the key alone. `reply` still finds the key as it was.
    /// It is for commands only: outside one, Redis 7.0 can expire a key between two looks at it.
    pub fn read<T, R>(
        self,
        ctx: &mut Context,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
        reply: impl FnOnce(&mut Context, T) -> R,
    ) -> R {
        let (decision, answers) = self.decide(ctx, decide);
        let result = reply(ctx, decision.reply);
        if decision.change.is_some() || !answers.is_empty() {
            carry_out(ctx.open_to_write(self.name, Touch::Peek), decision.change, answers, None);
        }
        result
    }

    /// The turn of anything but a read, which opens the key once. It can grant a lease only to a waiter.
    /// `offered` is the value that came with a fill.
    pub fn write<T>(
        ctx: &mut Context,
        name: Arg,
        touch: Touch,
        offered: Option<Arg>,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
    ) -> Result<T> {
        let anyone_waits = with_cache(ctx.lock(), |cache| cache.waiters() > 0);
        let memory = if anyone_waits { memory::judge(ctx, ctx.flags(), name) } else { Memory::Room };
        let key = ctx.open_to_write(name, touch);
        let ctx = key.context();
        let (decision, answers) =
            Turn::new(ctx, name, entry::inspect(&key)?, now(ctx), memory).decide(ctx, decide);
        carry_out(key, decision.change, answers, offered);
        Ok(decision.reply)
    }

    fn decide<T>(
        &self,
        ctx: &Context,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
    ) -> (Decision<T>, Vec<Answer>) {
        with_cache(ctx.lock(), |cache| {
            let decision = decide(cache, &self.visit);
            wake::schedule(ctx, cache.next_due());
            (decision, cache.take_answers())
        })
    }
}

#[inline]
fn carry_out(mut key: KeyMut, change: Option<Change>, answers: Vec<Answer>, offered: Option<Arg>) {
    if !answers.is_empty() {
        waiters::answer_from_key(&mut key, answers, offered);
    }
    if let Some(change) = change {
        commit(key, change, offered);
    }
}
