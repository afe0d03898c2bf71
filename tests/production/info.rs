//! `INFO cacheshield` counts what happened, and nothing else.

use std::collections::BTreeMap;

use rig::{Conn, Reply, Server, State, eventually};

use crate::support::{Herd, build_filter, fills, lease};

fn figures(conn: &mut Conn) -> BTreeMap<String, i64> {
    let info = conn.info("cacheshield");
    let numbers = info
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix("cacheshield_")?, value.parse().ok()?)));
    numbers.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The values of the lines for each `LIMIT` name.
fn limit_lines(conn: &mut Conn) -> Vec<String> {
    conn.info("cacheshield").values().filter(|value| value.starts_with("name=")).cloned().collect()
}

#[test]
fn each_command_moves_its_own_figures() {
    let server = Server::builder().config("cacheshield.lease 10m\ncacheshield.slow-load 1h").start();
    let mut conn = server.connect();
    build_filter(&mut conn, "ids");
    let mut token = String::new();
    for (command, expected) in [
        ("CACHE.GET k", "reads_miss+1"),
        ("CACHE.GETLOCK k LEASE 10m LIMIT db 1", "grants+1 leases+1 limits+1 reads_miss+1"),
        ("CACHE.GETLOCK k", "reads_wait+1"),
        ("CACHE.GETLOCK other LIMIT db 1", "limit_refused+1 reads_busy+1"),
        ("CACHE.SETJ k v 1h TOKEN <token>", "fills+1 leases-1"),
        ("CACHE.SETJ k v 1h TOKEN <token>", "fills_refused+1"),
        ("CACHE.MGETLOCK 2 k k", "reads_hit+2"),
        ("CACHE.INVALIDATE k STALE 1h", ""),
        ("CACHE.GETLOCK k LEASE 10m", "grants+1 leases+1 reads_stale+1"),
        ("CACHE.RELEASE k <token> BACKOFF 10m", "backoffs+1 leases-1"),
        ("CACHE.GETLOCK k FRESH", "reads_failed+1"),
        ("CACHE.SETNULL k 1h", "fills+1 negative_entries+1"),
        ("CACHE.GETLOCK k", "reads_null+1"),
        ("DEL k", "negative_entries-1"),
        ("CACHE.GETGUARD k ids unknown", "guard_rejections+1 reads_null+1"),
        ("CACHE.BF.CHECK ids unknown real", "guard_rejections+1"),
        ("CACHE.BF.CHECK missing unknown", "guard_bypasses+1"),
        ("CACHE.SETJ k v 1h DELTA 1s", "fills+1"),
        ("CACHE.INFO k", ""),
        ("CACHE.SETJ plain v 1h", "fills+1"),
        ("CACHE.GETLOCK plain BETA 1e300 LEASE 10m", "early_refreshes+1 grants+1 leases+1 reads_hit+1"),
        ("CACHE.RELEASE plain <token> PASS 10m", "leases-1 passes+1"),
        ("CACHE.INVALIDATE held HOLD 1h", "holds+1"),
        ("CACHE.GETLOCK cold INBOX sixteen-bytes-id 1", "reads_noinbox+1"),
        ("CACHE.INBOX sixteen-bytes-id", "inboxes+1"),
        ("CACHE.GETLOCK cold INBOX sixteen-bytes-id 1", "grants+1 leases+1 reads_miss+1"),
        ("CACHE.GETLOCK cold DEADLINE 1h INBOX sixteen-bytes-id 2", "reads_pending+1 waiters+1"),
        ("CACHE.WITHDRAW sixteen-bytes-id 1 2", "leases-1 waiters-1"),
    ] {
        let before = figures(&mut conn);
        let reply = conn.call(command.replace("<token>", &token));
        if command.starts_with("CACHE.GETLOCK") {
            token = reply.read().token.unwrap_or(token);
        }
        // Times have tests of their own, and idle names and keys are forgotten in the module's own time.
        let moved = figures(&mut conn).into_iter().map(|(name, now)| (now - before[&name], name)).filter(
            |(by, name)| {
                *by != 0
                    && !name.starts_with("load_ms")
                    && !["origin_ms_saved", "slow_loads"].contains(&name.as_str())
                    && name != "tracked_keys"
                    && (*by, name.as_str()) != (-1, "limits")
            },
        );
        let moved: Vec<_> = moved.map(|(by, name)| format!("{name}{by:+}")).collect();
        assert_eq!(moved.join(" "), expected, "{command}");
    }
}

#[test]
fn a_blocked_read_counts_once_as_what_it_was_answered() {
    let server = Server::start();
    let mut herd = Herd::park(&server, "k", 3);
    assert_eq!(herd.loader.stat("waiters"), 3);
    herd.loader.int(herd.end_lease_soon());
    herd.assert_taken_over();
    let figures = figures(&mut herd.loader);
    let names = ["reads_miss", "reads_hit", "reads_wait", "grants", "takeovers", "waiters", "leases"];
    assert_eq!(names.map(|name| figures[name]), [2, 2, 0, 2, 1, 0, 0]);
}

