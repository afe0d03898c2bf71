//! What this node knows of the others in its cluster.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use redis_module::raw;

use super::{Context, OK};

const ID_BYTES: usize = raw::REDISMODULE_NODE_ID_LEN as usize;

pub struct Node {
    pub id: [u8; ID_BYTES],
    pub host: Vec<u8>,
    pub port: c_int,
    pub is_this: bool,
    has_failed: bool,
}

impl Context<'_> {
    /// With or without slots, but not those that have failed and lost theirs. There are none outside a cluster.
    pub fn primaries(&mut self) -> Vec<Node> {
        let mut nodes = self.known_primaries();
        if nodes.iter().any(|node| node.has_failed) {
            let slots = self.slot_table();
            nodes.retain(|node| {
                !node.has_failed || str::from_utf8(&node.id).is_ok_and(|id| slots.contains(id))
            });
        }
        nodes
    }

    fn known_primaries(&self) -> Vec<Node> {
        let mut count = 0;
        // SAFETY: the context is valid. The server returns null, or `count` ids that live until they are freed.
        unsafe {
            let list = api!(RedisModule_GetClusterNodesList)(self.raw, &mut count);
            if list.is_null() {
                return Vec::new();
            }
            let ids = std::slice::from_raw_parts(list, count);
            let nodes =
                ids.iter().filter_map(|&id| self.primary(id.cast::<[u8; ID_BYTES]>().read())).collect();
            api!(RedisModule_FreeClusterNodesList)(list);
            nodes
        }
    }

    fn primary(&self, id: [u8; ID_BYTES]) -> Option<Node> {
        // The server writes an address of at most 46 bytes.
        let (mut host, mut port, mut flags) = ([0u8; 256], 0, 0);
        // Some servers take the id's length from a NUL after it.
        let name = [&id[..], &[0]].concat();
        // SAFETY: the context is valid, and each pointer has room for what the server writes there.
        let status = unsafe {
            let (name, host) = (name.as_ptr().cast::<c_char>(), host.as_mut_ptr().cast());
            api!(RedisModule_GetClusterNodeInfo)(self.raw, name, host, null_mut(), &mut port, &mut flags)
        };
        let has = |flag: u32| flags.cast_unsigned() & flag != 0;
        let (host, is_this) =
            (CStr::from_bytes_until_nul(&host).ok()?.to_bytes().to_vec(), has(raw::REDISMODULE_NODE_MYSELF));
        let has_failed = has(raw::REDISMODULE_NODE_FAIL);
        (status == OK && has(raw::REDISMODULE_NODE_MASTER)).then_some(Node {
            id,
            host,
            port,
            is_this,
            has_failed,
        })
    }
}
