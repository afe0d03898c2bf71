//! What the server tells clients and proxies about the commands.

use rig::{Reply, Value};

use crate::support::*;

const READ_OPTIONS: &str =
    "AUTORELEASE BETA BRIEF DEADLINE FRESH INBOX KEEP LEASE LIMIT ONELOAD QUEUE REFRESH WAIT";

/// A call of each command, its keys, the flags that matter, and every option word that it takes.
const COMMANDS: [(&str, &str, &str, &str); 12] = [
    ("CACHE.GETLOCK k LEASE 1s", "k", "", READ_OPTIONS),
    ("CACHE.XFETCH k", "k", "", READ_OPTIONS),
    ("CACHE.MGETLOCK 2 a b LEASE 1s", "a b", "movablekeys", READ_OPTIONS),
    ("CACHE.GET k FRESH", "k", "readonly", "FRESH"),
    ("CACHE.SETJ k v 60", "k", "write denyoom", "DELTA JITTER NX STALE TAGS TOKEN"),
    ("CACHE.SETNULL k", "k", "write denyoom", "JITTER TAGS TOKEN"),
    ("CACHE.RELEASE k token", "k", "write", "BACKOFF PASS"),
    ("CACHE.EXTEND k token 1s", "k", "write", ""),
    ("CACHE.INVALIDATE k", "k", "write", "HOLD IFEQ STALE"),
    ("CACHE.EXPIRE k 1s", "k", "write", ""),
    ("CACHE.INCRBY k 1", "k", "write denyoom", ""),
    ("CACHE.INFO k", "k", "readonly", ""),
];

fn name(call: &str) -> &str {
    call.split(' ').next().expect("a command")
}

fn words(reply: &Value) -> Vec<String> {
    reply.items().iter().map(Reply::text).collect()
}

#[test]
fn each_command_declares_its_keys_and_flags() {
    let (_server, mut c) = start();
    for (call, keys, flags, _) in COMMANDS {
        assert_eq!(words(&c.call(format!("COMMAND GETKEYS {call}"))).join(" "), keys, "{call}");

        let reply = c.call(("COMMAND INFO", name(call)));
        let info = reply.items()[0].items();
        let mut declared = words(&info[2]);
        declared.retain(|flag| ["write", "readonly", "denyoom", "movablekeys"].contains(&flag.as_str()));
        assert_eq!(declared.join(" "), flags, "{call}");
        if keys == "k" {
            assert_eq!(info[3..6], [1, 1, 1].map(Value::Int), "{call} has a fixed key position");
        }
        let access = words(&info[8].items()[0].fields()["flags"]);
        assert_eq!(access.contains(&"RO".to_owned()), flags == "readonly", "{call}: {access:?}");
    }
}

#[test]
fn command_docs_gives_a_summary_and_every_option() {
    let (server, _) = start();
    let mut c = server.connect3();
    for (call, _, _, options) in COMMANDS {
        let docs = c.call(("COMMAND DOCS", name(call))).fields().pop_first().expect("its docs").1.fields();
        for field in ["summary", "complexity"] {
            assert!(!docs[field].text().is_empty(), "{call}");
        }
        let arguments = docs["arguments"].items().iter().map(Reply::fields);
        let mut tokens: Vec<_> =
            arguments.filter_map(|argument| Some(argument.get("token")?.text())).collect();
        tokens.sort();
        assert_eq!(tokens.join(" "), options, "{call}");
    }
}
