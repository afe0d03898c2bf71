//! The longest that another client waits while a million leases come and go.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rig::{Conn, Reply, State, eventually};

use super::Run;
use crate::host::Host;
use crate::inbox::{Inbox, read_batch};
use crate::report::Target;
use crate::stats::figure;

const LEASES: usize = 1_000_000;
const BATCH: usize = 100;
const INBOXES: usize = 20;
const PROBE_GAP: Duration = Duration::from_micros(500);
/// The server may tidy up after its count of leases has reached zero.
const AFTERMATH: Duration = Duration::from_secs(2);

pub fn run(run: &mut Run) -> Result<()> {
    let growth = lose_connection(run)?;
    lose_inboxes(run)?;
    end_together(run, growth * 2)?;
    flush(run)
}

/// Returns how long it took to grant the leases.
fn lose_connection(run: &mut Run) -> Result<Duration> {
    let host = run.start()?;
    let (mut holder, start) = (host.connect(), Instant::now());
    watch(run, &host, "the book grows", || grant_all(&mut holder, |_| "LEASE 10m AUTORELEASE".into()))?;
    let growth = start.elapsed();
    watch_end(run, &host, "their connection closes", || drop(holder))?;
    Ok(growth)
}

fn lose_inboxes(run: &mut Run) -> Result<()> {
    let host = run.start()?;
    let inboxes: Vec<_> = (0..INBOXES).map(|_| Inbox::open(&host)).collect();
    let mut conn = host.connect();
    let options =
        |first: usize| format!("LEASE 10m INBOX {} {first}", inboxes[first / (LEASES / INBOXES)].id);
    watch(run, &host, "the book grows, in inboxes", || grant_all(&mut conn, options))?;
    let kills = inboxes.iter().map(|inbox| ("CLIENT KILL ID", inbox.client));
    watch_end(run, &host, "their inboxes close", || drop(conn.pipeline(kills)))
}

fn end_together(run: &mut Run, after: Duration) -> Result<()> {
    let host = run.start()?;
    let end = Instant::now() + after;
    let time_left = || end.saturating_duration_since(Instant::now());
    grant_all(&mut host.connect(), |_| format!("LEASE {}ms", time_left().as_millis() + 1))?;
    sleep(time_left().saturating_sub(Duration::from_millis(200)));
    watch_end(run, &host, "they end together", || {})
}

fn flush(run: &mut Run) -> Result<()> {
    let host = run.start()?;
    let mut conn = host.connect();
    grant_all(&mut conn, |_| "LEASE 10m".into())?;
    watch_end(run, &host, "`FLUSHALL ASYNC`", || conn.ok("FLUSHALL ASYNC"))
}

/// `options` gives a batch's options from the number of its first key.
fn grant_all(conn: &mut Conn, options: impl Fn(usize) -> String) -> Result<()> {
    for first in (0..LEASES).step_by(BATCH) {
        read_batch(conn, first..first + BATCH, &options(first), State::Miss)?;
    }
    ensure!(conn.stat("leases") == LEASES as i64, "some leases ended before the last was granted");
    Ok(())
}

fn watch_end(run: &mut Run, host: &Host, event: &str, cause: impl FnOnce()) -> Result<()> {
    let mut admin = host.connect();
    watch(run, host, event, || {
        cause();
        eventually("the leases have gone", || admin.stat("leases") == 0);
        sleep(AFTERMATH);
        Ok(())
    })
}

/// Reports the longest stall during `work`.
fn watch(run: &mut Run, host: &Host, event: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut admin, mut other, done) = (host.connect(), host.connect(), AtomicBool::new(false));
    admin.ok("CONFIG SET slowlog-log-slower-than 1000 slowlog-max-len 100000");
    admin.ok("SLOWLOG RESET");
    let before = main_thread_cpu(&mut other);
    let stall = thread::scope(|scope| {
        // Also when the work panics, or the scope would wait for the probe for ever.
        let stop = SetOnDrop(&done);
        let probe = scope.spawn(|| probe(&mut other, before, &done));
        work()?;
        drop(stop);
        anyhow::Ok(probe.join().expect("the server answers the probe"))
    })?;
    let slowest = admin.call("SLOWLOG GET -1").items().iter().map(|entry| entry.items()[2].int()).max();

    let (title, row) = ("The longest stall, in ms", [("server", run.name), ("event", event)]);
    run.report.put(title, &row, "round trip", figure(stall.round_trip * 1e3));
    run.report.put(title, &row, "server CPU", figure(stall.cpu * 1e3));
    run.report.put(
        title,
        &row,
        "slowest command",
        slowest.map_or("< 1".into(), |us| figure(us as f64 / 1e3)),
    );
    run.judge(&format!("ms of server CPU: {event}"), stall.cpu * 1e3, Target::AtMost(10.0));
    Ok(())
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// In seconds.
#[derive(Default)]
struct Stall {
    round_trip: f64,
    cpu: f64,
}

fn probe(conn: &mut Conn, mut before: f64, done: &AtomicBool) -> Stall {
    let mut longest = Stall::default();
    while !done.load(Relaxed) {
        let sent = Instant::now();
        let cpu = main_thread_cpu(conn);
        let round_trip = sent.elapsed().as_secs_f64();
        longest.round_trip = longest.round_trip.max(round_trip);
        longest.cpu = longest.cpu.max(round_trip.min(cpu - before));
        before = cpu;
        sleep(PROBE_GAP);
    }
    longest
}

fn main_thread_cpu(conn: &mut Conn) -> f64 {
    let info = conn.info("cpu");
    info.field::<f64>("used_cpu_sys_main_thread") + info.field::<f64>("used_cpu_user_main_thread")
}
