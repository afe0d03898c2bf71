//! The time from a holder's death until the longest of 200 waiters has its own token.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{HIT, Run, grant, granted};
use crate::host::Host;
use crate::report::Target;
use crate::stats::{Series, interleave};
use crate::wire::Wire;

const WAITERS: usize = 200;
const LEASE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Death {
    Disconnect,
    Hang,
}

pub fn run(run: &mut Run) -> Result<()> {
    let host = run.start()?;
    let (mut admin, mut waiters) = (host.wire()?, host.wires(WAITERS)?);
    let deaths = [("its disconnect", Death::Disconnect), ("its lease's end", Death::Hang)];
    let samples = interleave(run.options.rounds(), deaths.len(), |i| {
        take_over(&host, &mut admin, &mut waiters, deaths[i].1)
    })?;
    for ((name, _), time) in deaths.iter().zip(Series::each(&samples, |time| time.as_secs_f64() * 1e3)) {
        run.judge(&format!("ms from {name}, median"), time.median(), Target::AtMost(10.0));
        run.judge(&format!("ms from {name}, worst round"), time.quantile(1.0), Target::AtMost(10.0));
    }
    Ok(())
}

fn take_over(host: &Host, admin: &mut Wire, waiters: &mut [Wire], death: Death) -> Result<Duration> {
    admin.run("DEL key")?;
    let mut holder = host.wire()?;
    let token = grant(&mut holder, "CACHE.GETLOCK key LEASE 1m AUTORELEASE")?;
    for (i, waiter) in waiters.iter_mut().enumerate() {
        waiter.send("CACHE.GETLOCK key WAIT 30s")?;
        if i == 0 {
            admin.await_clients("blocked_clients", 1)?;
        }
    }
    admin.await_clients("blocked_clients", WAITERS)?;

    let mut death_at = Instant::now();
    match death {
        Death::Disconnect => drop(holder),
        Death::Hang => {
            // The lease is cut short only now, so that it can't end while the waiters still arrive.
            holder.run(&format!("CACHE.EXTEND key {token} {}ms", LEASE.as_millis()))?;
            death_at += LEASE;
        }
    }
    let token = granted(&waiters[0].receive()?)?;
    let delay = death_at.elapsed();

    waiters[0].run(&format!("CACHE.SETJ key value 1h TOKEN {token}"))?;
    waiters[1..].iter_mut().try_for_each(|waiter| HIT.check(&waiter.receive()?, b"value"))?;
    Ok(delay)
}
