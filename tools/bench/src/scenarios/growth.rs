//! Whether a command costs more when other keys have many leases and waiters.
//!
//! Each level of crowding has its own server, and the three take turns.

use std::io::Write;

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};

use super::{ENTRY, FILL, HIT, Run, STRING, grant, granted};
use crate::case::{PIPELINE, USUAL_SIZE};
use crate::host::Host;
use crate::job::{Driver, Expect, Job, key, step, unused_ids};
use crate::report::{Target, count};
use crate::stats::{Series, interleave};
use crate::wire::{Wire, pack};

/// Leases and waiters.
const LEVELS: [(u64, u64); 3] = [(10, 10), (100_000, 5_000), (1_000_000, 50_000)];
/// Takeovers in a round.
const HEIRS: usize = 50;

struct Crowd {
    host: Host,
    driver: Driver,
    parked: Vec<Wire>,
    heirs: Vec<Wire>,
}

pub fn run(run: &mut Run) -> Result<()> {
    // Every waiter is a socket of this process, and one address has about 28,000 ports to connect from.
    let open_files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let most_waiters = open_files.saturating_sub(LEVELS[1].1 + 1000).min(25_000);
    ensure!(most_waiters >= LEVELS[1].1, "this scenario needs a limit of 11,000 open files");
    let levels = LEVELS.map(|(leases, waiters)| (leases, waiters.min(most_waiters)));
    let mut crowds = levels.iter().map(|&(leases, _)| Crowd::new(run, leases)).collect::<Result<Vec<_>>>()?;
    for (crowd, (_, waiters)) in crowds.iter_mut().zip(levels) {
        crowd.park(waiters)?;
    }

    let take = step("CACHE.GETLOCK $key", Expect::Grant);
    let fill = step(FILL, Expect::Positive);
    let jobs = [
        Job::new("`SET`, for comparison", [step(STRING, Expect::Ok)]),
        Job::new("hit", [step("CACHE.GETLOCK $key", HIT)]).before([step(ENTRY, Expect::Positive)]),
        Job::new("grant", [take.clone()]).after([fill.clone()]),
        Job::new("fill", [fill]).before([take]),
    ]
    .map(Job::cleaned);
    let names = jobs.iter().map(|job| job.name.as_str()).chain(["takeover by a waiter"]);
    let labels =
        levels.map(|(leases, waiters)| format!("{} leases, {} waiters", count(leases), count(waiters)));

    for (i, name) in names.enumerate() {
        let samples = interleave(run.options.rounds(), crowds.len(), |level| match jobs.get(i) {
            Some(job) => Ok(crowds[level].driver.run(job, &unused_ids(1000))?.cpu),
            None => crowds[level].take_over(),
        })?;
        let costs = Series::each(&samples, |&cpu| cpu);
        for (level, (label, cost)) in labels.iter().zip(&costs).enumerate() {
            run.report.put("Server CPU, in ns", &[("server", run.name), ("command", name)], label, cost);
            if level > 0 && i > 0 {
                run.judge(
                    &format!("{name}: {label} ÷ 10 of each"),
                    cost.over(&costs[0]),
                    Target::AtMost(2.0),
                );
            }
        }
    }
    for crowd in &mut crowds {
        let blocked = crowd.driver.wire.info("clients", &["blocked_clients"])?;
        ensure!(blocked == crowd.parked.len() as f64, "the waiters left before the rounds were over");
    }
    Ok(())
}

impl Crowd {
    fn new(run: &Run, leases: u64) -> Result<Self> {
        let host = run.start()?;
        let mut holder = Driver::new(host.wire()?, USUAL_SIZE, PIPELINE);
        holder.load(0, &[step("CACHE.GETLOCK $key LEASE 10m", Expect::Grant)], 0..leases, 1)?;
        // The commands that are timed come from the holder's own connection, which is the harder case.
        Ok(Self { driver: holder, parked: Vec::new(), heirs: host.wires(HEIRS)?, host })
    }

    /// Blocks one waiter on each of the first leased keys.
    fn park(&mut self, waiters: u64) -> Result<()> {
        for id in 0..waiters {
            let mut waiter = self.host.wire()?;
            waiter.send(&format!("CACHE.GETLOCK {} WAIT 60s", key(id).escape_ascii()))?;
            self.parked.push(waiter);
            // Stay inside the server's queue of connections that it has yet to accept.
            if self.parked.len().is_multiple_of(250) || id + 1 == waiters {
                self.driver.wire.await_clients("blocked_clients", self.parked.len())?;
            }
        }
        Ok(())
    }

    /// The CPU for a release that promotes a waiter, the write to its socket included.
    fn take_over(&mut self) -> Result<f64> {
        let holder = &mut self.driver.wire;
        let mut releases = Vec::new();
        for (i, heir) in self.heirs.iter_mut().enumerate() {
            let token = grant(holder, &format!("CACHE.GETLOCK heir:{i}"))?;
            releases.extend(pack(&format!("CACHE.RELEASE heir:{i} {token}")));
            heir.send(&format!("CACHE.GETLOCK heir:{i} WAIT 30s"))?;
        }
        holder.await_clients("blocked_clients", self.parked.len() + HEIRS)?;

        let start = holder.cpu()?;
        holder.stream.write_all(&releases)?;
        (0..HEIRS).try_for_each(|_| Expect::Int(1).check(&holder.receive()?, b""))?;
        let tokens =
            self.heirs.iter_mut().map(|heir| granted(&heir.receive()?)).collect::<Result<Vec<_>>>()?;
        let cpu = holder.cpu()? - start;

        for (i, (heir, token)) in self.heirs.iter_mut().zip(tokens).enumerate() {
            heir.run(&format!("CACHE.RELEASE heir:{i} {token}"))?;
        }
        Ok(cpu * 1e9 / HEIRS as f64)
    }
}
