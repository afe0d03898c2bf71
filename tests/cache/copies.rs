//! `KEEP` and `COPIES`: an inbox hears of whatever ends a copy.

use rig::{Conn, Reply, Server, Value, eventually_some};

use crate::support::*;

const ID: &str = "a-process-with-copies";

struct Process {
    inbox: Conn,
    session: i64,
    notices: i64,
}

impl Process {
    fn open(server: &Server) -> Self {
        let mut inbox = server.connect();
        let session = inbox.call(("CACHE.INBOX", ID, "COPIES", "300ms")).items()[1].int();
        Self { inbox, session, notices: 0 }
    }

    /// The keys in the next notices. If there are none, every copy has ended.
    fn ended(&mut self) -> Vec<String> {
        eventually_some("a notice comes", || {
            let reply = self.inbox.call(("CACHE.INBOX", ID, "COPIES", "300ms"));
            let [_, session, count, keys] = reply.items() else { panic!("{reply:?}") };
            assert_eq!(session.int(), self.session);
            let is_news = std::mem::replace(&mut self.notices, count.int()) < count.int();
            is_news.then(|| keys.items().iter().map(Reply::text).collect())
        })
    }
}

/// What the reply has past its four items.
fn keep(c: &mut Conn, key: &str) -> Vec<Value> {
    c.call(format!("CACHE.GETLOCK {key} INBOX {ID} 1 KEEP")).items()[4..].to_vec()
}

#[test]
fn every_change_to_a_key_names_it_and_a_change_to_many_ends_all() {
    let (server, mut c) = start();
    let mut process = Process::open(&server);
    let of_one = [
        "CACHE.INVALIDATE k",
        "CACHE.INVALIDATE k STALE 1h",
        "CACHE.INVALIDATETAGS 1 lamp",
        "CACHE.INVALIDATETAGS 1 lamp STALE 1h",
        "CACHE.SETJ k new 1h STALE 1h",
        "CACHE.SETJ k new 1h",
        "CACHE.SETNULL k",
        "SET k new",
        "DEL k",
        "UNLINK k",
        "RENAME k other",
        "MOVE k 1",
        "PEXPIRE k 1",
    ];
    let changes = of_one.map(|change| (change, vec!["k"])).into_iter();
    for (change, named) in changes.chain(["SWAPDB 0 1", "FLUSHDB", "FLUSHALL ASYNC"].map(|all| (all, vec![])))
    {
        c.int("CACHE.SETJ k v FOREVER TAGS 1 lamp");
        assert_eq!(keep(&mut c, "k"), [Value::Int(-1), Value::Int(process.session)]);
        c.call(change);
        assert_eq!(process.ended(), named, "{change}");
    }
}

#[test]
fn only_fresh_entries_are_kept_and_only_with_an_inbox() {
    let (server, mut c) = start();
    c.int("CACHE.SETJ entry v FOREVER STALE 0");
    assert_eq!(keep(&mut c, "entry"), [Value::Int(-1), Value::Nil]);
    let process = Process::open(&server);
    c.ok("SET plain v");
    c.int("CACHE.SETNULL negative 1h");
    c.int("CACHE.SETJ stale v 1h STALE 1h");
    c.int("CACHE.INVALIDATE stale STALE 1h");
    let batch = c.call(format!("CACHE.MGETLOCK 5 plain missing negative stale entry INBOX {ID} 1 KEEP"));
    assert_eq!(batch.items().iter().map(|reply| reply.items().len()).collect::<Vec<_>>(), [4, 4, 6, 4, 6]);
    assert_eq!(batch.items()[2].items()[5].int(), process.session);
    assert_eq!(c.stat("copied_keys"), 2);
    assert!(c.error("CACHE.GETLOCK entry KEEP").contains("INBOX"));
    assert!(server.connect().error(("CACHE.INBOX", "another-process-id", "COPIES", "0")).contains("COPIES"));
}

#[test]
fn a_writer_learns_how_many_notices_it_must_wait_for() {
    let (server, mut c) = start();
    let invalidate = |c: &mut Conn| c.call(("CACHE.INVALIDATETAGS 1 lamp COPIES", ID)).items()[2].clone();
    assert_eq!(invalidate(&mut c), Value::Nil);
    let process = Process::open(&server);
    for key in ["a", "b"] {
        c.int(format!("CACHE.SETJ {key} v 1h TAGS 1 lamp"));
        keep(&mut c, key);
    }
    assert_eq!(invalidate(&mut c).items(), [Value::Int(process.session), Value::Int(2)]);
}

#[test]
fn past_its_memory_the_server_ends_the_oldest_copies() {
    let (server, mut c) = start_with("cacheshield.max-copy-memory 20kb");
    let mut process = Process::open(&server);
    for number in 0..500 {
        c.int(format!("CACHE.SETJ k{number} v 1h STALE 0"));
        assert_eq!(keep(&mut c, &format!("k{number}")).len(), 2);
    }
    assert!(c.stat("copy_memory") <= 23 << 10);
    assert_eq!(process.ended().len() as i64, 500 - c.stat("copied_keys"));
}
