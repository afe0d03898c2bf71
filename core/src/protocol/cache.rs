//! The arguments of the cache commands, from just after their keys and values.

use std::ops::RangeInclusive;

use super::args::{Args, position, words};
use super::values::{self, Duration};
use crate::book::MOST_TICKETS;
use crate::codec::{self, Entry};
use crate::entry::Content;
use crate::error::{Error, Result};
use crate::request::{Fill, Invalidate, Limit, Listen, Loaded, Loads, Read, Release, Ticket};
use crate::tags::{Invalidation, MOST_ON_ENTRY, TagList};
use crate::time::{Instant, Span};

const MAX_BATCH: usize = 10_000;
/// The largest whole number that every client language holds exactly.
const MAX_TICKET: u64 = 1 << 53;

words! {
    /// The options of the reads that can grant a lease.
    pub enum ReadOption {
        Lease = "LEASE",
        Wait = "WAIT",
        Fresh = "FRESH",
        Beta = "BETA",
        Refresh = "REFRESH",
        Limit = "LIMIT",
        Autorelease = "AUTORELEASE",
        Queue = "QUEUE",
        Deadline = "DEADLINE",
        OneLoad = "ONELOAD",
        Inbox = "INBOX",
        Keep = "KEEP",
        Brief = "BRIEF",
    }
}

words! {
    enum FillOption { Token = "TOKEN", Jitter = "JITTER", Stale = "STALE", Delta = "DELTA", Tags = "TAGS", Nx = "NX" }
}

words! {
    enum ReleaseOption { Backoff = "BACKOFF", Pass = "PASS" }
}

words! {
    pub enum InvalidateOption { Stale = "STALE", Hold = "HOLD", IfEqual = "IFEQ", Copies = "COPIES" }
}

words! {
    enum LoadsOption { Count = "COUNT" }
}

words! {
    enum InboxOption { Copies = "COPIES" }
}

/// The options of `GETLOCK`, `XFETCH` and `GETGUARD`, which differ in their default `beta`.
#[inline(always)]
pub fn read<'a, A: AsRef<[u8]>>(args: Args<'a, A>, beta: f64) -> Result<Read<'a>> {
    let read = Read { beta, ..Read::default() };
    if args.rest().is_empty() { Ok(read) } else { read_options(args, read) }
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
    let read = read_options(args, Read::default())?;
    if read.wait.is_some() && read.ticket.is_none() {
        return Err(Error::Needs("WAIT in a batch", "INBOX"));
    }
    Ok(Read { limit: read.limit.map(|limit| Limit { batch, ..limit }), ..read })
}

fn read_options<'a, A: AsRef<[u8]>>(args: Args<'a, A>, mut read: Read<'a>) -> Result<Read<'a>> {
    let (mut queue, mut one_load) = (false, None);
    args.options(ReadOption::ALL, |option, args| {
        let word = option.word();
        match option {
            ReadOption::Lease => read.lease = Some(duration(args, word, Duration::LEASE)?),
            ReadOption::Wait => read.wait = Some(duration(args, word, Duration::WAIT)?),
            ReadOption::Fresh => read.fresh_only = true,
            ReadOption::Beta => {
                read.beta =
                    values::number(word, args.value(word)?, 0.0..f64::INFINITY, "a finite number from 0")?;
            }
            ReadOption::Refresh => read.refresh = true,
            ReadOption::Limit => read.limit = Some(limit(args)?),
            ReadOption::Autorelease => read.autorelease = true,
            ReadOption::Brief => read.brief = true,
            ReadOption::Keep => read.keep = true,
            ReadOption::Queue => queue = true,
            ReadOption::Deadline => read.deadline = Some(duration(args, word, Duration::POSITIVE)?),
            ReadOption::OneLoad => one_load = Some(name(args, "ONELOAD id", 1..=64, "1 to 64 bytes")?.into()),
            ReadOption::Inbox => read.ticket = Some(Ticket { inbox: inbox_id(args)?, number: ticket(args)? }),
        }
        Ok(())
    })?;
    if read.keep && read.ticket.is_none() {
        return Err(Error::Needs("KEEP", "INBOX"));
    }
    match &mut read.limit {
        Some(limit) => (limit.queue, limit.one_load) = (queue, one_load),
        None if queue => return Err(Error::Needs("QUEUE", "LIMIT")),
        None if one_load.is_some() => return Err(Error::Needs("ONELOAD", "LIMIT")),
        None => {}
    }
    Ok(read)
}

fn limit<'a, A: AsRef<[u8]>>(args: &mut Args<'a, A>) -> Result<Limit<'a>> {
    let name = name(args, "LIMIT name", 0..=128, "at most 128 bytes")?.into();
    let loads =
        values::number("LIMIT n", args.bytes("LIMIT n")?, 1.., "a whole number from 1 to 4294967295")?;
    Ok(Limit { name, loads, batch: 1, queue: false, one_load: None })
}

/// An inbox's id, which is too long to guess if it is random.
pub fn inbox_id<'a, A: AsRef<[u8]>>(args: &mut Args<'a, A>) -> Result<&'a [u8]> {
    name(args, "the inbox's id", 16..=64, "16 to 64 bytes")
}

