//! The first step of `make memcheck`.

use rig::Server;

/// A server whose jemalloc is linked in statically hides every allocation from valgrind, and would pass.
#[test]
#[ignore = "needs the wrapper that `make memcheck` sets"]
fn the_checker_sees_the_modules_allocations() {
    let mut server = Server::start();
    server.connect().call("CACHE.BF.RESERVE filter 0.01 40000000");
    server.shutdown("NOSAVE");

    let log = server.log();
    let (_, summary) = log.split_once("in use at exit: ").expect("valgrind's heap summary");
    let bytes: u64 =
        summary.split(' ').next().and_then(|n| n.replace(',', "").parse().ok()).expect("a count");
    assert!(
        bytes > 40_000_000,
        "valgrind saw {bytes} bytes. Use a server that links its allocator dynamically."
    );
}
