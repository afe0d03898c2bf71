//! The module either works on a server or refuses to load there, and says why.

use rig::{Builder, Reply, Server};

use crate::support::*;

const NEEDED: [&str; 6] = ["DEL", "EXISTS", "PERSIST", "PEXPIREAT", "SET", "SETRANGE"];

#[track_caller]
fn assert_refuses(recipe: &Builder, reason: &str) {
    let log = recipe.try_start().expect_err("the server must not start");
    assert!(log.contains(reason) && !log.contains("BUG REPORT") && !log.contains("panicked"), "{log}");
}

#[test]
#[ignore = "needs Redis 7.0.4: run `make test-old-server`"]
fn an_early_redis_7_0_is_refused() {
    assert_refuses(&Server::builder(), "needs Redis 7.0.6 or later, or Valkey: this is 7.0.4");
}

#[test]
fn a_hidden_command_that_the_module_needs_is_named() {
    for name in NEEDED {
        for alias in ["\"\"", "secret"] {
            let recipe = Server::builder().config(format!("rename-command {name} {alias}"));
            assert_refuses(&recipe, &format!("rename-command has hidden: {name}."));
        }
    }
}

#[test]
fn the_check_of_commands_leaves_no_trace_in_the_statistics() {
    let (_server, mut c) = start();
    let (errors, commands) = (c.text("INFO errorstats"), c.text("INFO commandstats"));
    assert!(!errors.contains("errorstat_") && !commands.contains("cmdstat_del"), "{errors}{commands}");
}

#[test]
fn every_other_command_that_touches_keys_may_be_hidden() {
    let (_plain, mut c) = start();
    let names = ["ACL CAT read", "ACL CAT write", "ACL CAT scripting"].map(|list| c.call(list));
    let names: std::collections::BTreeSet<_> =
        names.iter().flat_map(Reply::items).map(|name| name.text().to_uppercase()).collect();
    let hidden = names.iter().filter(|name| !name.contains(['.', '|']) && !NEEDED.contains(&name.as_str()));
    let config: String = hidden.map(|name| format!("rename-command {name} \"\"\n")).collect();
    assert!(config.contains(" UNLINK ") && config.contains(" PEXPIRE "), "{config}");

    let (server, mut c) = start_with(&config);
    let replica = server.replica();
    c.pipeline(["CACHE.SETJ plain v 1h", "CACHE.SETJ lasting v FOREVER", "CACHE.SETJ dropped v 1h"]);
    assert_eq!(c.int("CACHE.INVALIDATE dropped IFEQ v"), 1);
    let token = c.grant("k");
    assert_eq!(c.int(("CACHE.EXTEND k", &token, "1m")), 1);
    assert!(c.fill("k", "v", &token));
    c.call("CACHE.BF.ADD filter item");
    replica.await_sync(&server);
    assert_eq!(replica.connect().text("DEBUG DIGEST"), c.text("DEBUG DIGEST"));
}
