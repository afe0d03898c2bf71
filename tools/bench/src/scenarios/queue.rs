//! Waits in a limit's line below capacity, beside an ideal queue that is fed the same calls.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Run;
use crate::report::Target;
use crate::stats::{Series, figure};
use crate::traffic::{self, Call, LIMIT, MEAN_LOAD, Outcome};

const SHARE_OF_CAPACITY: f64 = 0.88;
const LENGTH: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(30);

pub fn run(run: &mut Run) -> Result<()> {
    let arrivals = traffic::schedule(SHARE_OF_CAPACITY, LENGTH, |_| MEAN_LOAD);
    let Outcome { calls, inbox_replies } = traffic::play(&run.start()?, &arrivals, DEADLINE)?;
    ensure!(calls.iter().all(|call| call.loaded.is_some()), "a call was refused");

    let ours = milliseconds(calls.iter().map(|call| call.answered - call.sent));
    let ideal = milliseconds(ideal_waits(&calls));
    for (queue, waits) in [("**module**", &ours), ("ideal", &ideal)] {
        for (column, share) in [("median", 0.5), ("p99", 0.99), ("worst", 1.0)] {
            let row = [("server", run.name), ("queue", queue)];
            run.report.put("The wait for a place, in ms", &row, column, figure(waits.quantile(share)));
        }
    }
    run.judge("p99 wait ÷ ideal", ours.quantile(0.99) / ideal.quantile(0.99), Target::AtMost(1.25));
    run.judge("worst wait ÷ ideal", ours.quantile(1.0) / ideal.quantile(1.0), Target::AtMost(1.25));
    run.judge("origin busy while anybody waits, %", 100.0 * busy_share(&calls), Target::AtLeast(95.0));
    let queued = calls.iter().filter(|call| call.queued).count() as f64;
    run.judge("commands a queued call", 2.0 + inbox_replies as f64 / queued, Target::AtMost(3.0));
    run.judge("calls that queued, %", 100.0 * queued / calls.len() as f64, Target::None);
    Ok(())
}

fn milliseconds(times: impl Iterator<Item = Duration>) -> Series {
    Series(times.map(|time| time.as_secs_f64() * 1e3).collect())
}

/// First come, first served, with no time lost between loads.
fn ideal_waits(calls: &[Call]) -> impl Iterator<Item = Duration> {
    let mut free_at = [Duration::ZERO; LIMIT];
    calls.iter().filter_map(move |call| {
        let place = free_at.iter_mut().min()?;
        let start = call.sent.max(*place);
        *place = start + (call.loaded? - call.answered);
        Some(start - call.sent)
    })
}

/// The share of the places that run a load, over the time in which a call is queued.
fn busy_share(calls: &[Call]) -> f64 {
    // A time, and the changes then in the counts of waiting and of running calls.
    let mut changes = Vec::new();
    for call in calls {
        let queued = i32::from(call.queued);
        changes.extend([(call.sent, queued, 0), (call.answered, -queued, 1)]);
        changes.extend(call.loaded.map(|end| (end, 0, -1)));
    }
    changes.sort();
    let (mut waiting, mut running, mut used, mut offered) = (0, 0, 0.0, 0.0);
    for (&(at, more_waiting, more_running), &(until, ..)) in changes.iter().zip(&changes[1..]) {
        waiting += more_waiting;
        running += more_running;
        if waiting > 0 {
            used += f64::from(running) * (until - at).as_secs_f64();
            offered += LIMIT as f64 * (until - at).as_secs_f64();
        }
    }
    used / offered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_grant_counts_against_the_ideal_and_as_idle_time() {
        let call = |answered| Call {
            sent: Duration::ZERO,
            queued: answered > 0,
            answered: Duration::from_millis(answered),
            loaded: Some(Duration::from_millis(answered + 50)),
        };
        let calls: Vec<_> = [0; LIMIT].into_iter().chain([100]).map(call).collect();
        assert_eq!(ideal_waits(&calls).last(), Some(Duration::from_millis(50)));
        assert_eq!(busy_share(&calls), 0.5);
    }
}
