//! `redis.conf.example`.

use std::fs;

use rig::{Reply, Server, repo_root};

use crate::support::*;

#[test]
fn the_example_boots_with_the_defaults() {
    let example = fs::read_to_string(repo_root().join("redis.conf.example")).expect("the example");
    let lines = |prefix: &'static str| example.lines().filter(move |line| line.starts_with(prefix));
    assert!(lines("bind").eq(["bind 127.0.0.1"]));
    let [load] = lines("loadmodule").collect::<Vec<_>>()[..] else { panic!("one loadmodule line") };

    // The rig loads the module under test, and picks the port.
    let server = Server::builder().config(example.replace(load, "")).start();
    let mut c = server.connect();
    assert_eq!(c.see("CACHE.GETLOCK k"), "miss +token");

    let (_stock, mut unconfigured) = start();
    let defaults = unconfigured.call("CONFIG GET cacheshield.*").fields();
    assert_eq!(c.call("CONFIG GET cacheshield.*").fields(), defaults);
    assert_eq!(lines("cacheshield.").count(), defaults.len(), "the example shows every setting");
}
