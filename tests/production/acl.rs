//! A user limited to some keys can reach no other, through any command.

use std::collections::BTreeSet;

use rig::{Conn, Reply, Server, State};

use crate::support::{Herd, build_filter, fills, snapshot};

/// What a command must be allowed to do with a key, written in the key's place.
const READ: &str = "<r>";
const WRITE: &str = "<w>";
const BOTH: &str = "<rw>";

/// One call of each command. A command that is missing here fails the first test.
const CALLS: &[&str] = &[
    "CACHE.GET <r>",
    "CACHE.INFO <r>",
    "CACHE.GETLOCK <rw>",
    "CACHE.XFETCH <rw>",
    "CACHE.GETGUARD <rw> <r> item",
    "CACHE.MGETLOCK 3 <rw> <rw> <rw> LEASE 1s",
    "CACHE.SETJ <w> v 1h",
    "CACHE.SETNULL <w>",
    "CACHE.RELEASE <w> token",
    "CACHE.EXTEND <w> token 1s",
    "CACHE.INVALIDATE <w>",
    "CACHE.EXPIRE <w> 1s",
    "CACHE.INCRBY <rw> 1",
    "CACHE.APPLY <w> 1 header value",
    "CACHE.INVALIDATETAGS 1 mine:tag",
    "CACHE.APPLYTAGS 2 record",
    "CACHE.INBOX short-id",
    "CACHE.WITHDRAW short-id 1",
    "CACHE.LOADS RUNNING",
    "CACHE.RESETSTAT",
    "CACHE.BF.RESERVE <w> 0.01 100",
    "CACHE.BF.ADD <w> item",
    "CACHE.BF.MADD <w> item item",
    "CACHE.BF.INSERT <w> ITEMS item",
    "CACHE.BF.EXISTS <r> item",
    "CACHE.BF.MEXISTS <r> item item",
    "CACHE.BF.CARD <r>",
    "CACHE.BF.INFO <r>",
    "CACHE.BF.BEGIN <w> 0.01 100",
    "CACHE.BF.COMMIT <w> token",
    "CACHE.BF.ABORT <w> token",
    "CACHE.BF.CHECK <r> item",
    "CACHE.BF.TRUST <w>",
    "CACHE.BF.APPLY <w> 1 change data",
];

/// A server with the aliases on, and a call of every command that it got from the module.
fn start() -> (Server, Vec<String>) {
    let server = Server::builder().module_args("bf-aliases yes").start();
    let names: BTreeSet<String> = server.connect().get("COMMAND LIST FILTERBY MODULE cacheshield");
    assert!(names.len() >= CALLS.len(), "{names:?}");
    let call_of = |name: &String| {
        let name = name.to_uppercase();
        let words = |call: &&'static str| call.split_once(' ').unwrap_or((call, ""));
        let known =
            CALLS.iter().map(words).find(|(full, _)| [*full, &full["CACHE.".len()..]].contains(&&*name));
        format!("{name} {}", known.unwrap_or_else(|| panic!("add a call of {name} to CALLS")).1)
    };
    let calls = names.iter().map(call_of).collect();
    (server, calls)
}

fn log_in(server: &Server, rules: &str) -> Conn {
    let mut conn = server.connect();
    conn.ok(format!("ACL SETUSER app reset on nopass {rules}"));
    conn.ok("AUTH app any");
    conn
}

/// The call on the user's own keys, but for the one at `position`.
fn with_keys(call: &str, position: Option<(usize, &str)>) -> String {
    let word = |(index, word): (usize, &str)| match position {
        Some((at, key)) if at == index => key.to_owned(),
        _ if word.starts_with('<') => format!("mine:{index}"),
        _ => word.to_owned(),
    };
    call.split(' ').enumerate().map(word).collect::<Vec<_>>().join(" ")
}

fn keys_of(call: &str) -> impl Iterator<Item = (usize, &str)> {
    call.split(' ').enumerate().filter(|(_, word)| word.starts_with('<'))
}

fn is_denied(conn: &mut Conn, command: &str) -> bool {
    conn.raw(command).error().is_some_and(|error| error.starts_with("NOPERM"))
}

#[test]
fn no_command_reaches_a_key_outside_the_users_patterns() {
    let (server, calls) = start();
    let mut admin = server.connect();
    admin.int("CACHE.SETJ theirs:entry secret 1h STALE 1h");
    build_filter(&mut admin, "theirs:filter");
    let theirs =
        |admin: &mut Conn| snapshot(admin).into_iter().filter(|key| key.0.starts_with("theirs")).collect();
    let before: Vec<_> = theirs(&mut admin);

    let mut user = log_in(&server, "+@all ~mine:*");
    for call in &calls {
        assert!(!is_denied(&mut user, &with_keys(call, None)), "{call}");
        for (position, _) in keys_of(call) {
            for key in ["theirs:entry", "theirs:filter", "theirs:missing"] {
                let command = with_keys(call, Some((position, key)));
                assert!(is_denied(&mut user, &command), "{command}");
                let words: Vec<_> = command.split_whitespace().collect();
                let error = user.error(("EVAL", "return redis.call(unpack(ARGV))", 0, words));
                assert!(
                    error.contains("access") || error.contains("can't run"),
                    "{command} in a script: {error}"
                );
            }
        }
    }
    assert_eq!(theirs(&mut admin), before);
}

