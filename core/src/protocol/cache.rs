//! The arguments of the cache commands, from just after their keys and values.

use super::args::{Args, position};
use super::values::{self, Duration};
use crate::codec;
use crate::entry::Header;
use crate::error::{Error, Result};
use crate::request::{Fill, Invalidate, Limit, Loaded, Read};
use crate::time::{Instant, Span};

const MAX_BATCH: usize = 10_000;
const MAX_LIMIT_NAME: usize = 128;

/// `WAIT` comes last, because a batch takes all but that.
const READ_WORDS: &[&str] = &["LEASE", "FRESH", "BETA", "REFRESH", "LIMIT", "AUTORELEASE", "WAIT"];
const VALUE_WORDS: &[&str] = &["TOKEN", "JITTER", "STALE", "DELTA"];
const NULL_WORDS: &[&str] = &["TOKEN", "JITTER"];

/// The options of `GETLOCK`, `XFETCH` and `GETGUARD`, which differ in their default `beta`.
#[inline(always)]
pub fn read<'a, A: AsRef<[u8]>>(args: Args<'a, A>, beta: f64) -> Result<Read<'a>> {
    let read = Read { beta, ..Read::default() };
    if args.rest().is_empty() { Ok(read) } else { read_options(args, READ_WORDS, read) }
}

/// The keys of `MGETLOCK`, from `numkeys` on.
pub fn batch_keys<'a, A: AsRef<[u8]>>(args: &mut Args<'a, A>) -> Result<&'a [A]> {
    let (given, expected) = (args.bytes("numkeys")?, "a whole number from 1 to 10000");
    // The server finds no keys behind `+2` or `02`, and so would check no permissions.
    if given.starts_with(b"+") || given.starts_with(b"0") {
        return Err(Error::invalid("numkeys", expected, given));
    }
    let count = values::number("numkeys", given, 1..=MAX_BATCH, expected)?;
    args.take(count).ok_or(Error::TooFewKeys(count))
}

/// The options of `MGETLOCK`, which has `batch` keys.
pub fn batch_read<'a, A: AsRef<[u8]>>(args: Args<'a, A>, batch: usize) -> Result<Read<'a>> {
    let read = read_options(args, &READ_WORDS[..READ_WORDS.len() - 1], Read::default())?;
    Ok(Read { limit: read.limit.map(|limit| Limit { batch, ..limit }), ..read })
}

fn read_options<'a, A: AsRef<[u8]>>(
    args: Args<'a, A>,
    words: &[&'static str],
    mut read: Read<'a>,
) -> Result<Read<'a>> {
    args.options(words, |word, args| {
        match word {
            "LEASE" => read.lease = Some(duration(args, word, Duration::LEASE)?),
            "WAIT" => read.wait = duration(args, word, Duration::WAIT)?,
            "FRESH" => read.fresh_only = true,
            "BETA" => {
                read.beta =
                    values::number(word, args.value(word)?, 0.0..f64::INFINITY, "a finite number from 0")?;
            }
            "REFRESH" => read.refresh = true,
            "LIMIT" => read.limit = Some(limit(args)?),
            _ => read.autorelease = true,
        }
        Ok(())
    })?;
    Ok(read)
}

fn limit<'a, A: AsRef<[u8]>>(args: &mut Args<'a, A>) -> Result<Limit<'a>> {
    let name = args.bytes("LIMIT name")?;
    if name.len() > MAX_LIMIT_NAME {
        return Err(Error::invalid("LIMIT name", "at most 128 bytes", name));
    }
    let loads =
        values::number("LIMIT n", args.bytes("LIMIT n")?, 1.., "a whole number from 1 to 4294967295")?;
    Ok(Limit { name: name.into(), loads, batch: 1 })
}

/// Whether `GET` was given `FRESH`.
#[inline]
pub fn get<A: AsRef<[u8]>>(args: Args<A>) -> Result<bool> {
    let fresh_only = !args.rest().is_empty();
    args.options(&["FRESH"], |_, _| Ok(())).map(|()| fresh_only)
}

