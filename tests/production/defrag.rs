//! Active defragmentation moves both types, and changes nothing that a client can see.

use rig::{Conn, Reply, Server, eventually};

use crate::support::{build_filter, fills, is_trusted, lease};

const KEYS: usize = 8000;

/// The thresholds make the server start at once and work hard.
const CONFIG: &str = "active-defrag-ignore-bytes 1
    active-defrag-threshold-lower 1
    active-defrag-cycle-min 40
    active-defrag-cycle-max 40
    hz 100";

fn wasted(conn: &mut Conn) -> i64 {
    conn.info("memory").field("allocator_frag_bytes")
}

/// Each key takes about 2 KB, which dwarfs what the server can reclaim without the module's help.
fn assert_defragmented(create: impl Fn(usize) -> String) {
    let server = Server::builder().config(CONFIG).start();
    let mut conn = server.connect();
    if let Some(refusal) = conn.raw("CONFIG SET activedefrag yes").error() {
        // Distributions link the server to a stock jemalloc, which can't do it.
        assert!(refusal.contains("modified Jemalloc"), "{refusal}");
        return println!("this server has no active defragmentation");
    }
    conn.ok("CONFIG SET activedefrag no");

    for batch in 0..KEYS / 100 {
        let replies = conn.pipeline((0..100).map(|id| create(batch * 100 + id)));
        assert_eq!(replies.iter().find_map(Reply::error), None);
    }
    let token = lease(&mut conn, "leased");
    build_filter(&mut conn, "ids");
    conn.pipeline((0..KEYS).filter(|id| id % 2 == 1).map(|id| format!("DEL k{id}")));
    let holes = KEYS as i64 / 2 * 1500;
    eventually("the holes show", || wasted(&mut conn) > holes);
    let (before, digest) = (wasted(&mut conn), conn.text("DEBUG DIGEST"));

    conn.ok("CONFIG SET activedefrag yes");
    eventually("most holes are closed", || wasted(&mut conn) < before - holes * 2 / 3);
    assert_eq!(conn.text("DEBUG DIGEST"), digest);
    assert!(fills(&mut conn, "leased", &token));
    assert!(is_trusted(&mut conn, "ids"));
}

#[test]
fn entries_are_defragmented() {
    assert_defragmented(|id| format!("CACHE.SETJ k{id} {id:01600} 1h STALE 1h"));
}

#[test]
fn filters_are_defragmented() {
    assert_defragmented(|id| format!("CACHE.BF.INSERT k{id} CAPACITY 1250 ERROR 0.01 NONSCALING ITEMS {id}"));
}
