//! What tags cost: to invalidate, on a hit, and in entries that other tags' invalidations drop.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rig::{Conn, Reply, State};

use super::{ENTRY, HIT, Run};
use crate::case::{Case, Data, PIPELINE, USUAL, USUAL_SIZE};
use crate::host::Host;
use crate::job::{Driver, Expect, Job, Step, key, step, stored_ids, value};
use crate::report::{Target, count};
use crate::stats::{Series, interleave};

/// How often the entries that are still being read are read, over all the invalidations.
const READINGS: u64 = 6;
const BATCH: u64 = 1000;

pub fn run(run: &mut Run) -> Result<()> {
    invalidation(run)?;
    hits(run)?;
    survival(run)
}

/// A fill whose tags no other entry has.
fn fill(set: u8, tags: usize) -> Step {
    let names = (0..tags).fold(String::new(), |names, tag| format!("{names} tag{set}-{tag}:$key"));
    step(if tags == 0 { ENTRY.into() } else { format!("{ENTRY} TAGS {tags}{names}") }, Expect::Positive)
}

/// Invalidates tags that no entry has.
fn invalidate_others(conn: &mut Conn, ids: Range<u64>) {
    let tags: Vec<_> = ids.map(|id| format!("other:{id}")).collect();
    conn.call(("CACHE.INVALIDATETAGS", tags.len(), tags));
}

fn invalidation(run: &mut Run) -> Result<()> {
    let (host, data) = (run.start()?, Data { size: USUAL_SIZE, keys: run.options.tagged });
    let (mut conn, mut driver) = (host.connect(), Driver::new(host.wire()?, data.size, PIPELINE));
    let mut times = Vec::new();
    for _ in 0..3 {
        host.load(0, &[step(format!("{ENTRY} TAGS 1 shared"), Expect::Positive)], data)?;
        let sample = stored_ids(1000, data.keys);
        driver.run(&Job::new("before", [step("CACHE.GET $key", HIT)]), &sample)?;
        conn.ok("CONFIG RESETSTAT");
        conn.call("CACHE.INVALIDATETAGS 1 shared");
        times.push(microseconds(&mut conn).context("INFO commandstats lacks CACHE.INVALIDATETAGS")?);
        driver.run(&Job::new("after", [step("CACHE.GET $key", Expect::Read("miss"))]), &sample)?;
    }
    let measure = format!("µs to invalidate a tag on {} entries", count(data.keys));
    run.judge(&format!("{measure}, the server's first"), times[0], Target::AtMost(100.0));
    run.judge(&format!("{measure}, slower of the next two"), times[1].max(times[2]), Target::AtMost(100.0));
    Ok(())
}

fn microseconds(conn: &mut Conn) -> Option<f64> {
    let info = conn.info("commandstats");
    let (_, stats) =
        info.iter().find(|(name, _)| name.eq_ignore_ascii_case("cmdstat_cache.invalidatetags"))?;
    stats.split(',').find_map(|field| field.strip_prefix("usec="))?.parse().ok()
}

fn hits(run: &mut Run) -> Result<()> {
    let (host, case) = (run.start()?, Case { data: USUAL, depth: PIPELINE });
    let mut jobs = Vec::new();
    for (db, tags) in (0..).zip([0, 3, 50]) {
        host.load(db, &[fill(db, tags)], USUAL)?;
        jobs.push(Job::new(&format!("{tags} tags"), [step("CACHE.GETLOCK $key", HIT)]).db(db));
    }
    let (mut driver, rounds) = (Driver::new(host.wire()?, USUAL.size, PIPELINE), run.options.rounds());
    let mut measure =
        || interleave(rounds, jobs.len(), |i| driver.run(&jobs[i], &stored_ids(case.round(), USUAL.keys)));
    let quiet = measure()?;
    let busy = amid_invalidations(&host, measure)?;

    for (label, samples) in [("no invalidations", quiet), ("other tags being invalidated", busy)] {
        let costs = Series::each(&samples, |cost| cost.cpu);
        for (job, cost) in jobs.iter().zip(&costs) {
            let row = [("server", run.name), ("meanwhile", label)];
            run.report.put("Server CPU a hit, in ns", &row, &job.name, cost);
        }
        for (i, most) in [(1, 1.15), (2, 1.5)] {
            let measure = format!("hit with {} ÷ untagged: {label}", jobs[i].name);
            run.judge(&measure, costs[i].over(&costs[0]), Target::AtMost(most));
        }
    }
    Ok(())
}

fn amid_invalidations<T>(host: &Host, measure: impl FnOnce() -> T) -> T {
    let (mut conn, done) = (host.connect(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for first in (0..).step_by(10).take_while(|_| !done.load(Relaxed)) {
                invalidate_others(&mut conn, first..first + 10);
                thread::sleep(Duration::from_millis(1));
            }
        });
        let result = measure();
        done.store(true, Relaxed);
        result
    })
}

fn survival(run: &mut Run) -> Result<()> {
    const READ: u8 = 0;
    const IDLE: u8 = 1;
    let (total, data) = (run.options.invalidations, Data { size: USUAL_SIZE, keys: run.options.tagged / 10 });
    let primary = run.start()?;
    let replica = primary.replica();
    for db in [READ, IDLE] {
        primary.load(db, &[fill(db, 3)], data)?;
    }
    let mut conn = primary.connect();
    for part in 0..READINGS {
        let end = total * (part + 1) / READINGS;
        for first in (total * part / READINGS..end).step_by(BATCH as usize) {
            invalidate_others(&mut conn, first..end.min(first + BATCH));
        }
        percent_left(&primary, READ, data)?;
    }

    let mut judge = |host: &Host, when: &str| -> Result<()> {
        let when = format!("after {} other tags{when}", count(total));
        for (db, which, target) in [(READ, "read", Target::AtLeast(99.0)), (IDLE, "unread", Target::None)] {
            run.judge(&format!("% of {which} entries left {when}"), percent_left(host, db, data)?, target);
        }
        let megabytes = host.connect().stat("tag_memory") as f64 / f64::from(1 << 20);
        run.judge(&format!("MB of bookkeeping {when}"), megabytes, Target::AtMost(64.0));
        Ok(())
    };
    judge(&primary, "")?;
    replica.replace(primary);
    judge(&replica, " and a failover")
}

/// Reads every entry of a database.
fn percent_left(host: &Host, db: u8, data: Data) -> Result<f64> {
    let (mut conn, value, mut left) = (host.connect(), value(data.size), 0);
    conn.ok(("SELECT", db));
    for first in (0..data.keys).step_by(BATCH as usize) {
        let ids = first..data.keys.min(first + BATCH);
        for reply in conn.pipeline(ids.map(|id| ("CACHE.GETLOCK", key(id).to_vec()))) {
            if reply.read().state == State::Hit {
                HIT.check(&reply, value.as_bytes())?;
                left += 1;
            }
        }
    }
    Ok(100.0 * f64::from(left) / data.keys as f64)
}
