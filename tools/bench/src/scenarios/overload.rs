//! How much of the origin's work is still of use at three times its capacity.

use std::f64::consts::TAU;
use std::time::Duration;

use anyhow::Result;
use rand::{Rng, rngs::StdRng};

use super::Run;
use crate::report::Target;
use crate::traffic::{self, LIMIT, MEAN_LOAD};

const SHARE_OF_CAPACITY: f64 = 3.0;
const LENGTH: Duration = Duration::from_secs(10);
const DEADLINES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const SIGMA: f64 = 0.5;

pub fn run(run: &mut Run) -> Result<()> {
    let arrivals = traffic::schedule(SHARE_OF_CAPACITY, LENGTH, log_normal);
    for deadline in DEADLINES {
        let calls = traffic::play(&run.start()?, &arrivals, deadline)?.calls;
        // The line drains after the last arrival, which is no part of the capacity on offer.
        let in_time = calls.iter().filter_map(|call| {
            let end = call.loaded.filter(|&end| end <= call.sent + deadline)?;
            Some(end.min(LENGTH).saturating_sub(call.answered))
        });
        let useful = in_time.sum::<Duration>().div_duration_f64(LENGTH) / LIMIT as f64;
        let refused: Vec<_> = calls.iter().filter(|call| call.loaded.is_none()).collect();
        let at_once = refused.iter().filter(|call| !call.queued).count() as f64 / refused.len() as f64;

        for (measure, share) in
            [("capacity that reaches callers in time", useful), ("refusals at once", at_once)]
        {
            run.judge(
                &format!("{measure}, %: deadline of {deadline:?}"),
                100.0 * share,
                Target::AtLeast(90.0),
            );
        }
    }
    Ok(())
}

/// By the Box-Muller transform, with a mean of [`MEAN_LOAD`].
fn log_normal(rng: &mut StdRng) -> Duration {
    let normal = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (TAU * rng.random::<f64>()).cos();
    MEAN_LOAD.mul_f64((SIGMA * normal - SIGMA * SIGMA / 2.0).exp())
}
