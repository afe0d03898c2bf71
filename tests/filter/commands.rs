//! The eight commands that RedisBloom has too.

use rig::{Reply, Server, Value};

use crate::{Filters, digest, ids};

fn simple(text: &str) -> Value {
    Value::SimpleString(text.into())
}

#[test]
fn answers_are_integers_in_resp2_and_booleans_in_resp3() {
    let server = Server::start();
    let resp2 = (server.connect(), "two", Value::Int(1), Value::Int(0));
    let resp3 = (server.connect3(), "three", Value::Boolean(true), Value::Boolean(false));
    for (mut conn, key, yes, no) in [resp2, resp3] {
        let both = Value::Array(vec![yes.clone(), no.clone()]);
        assert_eq!(conn.call(("CACHE.BF.EXISTS", key, "a")), no);
        assert_eq!(conn.call(("CACHE.BF.MEXISTS", key, "a")), Value::Array(vec![no.clone()]));
        assert_eq!(conn.call(("CACHE.BF.CARD", key)), Value::Int(0));
        assert_eq!(conn.call(("CACHE.BF.ADD", key, "a")), yes);
        assert_eq!(conn.call(("CACHE.BF.ADD", key, "a")), no);
        assert_eq!(conn.call(("CACHE.BF.MADD", key, "b", "b")), both);
        assert_eq!(conn.call(("CACHE.BF.INSERT", key, "ITEMS", "c", "a")), both);
        assert_eq!(conn.call(("CACHE.BF.EXISTS", key, "c")), yes);
        assert_eq!(conn.call(("CACHE.BF.MEXISTS", key, "b", "z")), both);
        assert_eq!(conn.call(("CACHE.BF.CARD", key)), Value::Int(3));
        assert_eq!(conn.call(("CACHE.BF.CHECK", key, "z")), Value::Array(vec![Value::Int(1)]));
    }
}

#[test]
fn info_has_exactly_redisblooms_fields() {
    let server = Server::start();
    let (mut conn, mut conn3) = (server.connect(), server.connect3());
    assert_eq!(conn.error("CACHE.BF.INFO f"), "ERR not found");
    conn.call("CACHE.BF.ADD f a");
    let size = conn.call("CACHE.BF.INFO f size").items()[0].int();
    assert!((128..1000).contains(&size));
    let fields = [
        ("CAPACITY", "Capacity", 100),
        ("SIZE", "Size", size),
        ("FILTERS", "Number of filters", 1),
        ("ITEMS", "Number of items inserted", 1),
        ("EXPANSION", "Expansion rate", 2),
    ];
    let pairs = fields.map(|(_, name, value)| (simple(name), Value::Int(value)));
    assert_eq!(conn3.call("CACHE.BF.INFO f"), Value::Map(pairs.to_vec()));
    assert_eq!(conn.call("CACHE.BF.INFO f").items(), pairs.clone().map(<[Value; 2]>::from).concat());
    for ((word, ..), pair) in fields.into_iter().zip(pairs) {
        assert_eq!(conn.call(("CACHE.BF.INFO f", word)), Value::Array(vec![pair.1.clone()]));
        assert_eq!(conn3.call(("CACHE.BF.INFO f", word)), Value::Map(vec![pair]));
    }
    assert!(conn.error("CACHE.BF.INFO f colour").contains("colour"));
    conn.ok("CACHE.BF.RESERVE fixed 0.01 10 NONSCALING");
    assert_eq!(conn.call("CACHE.BF.INFO fixed EXPANSION").items(), [Value::Nil]);
}

#[test]
fn options_shape_a_new_filter_and_leave_an_old_one_alone() {
    let server = Server::start();
    let mut conn = server.connect();
    assert_eq!(conn.error("CACHE.BF.INSERT f NOCREATE ITEMS a"), "ERR not found");
    conn.call("CACHE.BF.INSERT f expansion 4 Error 1e-9 CAPACITY 10 ITEMS a");
    conn.call("CACHE.BF.INSERT f CAPACITY 99 NONSCALING ITEMS ITEMS NOCREATE");
    assert_eq!(conn.add("f", 0..8), 8);
    let info = conn.call("CACHE.BF.INFO f").fields();
    assert_eq!((info["Capacity"].int(), info["Number of filters"].int()), (50, 2));
    assert_eq!(conn.int("CACHE.BF.CARD f"), 11);
    assert_eq!(conn.error("CACHE.BF.RESERVE f 0.01 10"), "ERR item exists");
}

