//! The two fenced leases in Lua that stand as peers. The scripts are in `../lua`.

use anyhow::Result;

use crate::job::{Expect, Step, step};
use crate::wire::Wire;

/// One design of lease, as command templates.
pub struct Lease {
    pub name: &'static str,
    pub read: String,
    pub fill: String,
    /// Plain commands that leave a key as a fill does, to load a data set quickly.
    pub store: Vec<Step>,
}

pub fn leases(wire: &mut Wire) -> Result<[Lease; 2]> {
    let mut call = |source, arguments: &str| -> Result<String> {
        Ok(format!("EVALSHA {} 1 $key $token{arguments}", wire.load_script(source)?))
    };
    Ok([
        Lease {
            name: "Lua, hash",
            read: call(include_str!("../lua/hash_read.lua"), "")?,
            fill: call(include_str!("../lua/hash_fill.lua"), " $value 3660000 60000")?,
            store: vec![
                step("HSET $key v $value s 60000", Expect::Int(2)),
                step("EXPIRE $key 3660", Expect::Int(1)),
            ],
        },
        Lease {
            name: "Lua, string",
            read: call(include_str!("../lua/string_read.lua"), "")?,
            fill: call(include_str!("../lua/string_fill.lua"), " v$value 3600000")?,
            store: vec![step("SET $key v$value EX 3600", Expect::Ok)],
        },
    ])
}
