//! Invalidating tags, on a primary and on its replicas.

use std::ffi::CStr;

use cacheshield_core::codec;
use cacheshield_core::error::{Error, Quoted, Result};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::tags::Invalidation;

use crate::ffi::{Arg, Context, OwnedString, Word};
use crate::state::{now, with_cache};
use crate::store::{alarm, refusal};

const APPLY: &CStr = c"CACHE.APPLYTAGS";

pub fn invalidate(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    static VERSION: Word = Word::new(codec::TAGGED_VERSION_TEXT);
    let (tags, request, inbox) = parse::invalidate_tags(Args::new(args))?;
    refusal::require_primary(ctx)?;
    authorise(ctx, c"CACHE.INVALIDATE", &tags.names)?;
    let invalidation = request.at(tags.prints, now(ctx));
    note(ctx, &invalidation);
    let record = OwnedString::new(&codec::encode_invalidation(&invalidation));
    ctx.replicate(APPLY, [VERSION.arg(ctx.lock()), record.arg()]);

    let (out, mut primaries) = (ctx.replier(), ctx.primaries());
    out.array(2 + usize::from(inbox.is_some()));
    match primaries.iter().position(|node| node.is_this) {
        Some(this) => out.bytes(&primaries.remove(this).id),
        None => out.nil(),
    }
    out.array(primaries.len());
    for node in primaries {
        out.array(3);
        out.bytes(&node.id);
        out.bytes(&node.host);
        out.integer(node.port.into());
    }
    match inbox.map(|inbox| with_cache(ctx.lock(), |cache| cache.notices_so_far(inbox))) {
        Some(Some((session, count))) => {
            out.array(2);
            out.integer(session.cast_signed());
            out.integer(count.cast_signed());
        }
        Some(None) => out.nil(),
        None => {}
    }
    Ok(())
}

/// Prints can't be checked against an ACL, so a client may not send this.
pub fn apply(ctx: &mut Context, args: &[Arg]) -> Result<()> {
    let invalidation = parse::apply_tags(Args::new(args))?;
    if !ctx.flags().is_replay() {
        return Err(Error::Internal);
    }
    note(ctx, &invalidation);
    ctx.replicate_verbatim();
    ctx.replier().ok();
    Ok(())
}

/// Each tag is checked as if it were the key of `command`.
pub fn authorise(ctx: &mut Context, command: &CStr, tags: &[&[u8]]) -> Result<()> {
    ctx.first_denied(command, tags).map_or(Ok(()), |tag| Err(Error::ForbiddenTag(Quoted::new(tag))))
}

fn note(ctx: &Context, invalidation: &Invalidation) {
    refusal::learn_memory_limit(ctx.lock());
    alarm::report(ctx, |cache, now| cache.invalidate_tags(invalidation, now));
}