#[test]
fn a_key_named_like_an_option_is_a_key() {
    let server = Server::start();
    let mut conn = server.connect();
    for key in ["nonscaling", "expansion", "items"] {
        conn.ok(("CACHE.BF.RESERVE", key, 1e-9, 10));
        conn.call(("CACHE.BF.INSERT", key, "ITEMS", "a"));
        assert_eq!(conn.add(key, 0..100), 100);
    }
}

#[test]
fn items_are_any_bytes() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.ok(("CACHE.BF.RESERVE", b"\0\xff", 1e-9, 10));
    let items = [&b""[..], b"\0", b"\0\0", b"a\r\nb", b"7", b"07", &[0xff; 100_000]];
    for expected in [1, 0] {
        assert_eq!(conn.get::<Vec<i64>>(("CACHE.BF.MADD", b"\0\xff", &items[..])), [expected; 7]);
    }
}

#[test]
fn a_full_nonscaling_filter_stops_at_the_first_item_it_cannot_store() {
    let server = Server::start();
    let mut conn = server.connect();
    for (key, option) in [("f", "NONSCALING"), ("g", "EXPANSION 0")] {
        conn.ok(format!("CACHE.BF.RESERVE {key} 1e-9 2 {option}"));
        let reply = conn.call(("CACHE.BF.MADD", key, ids(0..5)));
        assert_eq!(reply.items()[..2], [Value::Int(1), Value::Int(1)]);
        assert_eq!(reply.items()[2].error().unwrap(), "ERR non scaling filter is full");
        assert_eq!(reply.items().len(), 3);
        assert_eq!(conn.error(("CACHE.BF.ADD", key, "x")), "ERR non scaling filter is full");
        assert_eq!(conn.add(key, 0..2), 0);
    }
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let server = Server::start();
    let mut conn = server.connect();
    let empty = digest(&mut conn);
    for (command, cause) in [
        ("RESERVE f 0 100", "error rate"),
        ("RESERVE f 1 100", "error rate"),
        ("RESERVE f -0.1 100", "error rate"),
        ("RESERVE f nan 100", "error rate"),
        ("RESERVE f 1e-300 100", "error rate"),
        ("RESERVE f often 100", "error rate"),
        ("RESERVE f 0.01 0", "capacity"),
        ("RESERVE f 0.01 -1", "capacity"),
        ("RESERVE f 0.01 1.5", "capacity"),
        ("RESERVE f 0.01 9223372036854775807", "capacity"),
        ("RESERVE f 0.01 99999999999999999999999", "capacity"),
        ("RESERVE f 1e-15 100000000000000", "max-filter-size"),
        ("RESERVE f 0.01 100 EXPANSION 32769", "expansion"),
        ("RESERVE f 0.01 100 EXPANSION -1", "expansion"),
        ("RESERVE f 0.01 100 EXPANSION", "EXPANSION"),
        ("RESERVE f 0.01 100 EXPANSION 2 NONSCALING", "NONSCALING"),
        ("RESERVE f 0.01 100 NONSCALING NONSCALING", "NONSCALING"),
        ("RESERVE f 0.01 100 SIDEWAYS", "SIDEWAYS"),
        ("RESERVE f 0.01", "wrong number"),
        ("ADD f a b", "wrong number"),
        ("MADD f", "wrong number"),
        ("EXISTS f a b", "wrong number"),
        ("INFO f SIZE ITEMS", "ITEMS"),
        ("INSERT f NONSCALING ITEMS", "ITEMS"),
        ("INSERT f CAPACITY 10", "ITEMS"),
        ("INSERT f ERROR 2 ITEMS a", "error rate"),
        ("INSERT f CAPACITY 1 CAPACITY 2 ITEMS a", "CAPACITY"),
        ("INSERT f CAPACITY 100000000000 ITEMS a", "max-filter-size"),
        ("INSERT f IDEAS a", "IDEAS"),
        ("BEGIN f 0 100", "error rate"),
        ("BEGIN f 0.01 100000000000", "max-filter-size"),
        ("BEGIN f 0.01 100 TIMEOUT 50", "unit"),
        ("BEGIN f 0.01 100 TIMEOUT 0", "TIMEOUT"),
        ("BEGIN f 0.01 100 NX NX", "NX"),
        ("BEGIN f 0.01 100 OLDER 50", "unit"),
        ("BEGIN f 0.01 100 OLDER", "OLDER"),
        ("BEGIN f 0.01 100 INBOX short", "16 to 64"),
    ] {
        let error = conn.error(format!("CACHE.BF.{command}"));
        assert!(error.starts_with("ERR") && error.contains(cause), "{command}: {error}");
    }
    assert_eq!(digest(&mut conn), empty);
}

