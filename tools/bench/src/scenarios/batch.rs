//! What a key costs when it is read in a batch of 100.

use anyhow::Result;

use super::{ENTRY, HIT, Run, STRING};
use crate::case::{PIPELINE, USUAL, USUAL_KEYS, USUAL_SIZE};
use crate::job::{Driver, Expect, Job, step, stored_ids};
use crate::profile;
use crate::report::Target;
use crate::stats::{Series, interleave};

pub fn run(run: &mut Run) -> Result<()> {
    let host = run.start()?;
    let mut driver = Driver::new(host.wire()?, USUAL_SIZE, 1);
    // Each contender has its own keys, so that none warms the CPU's cache for another.
    for db in [0, 2, 3] {
        host.load(db, &[step(STRING, Expect::Ok)], USUAL)?;
    }
    host.load(1, &[step(ENTRY, Expect::Positive)], USUAL)?;
    let batch = step(format!("CACHE.MGETLOCK {PIPELINE} $key"), Expect::Each(&HIT));
    let jobs = [
        Job::new("pipelined `GET`", [step("GET $key", Expect::Value)]),
        Job::new("**`MGETLOCK`, entries**", [batch.clone()]).db(1).width(PIPELINE),
        Job::new("**`MGETLOCK`, strings**", [batch]).db(2).width(PIPELINE),
        Job::new("`MGET`", [step("MGET $key", Expect::Each(&Expect::Value))]).db(3).width(PIPELINE),
    ];
    profile::record(run.options, &host, &mut driver, &jobs, || stored_ids(5000, USUAL_KEYS))?;
    let samples = interleave(run.options.rounds(), jobs.len(), |i| {
        // Every contender asks for 100 keys a round trip.
        driver.depth = PIPELINE / jobs[i].width;
        driver.run(&jobs[i], &stored_ids(5000, USUAL_KEYS))
    })?;
    let costs = Series::each(&samples, |cost| cost.cpu);
    for (job, cost) in jobs.iter().zip(&costs) {
        run.report.put("Server CPU a key, in ns", &[("server", run.name)], &job.name, cost);
    }
    run.judge("`MGETLOCK` of entries ÷ pipelined `GET`", costs[1].over(&costs[0]), Target::AtMost(1.0));
    run.judge("`MGETLOCK` of strings ÷ pipelined `GET`", costs[2].over(&costs[0]), Target::AtMost(1.0));
    Ok(())
}
