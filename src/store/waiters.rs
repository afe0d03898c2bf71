//! The blocked clients. The core keeps their order and decides their answers; this only delivers them.

use std::collections::BTreeMap;
use std::sync::Arc;

use cacheshield_core::change::Source;
use cacheshield_core::error::Result;
use cacheshield_core::reply::{Answer, Reply};
use cacheshield_core::request::ClientId;

use super::{entry, reply, wake};
use crate::ffi::{Arg, Blocked, Context, KeyMut, Lock, Locked, Waiting};
use crate::state::with_cache;

static BLOCKED: Locked<BTreeMap<ClientId, Blocked<Delivery>>> = Locked::new(BTreeMap::new());

/// An answer on its way. Waiters share one copy of the value, which outlives any change to the key.
struct Delivery {
    reply: Result<Reply>,
    value: Option<Arc<[u8]>>,
}

/// Blocks the calling client, which the core has just queued.
pub fn block(ctx: &Context) {
    match ctx.block() {
        Some(blocked) => drop(BLOCKED.with(ctx.lock(), |all| all.insert(ctx.client_id(), blocked))),
        None => {
            Delivery::interrupted(ctx);
            Delivery::left(ctx);
        }
    }
}

/// Delivers the answers of a decision on `key`, before it changes.
pub fn answer_from_key(key: &mut KeyMut, answers: Vec<Answer>, offered: Option<Arg>) {
    let has_value = |answer: &Answer| answer.reply.as_ref().is_ok_and(|reply| reply.state.has_value());
    let needs = |source| answers.iter().any(|answer| answer.value == source && has_value(answer));
    let offered = offered.filter(|_| needs(Source::Offered)).map(|value| value.bytes().into());
    let stored = needs(Source::Stored).then(|| Arc::from(entry::value(key)));
    let value = |source| if source == Source::Stored { stored.clone() } else { offered.clone() };
    answer(key.context().lock(), answers, value);
}

pub fn answer(lock: Lock, answers: Vec<Answer>, value: impl Fn(Source) -> Option<Arc<[u8]>>) {
    BLOCKED.with(lock, |all| {
        for answer in answers {
            if let Some(blocked) = all.remove(&answer.client) {
                blocked.answer(Delivery { reply: answer.reply, value: value(answer.value) });
            }
        }
    });
}

impl Waiting for Delivery {
    fn reply(self, ctx: &Context) {
        match &self.reply {
            Ok(reply) => reply::send(ctx.lock(), ctx.replier(), reply, self.value.as_deref()),
            Err(error) => ctx.replier().error(error),
        }
    }

    fn undelivered(self, ctx: &Context) {
        if let Ok(Reply { token: Some(token), .. }) = self.reply {
            wake::report(ctx, |cache, now| cache.undelivered(&token, now));
        }
    }

    fn interrupted(ctx: &Context) {
        let wait = with_cache(ctx.lock(), |cache| cache.ask_again());
        reply::send(ctx.lock(), ctx.replier(), &wait, None);
    }

    fn left(ctx: &Context) {
        let client = ctx.client_id();
        drop(BLOCKED.with(ctx.lock(), |all| all.remove(&client)));
        wake::report(ctx, |cache, now| cache.stopped_waiting(client, now));
    }
}
