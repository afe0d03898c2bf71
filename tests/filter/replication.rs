//! Replicas follow the primary's outcomes, and decide nothing.

use rig::{Conn, Reply, Server, eventually};

use crate::{Filters, digest, ids};

/// Every kind of change, ending in mid-rebuild. Answers that build's token.
pub fn exercise(conn: &mut Conn) -> String {
    conn.add("auto", 0..1000);
    conn.call("CACHE.BF.INSERT inserted CAPACITY 7 ERROR 0.0001 EXPANSION 3 ITEMS a b c d e f g h i");
    conn.ok("CACHE.BF.RESERVE chunks 0.01 2000000");
    conn.add("chunks", 0..3000);
    conn.call("EXPIRE chunks 9999");
    conn.ok("CACHE.BF.RESERVE full 0.01 5 NONSCALING");
    conn.call("CACHE.BF.BEGIN full 0.01 2");
    conn.call(("CACHE.BF.MADD full", ids(0..20)));
    conn.add("stray", 0..1);
    conn.call("CACHE.BF.BEGIN stray 0.01 2000");
    conn.add("stray", 0..3000);
    conn.call("CACHE.BF.BEGIN aborted 0.01 100");
    let token = conn.text("CACHE.BF.BEGIN aborted 0.01 200");
    conn.call(("CACHE.BF.ABORT aborted", token));
    conn.build("f");
    conn.call("CACHE.BF.BEGIN f 0.01 10 TIMEOUT 1ms");
    eventually("a build times out", || conn.about("f", "build_ms") == rig::Value::Nil);
    conn.add("f", 0..10);
    conn.build("f");
    let token = conn.text("CACHE.BF.BEGIN f 1e-9 10");
    conn.add("f", 0..2000);
    conn.call("COPY f copy");
    token
}

#[test]
fn a_replica_gets_the_primarys_seeds_and_sizes_whatever_its_own_limits() {
    let primary = Server::builder().module_args("bf-aliases yes").start();
    let replica = Server::builder().config("cacheshield.max-filter-size 1kb").start_replica_of(&primary);
    let (mut conn, mut follower) = (primary.connect(), replica.connect());
    let token = exercise(&mut conn);
    conn.call("BF.ADD auto through-an-alias");
    conn.multi(["BF.MADD multi a b", "BF.ADD multi c"]);
    let late = primary.replica();
    assert_eq!(conn.int(("CACHE.BF.COMMIT f", token)), 1);
    conn.add("f", 2000..4000);
    for node in [&replica, &late] {
        node.await_sync(&primary);
        assert_eq!(digest(&mut node.connect()), digest(&mut conn));
    }
    assert_eq!(follower.found("f", 0..4000), 4000);
    follower.assert_lapsed("f", "restored");
    assert_eq!(follower.info("errorstats").get("errorstat_ERR"), None);
}

#[test]
fn the_digest_sees_one_more_item() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    let before = digest(&mut conn);
    conn.call("CACHE.BF.ADD f one-more");
    assert_ne!(digest(&mut conn), before);
}

#[test]
fn what_changes_no_bits_is_not_replicated() {
    let primary = Server::builder().config("repl-ping-replica-period 9999").start();
    let _replica = primary.replica();
    let mut conn = primary.connect();
    conn.build("f");
    let offset = |conn: &mut Conn| conn.info("replication").field::<u64>("master_repl_offset");
    let before = offset(&mut conn);
    conn.add("f", 0..100);
    conn.assert_guards("f");
    conn.call("CACHE.BF.TRUST f");
    conn.call("CACHE.BF.COMMIT f wrong");
    assert_eq!(offset(&mut conn), before);
}

#[test]
fn after_a_failover_and_back_nothing_is_trusted_and_the_nodes_agree() {
    let first = Server::start();
    let second = first.replica();
    let token = exercise(&mut first.connect());
    for (from, to) in [(&first, &second), (&second, &first)] {
        to.await_sync(from);
        from.connect().ok("FAILOVER");
        eventually("the roles are swapped", || to.is_primary() && !from.is_primary());
        let mut conn = to.connect();
        assert_eq!(conn.about("f", "state").text(), "untrusted");
        assert_eq!(conn.int(("CACHE.BF.COMMIT f", &token)), 0);
        assert_eq!(conn.passed("f", 9000..9100), 100);
        conn.add("f", 0..5000);
        from.await_sync(to);
        assert_eq!(digest(&mut from.connect()), digest(&mut conn));
        conn.build("f");
        conn.assert_guards("f");
    }
}