/// `INBOX`.
pub fn listen<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<Listen<'a>> {
    let (inbox, mut copies) = (inbox_id(&mut args)?, None);
    args.options(InboxOption::ALL, |option, args| {
        duration(args, option.word(), Duration::POSITIVE).map(|span| copies = Some(span))
    })?;
    Ok(Listen { inbox, copies })
}

fn ticket<A: AsRef<[u8]>>(args: &mut Args<A>) -> Result<u64> {
    values::number("ticket", args.bytes("ticket")?, ..=MAX_TICKET, "a whole number from 0 to 2^53")
}

/// The inbox and the tickets of `WITHDRAW`.
pub fn withdraw<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<(&'a [u8], RangeInclusive<u64>)> {
    let (inbox, first) = (inbox_id(&mut args)?, ticket(&mut args)?);
    let count = match args.bytes("count") {
        Ok(given) => values::number("count", given, 1..=MOST_TICKETS, "a whole number from 1 to 100000")?,
        Err(_) => 1,
    };
    args.finish().map(|()| (inbox, first..=first + count as u64 - 1))
}

/// Whether `GET` was given `FRESH`.
#[inline]
pub fn get<A: AsRef<[u8]>>(args: Args<A>) -> Result<bool> {
    let fresh_only = !args.rest().is_empty();
    args.options(&[ReadOption::Fresh], |_, _| Ok(())).map(|()| fresh_only)
}

/// `SETJ`, from its ttl on.
pub fn set_value<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<Fill<'a>> {
    let ttl = Duration::TTL.parse("ttl", args.bytes("ttl")?)?;
    fill_options(args, FillOption::ALL, Loaded::Value { ttl, stale: None, delta: None })
}

pub fn set_null<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<Fill<'a>> {
    // A word in the ttl's place is meant as an option, and its error should say so.
    let is_ttl = |given: &[u8]| {
        ["FOREVER", "NAN", "INF"].iter().any(|word| word.as_bytes().eq_ignore_ascii_case(given))
            || !given.first().is_some_and(u8::is_ascii_alphabetic)
    };
    let ttl = match args.rest().first() {
        Some(given) if is_ttl(given.as_ref()) => Some(duration(&mut args, "ttl", Duration::NULL_TTL)?),
        _ => None,
    };
    fill_options(args, &[FillOption::Token, FillOption::Jitter, FillOption::Tags], Loaded::Absent { ttl })
}

fn fill_options<'a, A: AsRef<[u8]>>(
    args: Args<'a, A>,
    options: &[FillOption],
    loaded: Loaded,
) -> Result<Fill<'a>> {
    let mut fill = Fill { loaded, jitter: None, token: None, tags: TagList::default(), if_missing: false };
    let (mut stale, mut delta) = (None, None);
    args.options(options, |option, args| {
        let word = option.word();
        match option {
            FillOption::Token => fill.token = Some(args.value(word)?),
            FillOption::Jitter => fill.jitter = Some(values::jitter(word, args.value(word)?)?),
            FillOption::Tags => fill.tags = tags(args, 0..=MOST_ON_ENTRY, "a whole number from 0 to 1024")?,
            FillOption::Nx => fill.if_missing = true,
            FillOption::Stale => stale = Some(duration(args, word, Duration::STALE)?),
            FillOption::Delta => delta = Some(duration(args, word, Duration::ANY)?),
        }
        Ok(())
    })?;
    if fill.if_missing && fill.token.is_some() {
        return Err(Error::Conflict("NX", "TOKEN"));
    }
    if let Loaded::Value { ttl, .. } = loaded {
        fill.loaded = Loaded::Value { ttl, stale, delta };
    }
    match (fill.loaded, fill.jitter) {
        (Loaded::Value { ttl, .. } | Loaded::Absent { ttl: Some(ttl) }, Some(jitter))
            if jitter.range(ttl) > Span::TEN_YEARS =>
        {
            Err(Error::TooLong { name: "JITTER", max: Span::TEN_YEARS })
        }
        _ => Ok(fill),
    }
}

/// The ttl of `EXPIRE`.
pub fn expire<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<Span> {
    let ttl = Duration::TTL.parse("ttl", args.bytes("ttl")?)?;
    args.finish().map(|()| ttl)
}

/// The increment of `INCRBY`.
pub fn increment<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<i64> {
    let increment = values::number("increment", args.bytes("increment")?, .., "a whole number of 64 bits")?;
    args.finish().map(|()| increment)
}

/// The token of `RELEASE`, and why it is given back.
pub fn release<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<(&'a [u8], Release)> {
    let (token, mut release) = (args.bytes("token")?, Release::Abandoned);
    args.options(ReleaseOption::ALL, |option, args| {
        if release != Release::Abandoned {
            return Err(Error::Conflict("BACKOFF", "PASS"));
        }
        release = match option {
            ReleaseOption::Backoff => Release::Backoff(duration(args, option.word(), Duration::BACKOFF)?),
            ReleaseOption::Pass => Release::Pass(duration(args, option.word(), Duration::LEASE)?),
        };
        Ok(())
    })?;
    Ok((token, release))
}