#[test]
fn read_only_and_write_only_patterns_are_told_apart() {
    let (server, calls) = start();
    let mut user = log_in(&server, "+@all ~mine:* %R~readable %W~writable");
    for call in &calls {
        for (position, need) in keys_of(call) {
            assert!([READ, WRITE, BOTH].contains(&need));
            let mut denied = |key| is_denied(&mut user, &with_keys(call, Some((position, key))));
            assert_eq!(denied("readable"), need != READ, "{call} on a readable key");
            // Whether a write may also need to read is the module's choice.
            assert!(denied("writable") || need == WRITE, "{call} reads a key that is only writable");
        }
    }
}

#[test]
fn ifeq_tells_nothing_to_a_user_who_may_only_write() {
    let server = Server::start();
    server.connect().pipeline(["SET writable secret", "SET mine secret"]);
    let mut user = log_in(&server, "+@all ~mine %W~writable");
    for guess in ["secret", "other"] {
        let command = format!("CACHE.INVALIDATE writable IFEQ {guess}");
        assert!(is_denied(&mut user, &command));
        let words: Vec<_> = command.split(' ').collect();
        assert!(user.error(("EVAL", "return redis.call(unpack(ARGV))", 0, words)).contains("NOPERM"));
        let replies = user.pipeline(["MULTI", &command, "EXEC"]);
        assert!(replies[2].items()[0].error().is_some_and(|error| error.starts_with("NOPERM")));
    }
    assert_eq!(user.int("CACHE.INVALIDATE writable"), 1);
    assert_eq!(user.int("CACHE.INVALIDATE mine IFEQ secret"), 1);
}

/// If the module read a count that the server doesn't, the keys after it would go unchecked.
#[test]
fn no_spelling_of_numkeys_hides_a_key() {
    let server = Server::start();
    server.connect().int("CACHE.SETJ theirs secret 1h");
    let mut user = log_in(&server, "+@all ~mine");
    for count in
        ["2", "+2", "02", " 2", "2 ", "2.0", "2e0", "0x2", "2\0", "4294967298", "-4294967294", "1", "0", "3"]
    {
        user.error(("CACHE.MGETLOCK", count, "mine", "theirs"));
    }
    assert_eq!(server.connect().stat("reads_hit"), 0);
}

#[test]
fn a_token_for_one_key_does_nothing_to_anothers_lease_or_waiters() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "theirs", 1);
    let mut user = log_in(&server, "+@all ~mine");
    user.read("CACHE.GETLOCK mine").token();
    for command in ["CACHE.SETJ mine planted 1h TOKEN", "CACHE.RELEASE mine"] {
        assert_eq!(user.int((command, &herd.token)), 0);
    }
    assert!(fills(&mut herd.loader, "theirs", &herd.token));
    assert_eq!(herd.waiters[0].recv_read().text(), "v");
}

#[test]
fn categories_cover_the_commands_where_the_server_lets_a_module_set_them() {
    let (server, calls) = start();
    let has_categories = server.version() >= (7, 2);
    let mut user = log_in(&server, "~* +@read +@write -@admin -@dangerous");
    for call in &calls {
        let privileged = call.contains("RESETSTAT") || call.contains("CACHE.LOADS");
        assert_eq!(is_denied(&mut user, &with_keys(call, None)), privileged || !has_categories, "{call}");
    }
    let mut reader = log_in(&server, "~* +@read");
    for call in calls.iter().filter(|call| keys_of(call).any(|(_, need)| need != READ)) {
        assert!(is_denied(&mut reader, &with_keys(call, None)), "{call}");
    }
}

/// The module must not need commands of the server's own that the user lacks.
#[test]
fn the_documented_rules_let_an_application_work() {
    let docs = include_str!("../../docs/operations.md");
    let rules =
        docs.lines().find_map(|line| line.strip_prefix("ACL SETUSER app on >password ")).expect("rules");
    let server = Server::start();
    let (mut loader, mut waiter) = (log_in(&server, rules), log_in(&server, rules));
    let token = loader.read("CACHE.GETLOCK app:k LEASE 10m").token();
    waiter.send("CACHE.GETLOCK app:k WAIT 60s");
    server.connect().await_blocked(1);
    let replies = loader.pipeline([&format!("CACHE.EXTEND app:k {token} 50ms"), "CACHE.INVALIDATE app:k"]);
    assert!(replies.iter().all(|reply| reply.int() == 1));
    assert!(fills(&mut loader, "app:k", &waiter.recv_read().token()));
    loader.int("CACHE.SETJ app:plain v 1h");
    assert_eq!(loader.read("CACHE.XFETCH app:plain").state, State::Hit);
    assert_eq!(loader.int("CACHE.INVALIDATE app:plain IFEQ v"), 1);
    assert_eq!(waiter.call("CACHE.INBOX an-id-of-sixteen-bytes").items(), []);
    loader.read("CACHE.GETLOCK app:mine INBOX an-id-of-sixteen-bytes 1").token();
    assert_eq!(loader.int("CACHE.WITHDRAW an-id-of-sixteen-bytes 1"), 1);
    for needed in ["CACHE.INFO app:k", "INFO", "CLUSTER SLOTS", "ASKING", "COMMAND COUNT", "CLIENT INFO"] {
        assert!(!is_denied(&mut loader, needed), "{needed}");
    }
    for withheld in ["CLIENT KILL ID 1", "CLIENT PAUSE 0", "FLUSHALL", "CACHE.RESETSTAT"] {
        assert!(is_denied(&mut loader, withheld), "{withheld}");
    }
}
