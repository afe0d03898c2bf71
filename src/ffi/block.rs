//! Blocked clients.
//!
//! These are plain blocks, not blocks on keys. The server then has one way to wake them on every version:
//! it runs the reply callback before it next sleeps, never inside our call. A block on keys is answered
//! at once by some servers while the client still counts as blocked, so a cluster redirect can follow the
//! answer as a second reply. The price is that the module itself must notice slot moves and role changes.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::{Context, OK, guard};

/// The answer for a blocked client, and what to do when it can't be given.
pub trait Waiting: Send + Sized + 'static {
    fn reply(self, ctx: &Context);

    /// The client left between [`Blocked::answer`] and the reply.
    fn undelivered(self, ctx: &Context);

    /// `CLIENT UNBLOCK` wants a reply for the context's client now. [`Waiting::left`] follows.
    fn interrupted(ctx: &Context);

    /// The server has unblocked or closed the context's client. Its [`Blocked`], if any, should be dropped.
    fn left(ctx: &Context);
}

/// The server keeps a block's memory until this is answered or dropped, even if the client has gone.
pub struct Blocked<W> {
    raw: NonNull<RedisModuleBlockedClient>,
    client: u64,
    answer: PhantomData<W>,
}

// SAFETY: the server lets any thread end a block.
unsafe impl<W: Send> Send for Blocked<W> {}

struct Parcel<W> {
    client: u64,
    /// Taken when it is sent.
    answer: Option<W>,
}

impl Context<'_> {
    /// Blocks the calling client with no time limit. The flags must say that it can block.
    /// Valkey refuses all the same for a client that is subscribed to channels.
    pub fn block<W: Waiting>(&self) -> Option<Blocked<W>> {
        assert!(self.flags().can_block());
        // SAFETY: this is a command's context, and its client may block.
        unsafe {
            let raw = api!(RedisModule_BlockClient)(
                self.raw,
                Some(reply::<W>),
                Some(interrupt::<W>),
                Some(free::<W>),
                0,
            );
            let raw = NonNull::new(raw)?;
            api!(RedisModule_SetDisconnectCallback)(raw.as_ptr(), Some(disconnect::<W>));
            Some(Blocked { raw, client: self.client_id(), answer: PhantomData })
        }
    }
}

impl<W> Blocked<W> {
    pub fn answer(self, answer: W) {
        let this = ManuallyDrop::new(self);
        let parcel = Box::into_raw(Box::new(Parcel { client: this.client, answer: Some(answer) }));
        // SAFETY: the block is ended once, and `free` gets the parcel back.
        unsafe { api!(RedisModule_UnblockClient)(this.raw.as_ptr(), parcel.cast()) };
    }
}

impl<W> Drop for Blocked<W> {
    fn drop(&mut self) {
        // SAFETY: the block is ended once.
        unsafe { api!(RedisModule_UnblockClient)(self.raw.as_ptr(), null_mut()) };
    }
}

unsafe extern "C" fn reply<W: Waiting>(
    raw: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the context is this call's, and its private data is null or the parcel from `answer`.
    let (ctx, parcel) = unsafe {
        (Context::new(raw), api!(RedisModule_GetBlockedClientPrivateData)(raw).cast::<Parcel<W>>().as_mut())
    };
    guard(|| match parcel.and_then(|parcel| parcel.answer.take()) {
        Some(answer) => answer.reply(&ctx),
        None => W::interrupted(&ctx),
    });
    OK
}

unsafe extern "C" fn interrupt<W: Waiting>(
    raw: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the context is this call's.
    let ctx = unsafe { Context::new(raw) };
    guard(|| {
        W::interrupted(&ctx);
        W::left(&ctx);
    });
    OK
}

unsafe extern "C" fn disconnect<W: Waiting>(raw: *mut RedisModuleCtx, _: *mut RedisModuleBlockedClient) {
    // SAFETY: the context is this call's.
    guard(|| W::left(&unsafe { Context::new(raw) }));
}

unsafe extern "C" fn free<W: Waiting>(_: *mut RedisModuleCtx, parcel: *mut c_void) {
    // SAFETY: the server calls this once, under its lock, with a parcel from `answer`. Its own context may
    // have no client, which the detached one always has.
    let (ctx, parcel) = unsafe { (Context::detached(), Box::from_raw(parcel.cast::<Parcel<W>>())) };
    let Some(answer) = parcel.answer else { return };
    // Redis 7.0 sends nothing to a client that `CLIENT UNBLOCK` catches with its answer on the way. It
    // would take its next reply for this one, so it is closed.
    ctx.close_client(parcel.client);
    guard(|| answer.undelivered(&ctx));
}
