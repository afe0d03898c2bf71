//! One callback's view of the server.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use redis_module::raw::{self, RedisModuleCtx};

use super::{Arg, Lock, OK, c_string};

/// For callbacks that the server gives no context. It is never freed.
static DETACHED: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

/// Callbacks that may touch keys get `&mut Context`; the others get `&Context`.
pub struct Context<'a> {
    pub(super) raw: *mut RedisModuleCtx,
    callback: PhantomData<&'a ()>,
}

/// The state of the server and of the calling connection.
#[derive(Clone, Copy)]
pub struct Flags(u32);

/// The class that a client must have enabled in `notify-keyspace-events`.
#[derive(Clone, Copy)]
pub enum EventClass {
    Generic,
    String,
    Module,
}

impl<'a> Context<'a> {
    /// # Safety
    /// `raw` must be valid, and the server's lock held, for `'a`. There must be no other `Context` for it.
    #[inline]
    pub(super) unsafe fn new(raw: *mut RedisModuleCtx) -> Self {
        Self { raw, callback: PhantomData }
    }

    /// # Safety
    /// The server's lock must be held for `'a`, and [`Context::detach`] must have run.
    pub(super) unsafe fn detached() -> Self {
        // SAFETY: the detached context lives as long as the process.
        unsafe { Self::new(DETACHED.load(Ordering::Relaxed)) }
    }

    pub(super) fn detach(&self) {
        // SAFETY: the context is valid.
        DETACHED
            .store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(self.raw) }, Ordering::Relaxed);
    }

    #[inline]
    pub fn lock(&self) -> Lock<'a> {
        // SAFETY: a `Context` exists only under the lock.
        unsafe { Lock::assume() }
    }

    /// Unix milliseconds, as the server read them for this command where it tells us that.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        // SAFETY: both functions only read a clock.
        let ms = unsafe {
            match optional_api!(RedisModule_CachedMicroseconds) {
                Some(cached) => cached() / 1000,
                None => api!(RedisModule_Milliseconds)(),
            }
        };
        ms.try_into().unwrap_or(0)
    }

    pub fn flags(&self) -> Flags {
        // SAFETY: the context is valid.
        Flags(unsafe { api!(RedisModule_GetContextFlags)(self.raw) }.cast_unsigned())
    }

    /// Whether clients are paused. A replicated write would then crash the server.
    pub fn writes_are_paused(&self) -> bool {
        // SAFETY: it takes nothing, and runs under the lock.
        unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
    }

    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetClientId)(self.raw) }
    }

    /// Closes a connection once the server is done with it, if it is still open.
    pub(super) fn close_client(&self, id: u64) {
        // SAFETY: the server looks the id up, and frees the client only later.
        unsafe { api!(RedisModule_DeauthenticateAndCloseClient)(self.raw, id) };
    }

    pub fn db(&self) -> u32 {
        // SAFETY: the context is valid, and each that we are given has a client.
        unsafe { api!(RedisModule_GetSelectedDb)(self.raw) }.cast_unsigned()
    }

    /// For timers only: in a command it would move the caller's connection.
    pub fn select_db(&mut self, db: u32) -> bool {
        // SAFETY: the context is valid, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.raw, db.cast_signed()) == OK }
    }

    /// Sends a command to the replicas and the AOF.
    pub fn replicate<const N: usize>(&self, command: &CStr, args: [Arg; N]) {
        let format = const { [c"s", c"ss", c"sss", c"ssss"][N - 1] };
        let [a, b, c, d] = std::array::from_fn(|index| args[index.min(N - 1)].raw());
        // SAFETY: each "s" takes a string, and C ignores the arguments that are left over. This is cheaper
        // than "v", for which the server reallocates.
        let status =
            unsafe { api!(RedisModule_Replicate)(self.raw, command.as_ptr(), format.as_ptr(), a, b, c, d) };
        replicated(command, status);
    }

    /// Likewise, with any number of arguments after the first three.
    pub fn replicate_with_tail(&self, command: &CStr, args: [Arg; 3], tail: &[Arg]) {
        let [a, b, c] = args.map(Arg::raw);
        // SAFETY: "v" takes an array of strings and its length. The server retains them, which it can
        // since every `Arg` that reaches a `Context` is reference-counted.
        let status = unsafe {
            api!(RedisModule_Replicate)(
                self.raw,
                command.as_ptr(),
                c"sssv".as_ptr(),
                a,
                b,
                c,
                tail.as_ptr(),
                tail.len(),
            )
        };
        replicated(command, status);
    }

    /// The running command's name, as it was registered. Empty outside a command.
    pub fn command_name(&self) -> &[u8] {
        // SAFETY: the context is valid, and the server returns null or a name that lives as long as its command.
        unsafe {
            let name = api!(RedisModule_GetCurrentCommandName)(self.raw);
            if name.is_null() { &[] } else { CStr::from_ptr(name).to_bytes() }
        }
    }

    /// Sends the running command to the replicas and the AOF as it came.
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplicateVerbatim)(self.raw) };
    }

    /// Raises a keyspace notification. Other modules may change keys in answer.
    pub fn notify(&mut self, class: EventClass, event: &CStr, key: Arg) {
        let class: c_int = match class {
            EventClass::Generic => raw::REDISMODULE_NOTIFY_GENERIC,
            EventClass::String => raw::REDISMODULE_NOTIFY_STRING,
            EventClass::Module => raw::REDISMODULE_NOTIFY_MODULE,
        };
        // SAFETY: the context, the text and the key outlive the call.
        unsafe { api!(RedisModule_NotifyKeyspaceEvent)(self.raw, class, event.as_ptr(), key.raw()) };
    }
}

fn replicated(command: &CStr, status: c_int) {
    assert_eq!(status, OK, "the server doesn't know {command:?}, so the write was not replicated");
}

/// Writes one line to the server's log, from any thread.
pub(super) fn warn(message: &str) {
    let line = c_string(message.replace(char::is_control, " "));
    // SAFETY: the message is an argument of the format, never the format itself.
    unsafe {
        api!(RedisModule_Log)(null_mut(), c"warning".as_ptr(), c"cacheshield: %s".as_ptr(), line.as_ptr())
    }
}

impl Flags {
    /// False in transactions and scripts.
    pub fn can_block(self) -> bool {
        !self.has(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_MULTI,
        )
    }

    pub fn is_primary(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MASTER)
    }

    pub fn is_cluster(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    /// Whether the command comes from a primary, a slot's former owner or the AOF, and so must be obeyed.
    pub fn is_replay(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    pub fn is_resp3(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_RESP3)
    }

    pub fn has_memory_limit(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MAXMEMORY)
    }

    /// Over `maxmemory` at this instant, which a healthy cache that evicts often is.
    pub fn is_over_memory(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    pub fn evicts(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    fn has(self, any_of: u32) -> bool {
        self.0 & any_of != 0
    }
}