#[test]
fn every_command_refuses_a_foreign_type() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.ok("SET string v");
    conn.call("CACHE.SETJ entry v 60 STALE 60");
    for key in ["string", "entry"] {
        let commands = "RESERVE # 0.1 9,ADD # a,MADD # a,INSERT # ITEMS a,EXISTS # a,MEXISTS # a,CARD #,INFO #,\
                        BEGIN # 0.1 9,COMMIT # t,ABORT # t,CHECK # a,TRUST #";
        for command in commands.split(',') {
            let error = conn.error(format!("CACHE.BF.{}", command.replace('#', key)));
            assert!(error.starts_with("WRONGTYPE"), "{command}: {error}");
        }
    }
    conn.build("f");
    for command in ["GETLOCK f", "GET f", "SETJ f v 60", "SETNULL f", "INVALIDATE f", "GETGUARD k string a"] {
        assert!(conn.error(format!("CACHE.{command}")).starts_with("WRONGTYPE"), "{command}");
    }
    conn.assert_guards("f");
}

#[test]
fn growth_keeps_the_rate() {
    let server = Server::start();
    let mut conn = server.connect();
    for (key, capacity, expansion) in [("doubling", 1000, 2), ("equal", 1000, 1), ("tiny", 10, 1)] {
        conn.ok(("CACHE.BF.RESERVE", key, 0.01, capacity, "EXPANSION", expansion));
        conn.add(key, 0..100 * capacity);
        assert_eq!(conn.found(key, 0..100 * capacity), 100 * capacity as usize);
        let errors = conn.found(key, 1_000_000..1_050_000);
        assert!(errors <= 600, "{key}: {errors} false positives in 50,000");
        let estimate: f64 = conn.about(key, "estimated_error_rate").text().parse().unwrap();
        assert!((estimate * 50_000.0 - errors as f64).abs() < 120.0, "{key}: {estimate} against {errors}");
    }
}

#[test]
fn only_an_add_that_changes_something_is_a_write() {
    let server = Server::builder().config("notify-keyspace-events Kd").start();
    let (mut conn, mut watcher, mut listener) = (server.connect(), server.connect(), server.connect());
    listener.call("SUBSCRIBE __keyspace@0__:f");
    conn.build("f");
    conn.ok("SET string v");
    for (command, aborted) in [
        ("ADD f id:1", false),
        ("RESERVE f 0.1 9", false),
        ("COMMIT f wrong", false),
        ("ADD string a", false),
        ("TRUST missing", false),
        ("ADD f new", true),
        ("ADD missing a", true),
    ] {
        watcher.ok("WATCH f string missing");
        conn.raw(format!("CACHE.BF.{command}"));
        watcher.ok("MULTI");
        assert_eq!(watcher.call("EXEC") == Value::Nil, aborted, "{command}");
    }
    conn.call("CACHE.BF.TRUST f");
    for event in ["begin", "add", "commit", "add", "trust"] {
        assert_eq!(listener.recv().items()[2].text(), format!("cache.bf.{event}"));
    }
}

#[test]
fn acl_rules_see_every_key() {
    let server = Server::start();
    let mut conn = server.connect();
    conn.build("f");
    conn.ok("ACL SETUSER app on nopass +@all %R~f ~k ~mine");
    conn.ok("AUTH app any");
    for command in
        ["BF.EXISTS f a", "BF.MEXISTS f a", "BF.CARD f", "BF.INFO f", "BF.CHECK f a", "GETGUARD k f a"]
    {
        conn.call(format!("CACHE.{command}"));
    }
    conn.build("mine");
    let denied = "BF.RESERVE f 0.1 9,BF.ADD f a,BF.MADD f a,BF.INSERT f ITEMS a,BF.BEGIN f 0.1 9,BF.COMMIT f t,\
                  BF.TRUST f,BF.APPLY f 1 a x,BF.CHECK other a,GETGUARD k other a,GETGUARD f mine a";
    for command in denied.split(',') {
        assert!(conn.error(format!("CACHE.{command}")).starts_with("NOPERM"), "{command}");
    }
}
