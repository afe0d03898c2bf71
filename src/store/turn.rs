//! The steps around every decision on a key, in commands and in the timer alike.

use cacheshield_core::cache::{Cache, Decision, Memory, Visit};
use cacheshield_core::entry::Stored;
use cacheshield_core::error::Result;
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::Instant;

use super::commit::commit;
use super::{entry, memory, waiters, wake};
use crate::ffi::{Arg, Context, Touch};
use crate::state::{now, with_cache};

/// A key that has been read, ready for the core to decide on.
pub struct Turn<'a> {
    pub name: Arg<'a>,
    visit: Visit<'a>,
    /// The value that came with a fill.
    offered: Option<Arg<'a>>,
}

impl<'a> Turn<'a> {
    /// For a key that the caller has read at `now`.
    pub fn new(ctx: &Context, name: Arg<'a>, stored: Stored, now: Instant, memory: Memory) -> Self {
        let visit = Visit { key: KeyRef { db: ctx.db(), name: name.bytes() }, stored, now, memory };
        Self { name, visit, offered: None }
    }

    /// For anything but a read. It can grant a lease only to a waiter.
    pub fn open(ctx: &mut Context, name: Arg<'a>, touch: Touch) -> Result<Self> {
        let anyone_waits = with_cache(ctx.lock(), |cache| cache.waiters() > 0);
        let memory = if anyone_waits { memory::judge(ctx, ctx.flags(), name) } else { Memory::Room };
        let stored = entry::inspect(&ctx.open(name, touch))?;
        Ok(Self::new(ctx, name, stored, now(ctx), memory))
    }

    pub fn offering(self, value: Option<Arg<'a>>) -> Self {
        Self { offered: value, ..self }
    }

    /// Has the core decide, and carries out all that it decided. `reply` still finds the key as it was.
    pub fn run<T, R>(
        self,
        ctx: &mut Context,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
        reply: impl FnOnce(&mut Context, T) -> R,
    ) -> R {
        let (decision, answers) = with_cache(ctx.lock(), |cache| {
            let decision = decide(cache, &self.visit);
            wake::schedule(ctx, cache.next_due());
            (decision, cache.take_answers())
        });
        if !answers.is_empty() {
            waiters::answer_from_key(ctx, answers, self.name, self.offered);
        }
        let result = reply(ctx, decision.reply);
        if let Some(change) = decision.change {
            commit(ctx, self.name, change, self.offered);
        }
        result
    }
}
