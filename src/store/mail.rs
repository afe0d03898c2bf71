//! The blocked clients. The core decides what they are sent and when; this only sends it.

use std::collections::BTreeMap;
use std::sync::Arc;

use cacheshield_core::change::Source;
use cacheshield_core::error::Error;
use cacheshield_core::reply::{Delivery, Mail, Notices};
use cacheshield_core::request::ClientId;

use super::{alarm, entry, reply};
use crate::ffi::{Arg, Blocked, Context, Key, Lock, Locked, Report, Waiting};
use crate::state::{now, with_cache};

static BLOCKED: Locked<BTreeMap<ClientId, Blocked<Letter>>> = Locked::new(BTreeMap::new());

struct Letter(Mail);

/// Blocks the calling client, whom the core has just made to wait.
pub fn block(ctx: &Context) {
    match ctx.block() {
        Some(blocked) => drop(BLOCKED.with(ctx.lock(), |all| all.insert(ctx.client_id(), blocked))),
        None => {
            Letter::interrupted(ctx);
            Letter::left(ctx);
        }
    }
}

/// Gives the core the values that its last decision on `key` owes to waiters. `offered` came with a fill.
pub fn post(lock: Lock, key: &mut Key, offered: Option<Arg>) {
    let owes = |source| with_cache(lock, |cache| cache.owes(source));
    let offered: Option<Arc<[u8]>> =
        offered.filter(|_| owes(Source::Offered)).map(|value| value.bytes().into());
    let stored = owes(Source::Stored).then(|| Arc::from(entry::value(key)));
    let value = |source| if source == Source::Stored { stored.clone() } else { offered.clone() };
    with_cache(lock, |cache| cache.post(value));
}

/// Sends the mail that may go now.
pub fn send(ctx: &Context) {
    let (lock, now) = (ctx.lock(), now(ctx));
    while let Some((client, mail)) = with_cache(lock, |cache| cache.next_mail(now)) {
        if let Some(blocked) = BLOCKED.with(lock, |all| all.remove(&client)) {
            blocked.answer(Letter(mail));
        }
    }
}

/// Finds out who has read their large mail, if more of it is waiting for that.
pub fn survey(ctx: &mut Context) {
    let lock = ctx.lock();
    let suspects = with_cache(lock, |cache| cache.slow_readers());
    if !suspects.is_empty() {
        let (reading, used) =
            (ctx.with_unread_replies(&suspects), Report::new(lock, c"memory").number("used_memory"));
        with_cache(lock, |cache| cache.surveyed(&reading, used));
    }
}

impl Waiting for Letter {
    fn reply(self, ctx: &Context) {
        let (lock, out) = (ctx.lock(), ctx.replier());
        let send = |Delivery { reply, value, .. }: &Delivery| match reply {
            Ok(reply) => reply::send(lock, out, reply, value.as_deref()),
            Err(error) => out.error(error),
        };
        match &self.0 {
            Mail::Read(delivery) => send(delivery),
            Mail::InboxClosed => out.error(&Error::InboxClosed),
            Mail::Inbox(deliveries, notices) => {
                if notices.is_some() {
                    out.array(4);
                }
                out.array(deliveries.len());
                for delivery in deliveries {
                    out.array(2);
                    send(delivery);
                    out.array(delivery.tickets.len());
                    delivery.tickets.iter().for_each(|&ticket| out.integer(ticket.cast_signed()));
                }
                if let Some(Notices { session, count, keys }) = notices {
                    out.integer(session.cast_signed());
                    out.integer(count.cast_signed());
                    out.array(keys.len());
                    keys.iter().for_each(|key| out.bytes(key));
                }
            }
        }
    }

    /// An inbox's leases end with its connection, which is being closed.
    fn undelivered(self, ctx: &Context) {
        if let Mail::Read(delivery) = &self.0 {
            alarm::report(ctx, |cache, now| cache.undelivered(delivery, now));
        }
    }

    fn interrupted(ctx: &Context) {
        Self(with_cache(ctx.lock(), |cache| cache.interruption(ctx.client_id()))).reply(ctx);
    }

    fn left(ctx: &Context) {
        let client = ctx.client_id();
        drop(BLOCKED.with(ctx.lock(), |all| all.remove(&client)));
        alarm::report(ctx, |cache, now| cache.stopped_waiting(client, now));
    }
}