/// The token of `EXTEND`, and the lease's new length.
pub fn extend<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<(&'a [u8], Span)> {
    let parsed = (args.bytes("token")?, duration(&mut args, "the lease's duration", Duration::LEASE)?);
    args.finish().map(|()| parsed)
}

/// `INVALIDATE`, and the value that the key must serve for it to act.
pub fn invalidate<'a, A: AsRef<[u8]>>(args: Args<'a, A>) -> Result<(Invalidate, Option<&'a [u8]>)> {
    invalidate_options(args, InvalidateOption::IfEqual)
}

/// `INVALIDATETAGS`, and the inbox whose notices the caller asks about.
pub fn invalidate_tags<'a, A: AsRef<[u8]>>(
    mut args: Args<'a, A>,
) -> Result<(TagList<'a>, Invalidate, Option<&'a [u8]>)> {
    let tags = tags(&mut args, 1..=MAX_BATCH, "a whole number from 1 to 10000")?;
    invalidate_options(args, InvalidateOption::Copies).map(|(request, inbox)| (tags, request, inbox))
}

fn tags<'a, A: AsRef<[u8]>>(
    args: &mut Args<'a, A>,
    counts: RangeInclusive<usize>,
    expected: &'static str,
) -> Result<TagList<'a>> {
    let count = values::number("count", args.bytes("count")?, counts, expected)?;
    Ok(TagList::new(args.take(count).ok_or(Error::TooFewTags(count))?.iter().map(AsRef::as_ref).collect()))
}

/// `STALE` and `HOLD`, and the value of the command's `own` option.
fn invalidate_options<'a, A: AsRef<[u8]>>(
    args: Args<'a, A>,
    own: InvalidateOption,
) -> Result<(Invalidate, Option<&'a [u8]>)> {
    let (mut invalidate, mut value) = (Invalidate::default(), None);
    args.options(&[InvalidateOption::Stale, InvalidateOption::Hold, own], |option, args| {
        let word = option.word();
        match option {
            InvalidateOption::Stale => invalidate.stale = duration(args, word, Duration::STALE)?,
            InvalidateOption::Hold => invalidate.hold = duration(args, word, Duration::ANY)?,
            InvalidateOption::IfEqual => value = Some(args.value(word)?),
            InvalidateOption::Copies => value = Some(inbox_id(args)?),
        }
        Ok(())
    })?;
    Ok((invalidate, value))
}

/// `LOADS`, and how many to list.
pub fn loads<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<(Loads, usize)> {
    let (given, mut count) = (args.bytes("the kind of loads")?, 10);
    let which = position(Loads::ALL, given).map(|index| Loads::ALL[index]);
    let which = which.ok_or_else(|| Error::invalid("the kind of loads", "RUNNING, SLOW or FAILED", given))?;
    args.options(LoadsOption::ALL, |option, args| {
        let word = option.word();
        values::number(word, args.value(word)?, 1..=1000, "a whole number from 1 to 1000").map(|n| count = n)
    })?;
    Ok((which, count))
}

/// An entry as a primary decided it.
pub struct Applied<'a> {
    pub entry: Entry<'a>,
    pub expires: Instant,
    /// No value came, so the key is to keep the one that it has.
    pub keeps_value: bool,
}

/// `APPLY`, which any client may have sent.
pub fn apply<'a, A: AsRef<[u8]>>(mut args: Args<'a, A>) -> Result<Applied<'a>> {
    let version = args.version(&[codec::UNTAGGED_VERSION_TEXT, codec::TAGGED_VERSION_TEXT])?;
    let (header, value) = (args.bytes("header")?, args.bytes("value").ok());
    args.finish()?;
    let (entry, expires) = codec::decode_applied(header, value.unwrap_or_default())
        .filter(|(entry, _)| value.is_some() || matches!(entry.header.content, Content::Value { .. }))
        .filter(|(entry, _)| entry.version_text() <= version)
        .ok_or(Error::DamagedEntry)?;
    Ok(Applied { entry, expires, keeps_value: value.is_none() })
}

/// `APPLYTAGS`.
pub fn apply_tags<A: AsRef<[u8]>>(mut args: Args<A>) -> Result<Invalidation> {
    args.version(&[codec::TAGGED_VERSION_TEXT])?;
    let record = args.bytes("record")?;
    args.finish()?;
    codec::decode_invalidation(record).ok_or(Error::DamagedRecord)
}

fn name<'a, A: AsRef<[u8]>>(
    args: &mut Args<'a, A>,
    what: &'static str,
    lengths: RangeInclusive<usize>,
    expected: &'static str,
) -> Result<&'a [u8]> {
    let given = args.bytes(what)?;
    if lengths.contains(&given.len()) { Ok(given) } else { Err(Error::invalid(what, expected, given)) }
}

fn duration<A: AsRef<[u8]>>(args: &mut Args<A>, word: &'static str, kind: Duration) -> Result<Span> {
    kind.parse(word, args.value(word)?)
}
