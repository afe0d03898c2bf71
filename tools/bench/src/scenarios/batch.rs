//! What a key costs when it is read in a batch of 100.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{ENTRY, HIT, Run, STRING};
use crate::case::{Data, PIPELINE, USUAL_SIZE};
use crate::job::{Driver, Expect, Job, step, stored_ids};
use crate::profile;
use crate::report::{Target, count};
use crate::stats::{Series, interleave};

pub fn run(run: &mut Run) -> Result<()> {
    let data = run.options.grid.data();
    data.into_iter().filter(|data| data.size == USUAL_SIZE).try_for_each(|data| measure(run, data))
}

fn measure(run: &mut Run, data: Data) -> Result<()> {
    let host = run.start()?;
    let mut driver = Driver::new(host.wire()?, USUAL_SIZE, 1);
    // Each contender has its own keys, so that none warms the CPU's cache for another. Millions can't.
    let [ours, mgets] = if data.is_large() { [0, 0] } else { [2, 3] };
    for db in BTreeSet::from([0, ours, mgets]) {
        host.load(db, &[step(STRING, Expect::Ok)], data)?;
    }
    host.load(1, &[step(ENTRY, Expect::Positive)], data)?;
    let batch = step(format!("CACHE.MGETLOCK {PIPELINE} $key"), Expect::Each(&HIT));
    let jobs = [
        Job::new("pipelined `GET`", [step("GET $key", Expect::Value)]),
        Job::new("**`MGETLOCK`, entries**", [batch.clone()]).db(1).width(PIPELINE),
        Job::new("**`MGETLOCK`, strings**", [batch]).db(ours).width(PIPELINE),
        Job::new("`MGET`", [step("MGET $key", Expect::Each(&Expect::Value))]).db(mgets).width(PIPELINE),
    ];
    profile::record(run.options, &host, &mut driver, &jobs, || stored_ids(5000, data.keys))?;
    let samples = interleave(run.options.rounds(), jobs.len(), |i| {
        // Every contender asks for 100 keys a round trip.
        driver.depth = PIPELINE / jobs[i].width;
        driver.run(&jobs[i], &stored_ids(5000, data.keys))
    })?;
    let costs = Series::each(&samples, |cost| cost.cpu);
    let keys = count(data.keys);
    for (job, cost) in jobs.iter().zip(&costs) {
        run.report.put("Server CPU a key, in ns", &[("server", run.name), ("keys", &keys)], &job.name, cost);
    }
    for (kind, cost) in [("entries", &costs[1]), ("strings", &costs[2])] {
        let measure = format!("`MGETLOCK` of {kind} ÷ pipelined `GET`: {keys} keys");
        run.judge(&measure, cost.over(&costs[0]), Target::AtMost(1.0));
    }
    Ok(())
}