/// `SETJ`, from its ttl on.
pub fn set_value<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<Fill<'a>> {
    let ttl = Duration::TTL.parse("ttl", args.bytes("ttl")?)?;
    fill_options(args, VALUE_WORDS, Loaded::Value { ttl, stale: None, delta: None })
}

pub fn set_null<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<Fill<'a>> {
    // A word in the ttl's place is meant as an option, and its error should say so.
    let is_ttl = |given: &[u8]| {
        position(&["FOREVER", "NAN", "INF"], given).is_some()
            || !given.first().is_some_and(u8::is_ascii_alphabetic)
    };
    let ttl = match args.rest().first() {
        Some(given) if is_ttl(given.as_ref()) => Some(duration(&mut args, "ttl", Duration::NULL_TTL)?),
        _ => None,
    };
    fill_options(args, NULL_WORDS, Loaded::Absent { ttl })
}

fn fill_options<'a, A: AsRef<[u8]>>(
    args: Args<'a, A>,
    words: &[&'static str],
    loaded: Loaded,
) -> Result<Fill<'a>> {
    let mut fill = Fill { loaded, jitter: None, token: None };
    args.options(words, |word, args| {
        match (word, &mut fill.loaded) {
            ("STALE", Loaded::Value { stale, .. }) => *stale = Some(duration(args, word, Duration::STALE)?),
            ("DELTA", Loaded::Value { delta, .. }) => *delta = Some(duration(args, word, Duration::ANY)?),
            ("JITTER", _) => fill.jitter = Some(values::jitter(word, args.value(word)?)?),
            _ => fill.token = Some(args.value(word)?),
        }
        Ok(())
    })?;
    match (fill.loaded, fill.jitter) {
        (Loaded::Value { ttl, .. } | Loaded::Absent { ttl: Some(ttl) }, Some(jitter))
            if jitter.range(ttl) > Span::TEN_YEARS =>
        {
            Err(Error::TooLong { name: "JITTER", max: Span::TEN_YEARS })
        }
        _ => Ok(fill),
    }
}

/// The token of `RELEASE`, and its backoff if the load failed.
pub fn release<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<(&'a [u8], Option<Span>)> {
    let (token, mut backoff) = (args.bytes("token")?, None);
    args.options(&["BACKOFF"], |word, args| {
        duration(args, word, Duration::BACKOFF).map(|span| backoff = Some(span))
    })?;
    Ok((token, backoff))
}

/// The token of `EXTEND`, and the lease's new length.
pub fn extend<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<(&'a [u8], Span)> {
    let parsed = (args.bytes("token")?, duration(&mut args, "the lease's duration", Duration::LEASE)?);
    args.finish().map(|()| parsed)
}

/// `INVALIDATE`, and the value that the key must serve for it to act.
pub fn invalidate<'a, A: AsRef<[u8]>>(args: Args<'a, A>) -> Result<(Invalidate, Option<&'a [u8]>)> {
    let (mut invalidate, mut expected) = (Invalidate::default(), None);
    args.options(&["STALE", "HOLD", "IFEQ"], |word, args| {
        match word {
            "IFEQ" => expected = Some(args.value(word)?),
            "STALE" => invalidate.stale = duration(args, word, Duration::STALE)?,
            _ => invalidate.hold = duration(args, word, Duration::ANY)?,
        }
        Ok(())
    })?;
    Ok((invalidate, expected))
}

/// `APPLY`: an entry's header, its key's expiry and its value. Any client may have sent them.
pub fn apply<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<(Header, Instant, &'a [u8])> {
    args.version(codec::VERSION_TEXT)?;
    let (header, value) = (args.bytes("header")?, args.bytes("value")?);
    args.finish()?;
    let (header, expires) = codec::decode_applied(header, value).ok_or(Error::DamagedEntry)?;
    Ok((header, expires, value))
}

fn duration<A: AsRef<[u8]>>(args: &mut Args<A>, word: &'static str, kind: Duration) -> Result<Span> {
    kind.parse(word, args.value(word)?)
}
