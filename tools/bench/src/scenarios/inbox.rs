//! Many waits on one inbox, and how soon the leases of a dead or frozen process are free.

use std::os::fd::OwnedFd;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rig::{Conn, Reply, State};

use super::Run;
use crate::case::{PIPELINE, USUAL_SIZE};
use crate::host::Host;
use crate::inbox::{Inbox, new_id, read_batch};
use crate::job::value;
use crate::report::Target;
use crate::stats::Series;
use crate::wire::Wire;

const WAITS: usize = 10_000;
const QUIET: Duration = Duration::from_secs(4);
const HELD: usize = 100;
const FROZEN_LEASE: Duration = Duration::from_millis(300);
const FROZEN_ROUNDS: usize = 5;

pub fn run(run: &mut Run) -> Result<()> {
    for (fills, depth) in [("singly", 1), ("pipelined", PIPELINE)] {
        let host = run.start()?;
        let mut waits = Waits::begin(&host)?;
        if depth == 1 {
            run.judge("commands a second while 10k keys wait", waits.idle_rate()?, Target::None);
        }
        let times = waits.fill(depth)?;
        run.judge(&format!("ms from fill to value, {fills}: median"), times.median(), Target::AtMost(5.0));
        run.judge(&format!("ms from fill to value, {fills}: p99"), times.quantile(0.99), Target::None);
    }

    let host = run.start()?;
    let killed = Series((0..run.options.rounds()).map(|_| kill(&host)).collect::<Result<_>>()?);
    run.judge("ms to free a killed process's leases: median", killed.median(), Target::AtMost(10.0));
    run.judge("ms to free a killed process's leases: worst", killed.quantile(1.0), Target::AtMost(10.0));
    let frozen = Series((0..FROZEN_ROUNDS).map(|_| freeze(&host)).collect::<Result<_>>()?);
    run.judge("ms to free a frozen process's 300 ms leases: median", frozen.median(), Target::None);
    Ok(())
}

/// One inbox that waits for [`WAITS`] keys, and their loader.
struct Waits {
    inbox: Inbox,
    loader: Conn,
    tokens: Vec<String>,
}

impl Waits {
    fn begin(host: &Host) -> Result<Self> {
        let (inbox, mut loader, mut waiter) = (Inbox::open(host), host.connect(), host.connect());
        let mut tokens = Vec::new();
        for first in (0..WAITS).step_by(PIPELINE) {
            let keys = first..first + PIPELINE;
            let grants = read_batch(&mut loader, keys.clone(), "LEASE 5m", State::Miss)?;
            tokens.extend(grants.iter().map(rig::Read::token));
            read_batch(
                &mut waiter,
                keys,
                &format!("DEADLINE 5m INBOX {} {first}", inbox.id),
                State::Pending,
            )?;
        }
        Ok(Self { inbox, loader, tokens })
    }

    fn idle_rate(&mut self) -> Result<f64> {
        let start = Instant::now();
        while start.elapsed() < QUIET {
            ensure!(self.inbox.receive(QUIET)?.is_empty(), "a wait ended before its fill");
        }
        Ok(self.inbox.replies as f64 / start.elapsed().as_secs_f64())
    }

    /// Each key's milliseconds from its fill to its value.
    fn fill(&mut self, depth: usize) -> Result<Series> {
        let (value, mut times) = (value(USUAL_SIZE), Vec::new());
        for first in (0..WAITS).step_by(depth) {
            let fill = |key| ("CACHE.SETJ", format!("key:{key}"), &value, "1h", "TOKEN", &self.tokens[key]);
            let sent = Instant::now();
            let replies = self.loader.pipeline((first..first + depth).map(fill));
            ensure!(replies.iter().all(|reply| reply.int() > 0), "a fill was refused");
            for delivery in self.inbox.collect(depth)? {
                ensure!(delivery.reply.text() == value, "expected the value, got {:?}", delivery.reply);
                times.push((delivery.received - sent).as_secs_f64() * 1e3);
            }
        }
        Ok(Series(times))
    }
}

/// An inbox that holds [`HELD`] leases, and another that waits for them.
struct Handover {
    holder: Wire,
    read_inbox: String,
    waiter: Inbox,
}

impl Handover {
    fn prepare(host: &Host, lease: Duration) -> Result<Self> {
        let (mut admin, mut holder, waiter, id) = (host.connect(), host.wire()?, Inbox::open(host), new_id());
        admin.ok("FLUSHALL");
        let read_inbox = format!("CACHE.INBOX {id}");
        holder.run(&read_inbox)?;
        let options = format!("LEASE {}ms DEADLINE 1m INBOX {id} 0", lease.as_millis());
        // This connection closes at once. If that freed a lease, the waiter would not be told `pending`.
        read_batch(&mut host.connect(), 0..HELD, &options, State::Miss)?;
        sleep(Duration::from_millis(5));
        read_batch(&mut admin, 0..HELD, &format!("DEADLINE 1m INBOX {} 0", waiter.id), State::Pending)?;
        Ok(Self { holder, read_inbox, waiter })
    }
}

/// The milliseconds until the waiter has every token.
fn await_tokens(mut waiter: Inbox, since: Instant) -> Result<f64> {
    let grants = waiter.collect(HELD)?;
    ensure!(grants.iter().all(|grant| grant.reply.token.is_some()), "a waiter got no token");
    Ok((grants[HELD - 1].received - since).as_secs_f64() * 1e3)
}

/// Hands the inbox's socket to a process of its own, and kills that.
fn kill(host: &Host) -> Result<f64> {
    let Handover { mut holder, read_inbox, waiter } = Handover::prepare(host, Duration::from_secs(10))?;
    holder.send(&read_inbox)?;
    let socket = OwnedFd::from(holder.stream);
    let mut process = Command::new("sleep").arg("60").stdin(socket).spawn().context("can't run sleep")?;
    sleep(Duration::from_millis(20));
    let killed = Instant::now();
    process.kill()?;
    let time = await_tokens(waiter, killed);
    process.wait()?;
    time
}

/// The process freezes just after it has asked its inbox, which is the worst moment.
fn freeze(host: &Host) -> Result<f64> {
    let Handover { mut holder, read_inbox, waiter } = Handover::prepare(host, FROZEN_LEASE)?;
    holder.send(&read_inbox)?;
    await_tokens(waiter, Instant::now())
}