#[test]
fn the_histogram_is_cumulative_and_holds_measured_load_times() {
    let server = Server::start();
    let mut conn = server.connect();
    let started = std::time::Instant::now();
    let token = lease(&mut conn, "k");
    std::thread::sleep(std::time::Duration::from_millis(60));
    assert!(fills(&mut conn, "k", &token));
    let at_most = started.elapsed().as_millis() as i64 + 1;
    conn.int("CACHE.SETJ unmeasured v 1h");

    let sum = conn.stat("load_ms_sum");
    assert!((59..=at_most).contains(&sum), "{sum}");
    for bound in [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000] {
        assert_eq!(conn.stat(&format!("load_ms_le_{bound}")), i64::from(sum <= bound), "{bound}");
    }
    assert_eq!(conn.stat("load_ms_le_inf"), 1);
}

#[test]
fn resetstat_clears_counters_and_keeps_gauges() {
    let server = Server::start();
    let mut conn = server.connect();
    let token = lease(&mut conn, "filled");
    assert!(fills(&mut conn, "filled", &token));
    conn.pipeline([
        "CACHE.GETLOCK a LEASE 10m LIMIT db 1",
        "CACHE.GETLOCK b LIMIT db 1",
        "CACHE.SETNULL c 1h",
    ]);
    conn.call("CACHE.BF.CHECK missing id");
    assert_eq!(limit_lines(&mut conn), ["name=db,running=1,refused=1,queued=0,waits=0,wait_ms=0"]);

    conn.ok("CACHE.RESETSTAT");
    let left: Vec<_> =
        figures(&mut conn).into_iter().filter(|(_, value)| *value != 0).map(|(name, _)| name).collect();
    assert_eq!(left, ["leases", "limits", "negative_entries", "tracked_keys"]);
    assert_eq!(limit_lines(&mut conn), ["name=db,running=1,refused=0,queued=0,waits=0,wait_ms=0"]);
    assert_eq!(conn.read("CACHE.GETLOCK b LIMIT db 1").state, State::Busy);
}

#[test]
fn a_limit_name_of_any_bytes_stays_on_its_line() {
    let server = Server::start();
    let mut conn = server.connect();
    let all: Vec<u8> = (0..=255).collect();
    let mut names = vec![
        &all[..128],
        &all[128..],
        b"x\r\ncacheshield_panics:9\r\n# Server",
        b"a,running=9",
        b"%41",
        b"A",
    ];
    for (index, name) in names.iter().enumerate() {
        conn.read(("CACHE.GETLOCK", index, "LEASE", "10m", "LIMIT", name, 1)).token();
    }

    assert!(conn.text("INFO cacheshield").lines().skip(1).all(|line| line.starts_with("cacheshield_")));
    let decode = |line: &String| {
        let name = line
            .strip_prefix("name=")
            .and_then(|rest| rest.strip_suffix(",running=1,refused=0,queued=0,waits=0,wait_ms=0"))
            .expect(line);
        assert!(name.bytes().all(|byte| byte.is_ascii_graphic() && !b",=:;\"\\".contains(&byte)), "{name}");
        percent_encoding::percent_decode_str(name).collect::<Vec<u8>>()
    };
    let mut shown: Vec<_> = limit_lines(&mut conn).iter().map(decode).collect();
    shown.sort();
    names.sort();
    assert_eq!(shown, names);
}

#[test]
fn limit_lines_are_bounded_show_the_full_names_and_go_when_idle() {
    let server = Server::start();
    let mut conn = server.connect();
    let grants = conn.pipeline((0..1000).map(|id| format!("CACHE.GETLOCK k{id} LEASE 10m LIMIT name{id} 1")));
    assert_eq!(conn.read("CACHE.GETLOCK refused LIMIT name777 1").state, State::Busy);
    let lines = limit_lines(&mut conn);
    assert_eq!((lines.len(), conn.stat("limits")), (64, 1000));
    assert!(
        lines.contains(&"name=name777,running=1,refused=1,queued=0,waits=0,wait_ms=0".to_owned()),
        "the one full limit is hidden"
    );

    conn.pipeline(
        grants.iter().enumerate().map(|(id, grant)| format!("CACHE.RELEASE k{id} {}", grant.read().token())),
    );
    eventually("idle names are forgotten", || conn.stat("limits") == 0);
    assert_eq!(conn.stat("limit_refused"), 1);
}

#[test]
fn every_field_is_documented() {
    let docs = include_str!("../../docs/monitoring.md");
    for name in figures(&mut Server::start().connect()).keys().filter(|name| !name.starts_with("load_ms_le_"))
    {
        assert!(docs.contains(&format!("| `{name}` |")), "docs/monitoring.md lacks {name}");
    }
}
