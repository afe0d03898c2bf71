//! The module API, made safe. All of the crate's `unsafe` is here, and none of its policy.
//!
//! Three rules carry the safety arguments in these files:
//!
//! - The server runs a callback with its global lock held, except for a type's `free`.
//!   A [`Lock`] proves that it is held.
//! - Whatever can change the keyspace needs `&mut Context`, and an open key holds that borrow. So nothing
//!   frees or moves a value under a handle.
//! - Every callback goes through [`guard`], so a panic never unwinds into the server.
//!
//! The module calls the API through `raw`: the `redis-module` wrappers allocate on every command.
#![allow(unsafe_code)]

/// A function that the server was seen to have when the module loaded.
macro_rules! api {
    ($name:ident) => {
        optional_api!($name).expect($crate::ffi::required::$name)
    };
}

/// A function that only some servers have.
macro_rules! optional_api {
    ($name:ident) => {{
        // A copy of the pointer, which is written once while the module loads.
        let function = redis_module::raw::$name;
        function
    }};
}

mod acl;
mod blob;
mod block;
pub mod builtin;
mod cluster;
mod command;
mod config;
mod context;
mod datatype;
mod defrag;
mod events;
mod info;
mod io;
mod key;
mod key_mut;
mod lines;
mod load;
mod lock;
mod prefetch;
mod probe;
mod reply;
mod report;
mod required;
mod spec;
mod string;
mod timer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

pub use self::blob::Blob;
pub use self::block::{Blocked, Waiting};
pub use self::command::Handler;
pub use self::config::Unit;
pub use self::context::{Context, EventClass, Flags};
pub use self::datatype::{Native, Registration};
pub use self::defrag::Defrag;
pub use self::events::Event;
pub use self::info::Info;
pub use self::io::{Digest, Loader, Rewriter, Saver};
pub use self::key::{Key, Touch};
pub use self::key_mut::{EVICTED_LAST, KeyMut};
pub use self::lines::Lines;
pub use self::load::{Module, Setup, on_load};
pub use self::lock::{Lock, Locked};
pub use self::reply::Replier;
pub use self::report::{Report, databases};
pub use self::spec::{Access, Command, KeyUse, Param};
pub use self::string::{Arg, OwnedString, Word};
pub use self::timer::Timer;

#[global_allocator]
static ALLOCATOR: redis_module::alloc::RedisAlloc = redis_module::alloc::RedisAlloc;

const OK: std::ffi::c_int = redis_module::raw::REDISMODULE_OK as _;
const ERR: std::ffi::c_int = redis_module::raw::REDISMODULE_ERR as _;

static PANICS: AtomicU64 = AtomicU64::new(0);

/// How many panics have been stopped at the boundary.
pub fn panics() -> u64 {
    PANICS.load(Ordering::Relaxed)
}

/// Runs a callback's body; `None` if it panicked. The panic hook has logged why.
#[inline(always)]
fn guard<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|_| PANICS.fetch_add(1, Ordering::Relaxed)).ok()
}

/// The value of a function's own type, for callbacks that the server gives no private data.
///
/// # Safety
/// The caller of the registering function must have shown a value of `F`.
#[inline(always)]
unsafe fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0, "a callback must be a function, or a closure that captures nothing") };
    // SAFETY: the type has no bytes, has a value, and may be copied.
    unsafe { std::mem::zeroed() }
}

/// `text` for a C function. Our own texts have no NUL, and clients' are escaped before they get here.
fn c_string(text: impl Into<Vec<u8>>) -> std::ffi::CString {
    std::ffi::CString::new(text).expect("text for the server has no NUL")
}
