//! The application's side: how a caller gets a product's report through the cache.

use std::thread;
use std::time::Duration;

use rig::{Conn, State};

use crate::origin::Origin;

pub const FILTER: &str = "products";

pub fn key(id: u64) -> String {
    format!("report:{id}")
}

/// Ordinary cache-aside: `GET`, and on a miss query the origin and store.
pub fn cache_aside(
    cache: &mut Conn,
    origin: &Origin,
    id: u64,
    store: impl Fn(&mut Conn, u64, &str),
) -> Option<String> {
    cache.get::<Option<String>>(("GET", key(id))).or_else(|| {
        let report = origin.query(id)?;
        store(cache, id, &report);
        Some(report)
    })
}

/// The whole protocol: whoever gets a token loads and fills. `read` is the command to ask with.
pub fn with_lease(cache: &mut Conn, origin: &Origin, id: u64, read: &str) -> Option<String> {
    loop {
        let reply = cache.read(read);
        if let Some(token) = &reply.token {
            let report = origin.query(id);
            match &report {
                Some(report) => cache.int(("CACHE.SETJ", key(id), report, "10m", "TOKEN", token)),
                None => cache.int(("CACHE.SETNULL", key(id), "TOKEN", token)),
            };
            return report;
        }
        match reply.state {
            State::Hit | State::Stale => return Some(reply.text()),
            State::Null => return None,
            _ => thread::sleep(Duration::from_millis(reply.ms as u64)),
        }
    }
}
