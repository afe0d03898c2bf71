//! The Cacheshield server module: the wiring between a server and `cacheshield_core`, which decides.
//!
//! Imports point down this list: `commands`, `events`, `info` and `config`; `store`; `state`; `ffi`.

mod commands;
mod config;
mod events;
mod ffi;
mod info;
mod state;
mod store;

use std::ffi::{CStr, c_int};

use cacheshield_core::protocol::{self, args::Args};
use cacheshield_core::server;
use redis_module::raw::{RedisModuleCtx, RedisModuleString};

use crate::ffi::{Arg, Module, Setup};

struct Cacheshield;

impl Module for Cacheshield {
    const NAME: &'static CStr = c"cacheshield";
    /// As `MODULE LIST` shows versions: 1.2.3 is 10203.
    const VERSION: c_int = number(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
        + number(env!("CARGO_PKG_VERSION_MINOR")) * 100
        + number(env!("CARGO_PKG_VERSION_PATCH"));

    fn accepts(version: Option<u32>) -> Result<(), String> {
        server::check_version(version).map_err(|error| error.to_string())
    }

    fn load(setup: &Setup, args: &[Arg]) -> Result<(), String> {
        let aliases = protocol::filter::aliases(Args::new(args)).map_err(|error| error.to_string())?;
        config::register(setup)?;
        setup.data_type::<store::entry::Entry>()?;
        setup.data_type::<store::filter::native::NativeFilter>()?;
        commands::register(setup, aliases)?;
        store::alarm::on_ring(store::tick::tick);
        setup.events(events::handle)?;
        setup.info(info::write);
        Ok(())
    }
}

const fn number(digits: &str) -> c_int {
    match c_int::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: only the server calls this.
    unsafe { ffi::on_load::<Cacheshield>(ctx, argv, argc) }
}
