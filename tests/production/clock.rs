//! A wall clock that steps forward strands no waiter.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rig::{Conn, Inbox, Reply, Server, State, repo_root};

use crate::support::lease;

fn seconds(conn: &mut Conn) -> i64 {
    conn.get::<[i64; 2]>("TIME")[0]
}

#[test]
fn a_forward_step_on_a_quiet_server_does_not_lengthen_a_wait() {
    let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("clock.so");
    let mut cc = Command::new("cc");
    cc.current_dir(repo_root()).args(["-shared", "-fPIC", "tests/production/clock.c", "-o"]).arg(&library);
    assert!(cc.status().expect("a C compiler").success());

    for step_first in [true, false] {
        let server = Server::builder().config("cacheshield.lease 10m").env("LD_PRELOAD", &library).start();
        let step = || fs::write(server.dir().join("step"), "").expect("a file");
        let (mut conn, mut waiter, mut inbox) = (server.connect(), server.connect(), Inbox::open(&server));
        let before = seconds(&mut conn);
        // This one ends within the step, so that the server's timer is set for a time that it skips.
        conn.read("CACHE.GETLOCK skipped LEASE 55s").token();
        lease(&mut conn, "k");
        if step_first {
            step();
        }
        waiter.set_timeout(Duration::from_secs(30));
        // The fill comes in the same millisecond as the wait, and looks at the timer first.
        waiter.send("CACHE.SETJ other v 1h");
        waiter.send("CACHE.GETLOCK k WAIT 1s");
        waiter.recv();
        assert_eq!(conn.read(inbox.ask("CACHE.GETLOCK k WAIT 1s", 1)).state, State::Pending);
        step();

        assert_eq!(waiter.recv_read().state, State::Wait);
        assert_eq!(inbox.answer(1).read().state, State::Wait);
        assert!(seconds(&mut conn) - before >= 60, "the clock did not step");
    }
}
