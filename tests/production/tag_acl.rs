//! A tag needs write access under the user's key patterns, as a key would.

use rig::{Conn, Reply, Server, State};

use crate::support::{assert_replica_matches, snapshot, states, store_tagged};

const CALLS: [&str; 3] = [
    "CACHE.INVALIDATETAGS 2 mine:tag",
    "CACHE.SETJ mine:k new 1h TAGS 2 mine:tag",
    "CACHE.SETNULL mine:k TAGS 2 mine:tag",
];

fn log_in(server: &Server, rules: &str) -> Conn {
    let mut conn = server.connect();
    conn.ok(format!("ACL SETUSER app reset on nopass {rules}"));
    conn.ok("AUTH app any");
    conn
}

/// The error, if any, of the command alone, in a transaction and in a script.
fn errors(conn: &mut Conn, command: &str) -> [Option<String>; 3] {
    let words: Vec<_> = command.split(' ').collect();
    [
        conn.raw(command).error(),
        conn.multi([command])[0].error(),
        conn.raw(("EVAL", "return redis.call(unpack(ARGV))", 0, words)).error(),
    ]
}

#[test]
fn a_tag_outside_the_patterns_is_named_and_nothing_changes() {
    let server = Server::start();
    let mut admin = server.connect();
    store_tagged(&mut admin, "mine:k", "mine:tag");
    store_tagged(&mut admin, "theirs:k", "theirs:tag");
    let before = snapshot(&mut admin);
    let mut user = log_in(&server, "+@all ~mine:* %R~readable");
    for call in CALLS {
        for tag in ["theirs:tag", "readable"] {
            let expected = format!("NOPERM this user has no permissions to access the tag '{tag}'");
            for error in errors(&mut user, &format!("{call} {tag}")) {
                assert!(error.as_ref().is_some_and(|error| error.contains(&expected)), "{call}: {error:?}");
            }
        }
    }
    assert_eq!(snapshot(&mut admin), before);
    assert_eq!(states(&mut admin, ["mine:k", "theirs:k"]), [State::Hit; 2]);
}

#[test]
fn a_writable_tag_is_allowed_and_replicates_whatever_the_replicas_users_may_do() {
    let server = Server::start();
    let replica = server.replica();
    replica.connect().ok("ACL SETUSER default resetkeys ~mine:k");
    let mut user = log_in(&server, "+@all ~mine:* %W~writable");
    for call in CALLS {
        assert_eq!(errors(&mut user, &format!("{call} writable")), [None, None, None], "{call}");
    }
    user.call("CACHE.INVALIDATETAGS 1 writable");
    assert_replica_matches(&server, &replica);
    assert_eq!(states(&mut replica.connect(), ["mine:k"]), [State::Miss]);
}

#[test]
fn the_documented_rules_let_an_application_use_tags() {
    let docs = include_str!("../../docs/operations.md");
    let rules = docs.lines().find_map(|line| line.strip_prefix("ACL SETUSER app on >password "));
    let server = Server::start();
    let mut user = log_in(&server, rules.expect("rules"));
    store_tagged(&mut user, "app:k", "app:tag");
    user.call("CACHE.INVALIDATETAGS 1 app:tag");
    assert_eq!(states(&mut user, ["app:k"]), [State::Miss]);
}

#[test]
fn a_tag_needs_the_pattern_and_the_command_in_one_selector() {
    let server = Server::start();
    let mut user = log_in(&server, "~mine:* +@all");
    server.connect().ok(("ACL SETUSER app", "(~* +get)"));
    for error in errors(&mut user, "CACHE.INVALIDATETAGS 1 theirs:tag") {
        assert!(error.as_ref().is_some_and(|error| error.contains("the tag")), "{error:?}");
    }
    let mut user = log_in(&server, "~mine:* +cache.setj +eval +multi +exec +acl +auth");
    assert_eq!(errors(&mut user, "CACHE.SETJ mine:k v 1h TAGS 1 mine:tag"), [None, None, None]);
}
