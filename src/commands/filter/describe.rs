//! What a filter says about itself.

use cacheshield_core::error::Result;
use cacheshield_core::filter::{Bloom, FilterError, Present};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::filter::{self as parse, InfoField};

use crate::ffi::{Arg, Context, Replier, Touch};
use crate::store::filter::key;
use crate::store::filter::native::NativeFilter;
use crate::store::filter::state::at_present;

/// How many blocks of each layer the estimated rate is read from, which makes it good to a few percent.
const SAMPLE: usize = 2048;

pub fn card(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let count = key::read(ctx, args[0], Touch::Count, |filter| match filter {
        Some(filter) => filter.live().map(Bloom::count),
        None => Ok(0),
    })?;
    ctx.replier().integer(count.cast_signed());
    Ok(())
}

/// Exactly RedisBloom's fields, since some clients refuse any other.
pub fn info(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let (fields, out) = (parse::info(Args::new(&args[1..]))?, ctx.replier());
    let named = fields.len() > 1 || ctx.flags().is_resp3();
    key::read(ctx, args[0], Touch::Count, |filter| {
        let live = filter.ok_or(FilterError::NotFound)?.live()?;
        if named {
            out.map(fields.len());
        } else {
            out.array(1);
        }
        for field in fields {
            let (name, value) = match field {
                InfoField::Capacity => (c"Capacity", Some(live.capacity())),
                InfoField::Size => (c"Size", Some(live.memory() as u64)),
                InfoField::Filters => (c"Number of filters", Some(live.layers() as u64)),
                InfoField::Items => (c"Number of items inserted", Some(live.count())),
                InfoField::Expansion => {
                    (c"Expansion rate", Some(live.spec().expansion().into()).filter(|&rate| rate > 0))
                }
            };
            if named {
                out.simple(name);
            }
            send_count(out, value);
        }
        Ok(())
    })
}

/// Replies to `CACHE.INFO` if the key holds a filter, and answers whether it does.
pub fn describe(ctx: &mut Context, name: Arg) -> bool {
    let out = ctx.replier();
    at_present(ctx, |ctx, present| {
        ctx.open(name, Touch::Peek)
            .native::<NativeFilter>()
            .map(|filter| send_fields(out, filter, present))
            .is_some()
    })
}

/// What doesn't apply is nil.
fn send_fields(out: Replier, filter: &NativeFilter, present: Present) {
    let (live, trust, build) =
        (filter.live().ok(), filter.standing.trust(present.epoch), filter.standing.build(present));
    let state = match (live, trust) {
        (None, _) => "incomplete",
        (_, Ok(_)) => "trusted",
        (_, Err(_)) => "untrusted",
    };
    let texts =
        [("type", Some("filter")), ("state", Some(state)), ("reason", trust.err().map(|why| why.name()))];
    let counts = [
        ("size", Some(filter.memory() as u64)),
        ("layers", live.map(|live| live.layers() as u64)),
        ("items", live.map(Bloom::count)),
        ("capacity", live.map(Bloom::capacity)),
        ("build_items", build.map(|_| filter.building().count())),
        ("build_ms", build.map(|build| present.now.until(build.deadline).millis())),
        ("age_ms", filter.standing.age(present).map(|age| age.millis())),
    ];
    let shares = [
        ("fill", live.map(|live| live.count() as f64 / live.capacity() as f64)),
        ("error_rate", live.map(|live| live.spec().rate())),
        ("estimated_error_rate", live.map(|live| live.error_rate(SAMPLE))),
    ];
    out.map(texts.len() + counts.len() + shares.len());
    for (field, text) in texts {
        out.bytes(field.as_bytes());
        text.map_or_else(|| out.nil(), |text| out.bytes(text.as_bytes()));
    }
    for (field, count) in counts {
        out.bytes(field.as_bytes());
        send_count(out, count);
    }
    for (field, share) in shares {
        out.bytes(field.as_bytes());
        share.map_or_else(|| out.nil(), |share| out.double(share));
    }
}

fn send_count(out: Replier, count: Option<u64>) {
    count.map_or_else(|| out.nil(), |count| out.integer(count.cast_signed()));
}
