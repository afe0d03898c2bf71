//! What a miss and its fill cost the server together.

use anyhow::Result;

use super::{FILL, Run, STRING};
use crate::job::{Driver, Expect, Job, step, unused_ids};
use crate::memcached::{self, Memcached};
use crate::report::Target;
use crate::stats::{Series, interleave};
use crate::{lua, profile};

pub fn run(run: &mut Run) -> Result<()> {
    for data in run.options.grid.data() {
        let host = run.start()?;
        let mut driver = Driver::new(host.wire()?, data.size, 1);
        host.load(0, &[step(STRING, Expect::Ok)], data)?;
        // Redis 7.0 has no IFEQ, so there the native pair is unfenced.
        let fence = if driver.wire.run("SET absent value IFEQ other").is_ok() { " IFEQ $token" } else { "" };
        let native = [
            step("SET $key $token NX GET PX 10000", Expect::Nil),
            step(format!("{STRING}{fence}"), Expect::Ok),
        ];
        let mut jobs = vec![
            Job::new("`GET`, `SET`", [step("GET $key", Expect::Nil), step(STRING, Expect::Ok)]),
            Job::new("**module**", [step("CACHE.GETLOCK $key", Expect::Grant), step(FILL, Expect::Positive)]),
            Job::new("two `SET`s", native),
        ];
        for lease in lua::leases(&mut driver.wire)? {
            jobs.push(Job::new(
                lease.name,
                [step(lease.read, Expect::Grant), step(lease.fill, Expect::Positive)],
            ));
        }
        let jobs: Vec<Job> = jobs.into_iter().map(Job::cleaned).collect();
        let mut memcached = Memcached::start(data.size, data.keys)?;

        for case in run.options.grid.cases(data) {
            driver.depth = case.depth;
            profile::record(run.options, &host, &mut driver, &jobs, || unused_ids(case.round() / 2))?;
            let samples = interleave(run.options.rounds(), jobs.len() + 1, |i| {
                let ids = unused_ids(case.round() / 2);
                match jobs.get(i) {
                    Some(job) => driver.run(job, &ids),
                    None => memcached.fills(&ids, case.depth),
                }
            })?;
            let costs = Series::each(&samples, |cost| cost.cpu);
            let names = jobs.iter().map(|job| job.name.as_str()).chain([memcached::NAME]);
            case.put(run.report, "Server CPU a miss and its fill, in ns", run.name, names.zip(&costs));

            let [_, ours, native, lua_hash, lua_string, memcached] = &costs[..] else {
                unreachable!("there are six contenders")
            };
            let label = case.label();
            if case.pipelined() || data.is_usual() {
                run.judge(&format!("module ÷ two `SET`s: {label}"), ours.over(native), Target::AtMost(1.5));
            }
            if case.pipelined() && data.is_usual() {
                run.judge(&format!("Lua, hash ÷ module: {label}"), lua_hash.over(ours), Target::AtLeast(2.0));
                run.judge(
                    &format!("Lua, string ÷ module: {label}"),
                    lua_string.over(ours),
                    Target::AtLeast(2.0),
                );
                run.judge(&format!("memcached ÷ module: {label}"), memcached.over(ours), Target::None);
            }
        }
    }
    Ok(())
}
