//! What a hit costs the server.

use anyhow::Result;

use super::{ENTRY, HIT, Run, STRING};
use crate::case::Case;
use crate::job::{Driver, Expect, Job, step, stored_ids, value};
use crate::memcached::{self, Memcached};
use crate::report::Target;
use crate::stats::{Series, figure, interleave};
use crate::{lua, profile};

pub fn run(run: &mut Run) -> Result<()> {
    for data in run.options.grid.data() {
        let host = run.start()?;
        let mut driver = Driver::new(host.wire()?, data.size, 1);
        driver.wire.run(&format!("FLOOR.SET {}", value(data.size)))?;
        host.load(0, &[step(STRING, Expect::Ok)], data)?;
        host.load(1, &[step(ENTRY, Expect::Positive)], data)?;
        // Contenders that shared strings would warm the CPU's cache for each other, and a module that reads
        // a short string changes its encoding. Many long strings have neither problem, and are slow to load.
        let shared = data.is_large() && data.size >= 64;
        let [ours, floors] = if shared { [0, 0] } else { [2, 3] };
        for db in [ours, floors].into_iter().filter(|&db| db != 0) {
            host.load(db, &[step(STRING, Expect::Ok)], data)?;
        }
        let mut jobs = vec![
            Job::new("`GET`", [step("GET $key", Expect::Value)]),
            Job::new("**entry**", [step("CACHE.GETLOCK $key", HIT)]).db(1),
            Job::new("**string**", [step("CACHE.GETLOCK $key", HIT)]).db(ours),
            Job::new("only reply", [step("FLOOR.REPLY $key", HIT)]),
            Job::new("open, reply", [step("FLOOR.OPEN $key", HIT)]).db(floors),
        ];
        // Millions of hashes would double the time and the memory of this case, for the slower Lua peer.
        for (db, lease) in (4..).zip(lua::leases(&mut driver.wire)?).skip(data.is_large().into()) {
            host.load(db, &lease.store, data)?;
            jobs.push(Job::new(lease.name, [step(lease.read, HIT)]).db(db));
        }
        let mut memcached = Memcached::start(data.size, data.keys)?;

        for case in run.options.grid.cases(data) {
            driver.depth = case.depth;
            profile::record(run.options, &host, &mut driver, &jobs, || stored_ids(case.round(), data.keys))?;
            let samples = interleave(run.options.rounds(), jobs.len() + 1, |i| {
                let ids = stored_ids(case.round(), data.keys);
                match jobs.get(i) {
                    Some(job) => driver.run(job, &ids),
                    None => memcached.hits(&ids, case.depth),
                }
            })?;
            let costs = Series::each(&samples, |cost| cost.cpu);
            let names = jobs.iter().map(|job| job.name.as_str()).chain([memcached::NAME]);
            case.put(run.report, "Server CPU a hit, in ns", run.name, names.zip(&costs));
            judge(run, case, &costs);
        }
    }
    Ok(())
}

fn judge(run: &mut Run, case: Case, costs: &[Series]) {
    let [get, entry, string, floor, open, peers @ ..] = costs else {
        unreachable!("`run` lists these contenders")
    };
    let label = case.label();
    if case.pipelined() || case.data.is_usual() {
        for (name, ours) in [("entry", entry), ("string", string)] {
            run.judge(&format!("{name} ÷ `GET`: {label}"), ours.over(get), Target::AtMost(1.5));
        }
    }
    if let (true, [lua_hash, lua_string, memcached]) = (case.pipelined() && case.data.is_usual(), peers) {
        for (name, ours) in [("entry", entry), ("string", string)] {
            let (to_get, to_floor) = (ours.over(get), ours.over(floor));
            let measure = format!("{name} ÷ `GET`, or ÷ only reply: {label}");
            let shown = format!("{}, {}", figure(to_get), figure(to_floor));
            run.report.verdict(
                run.name,
                &measure,
                "≤ 1.35, or ≤ 1.05",
                &shown,
                to_get <= 1.35 || to_floor <= 1.05,
            );
        }
        run.judge(&format!("entry ÷ open, reply: {label}"), entry.over(open), Target::None);
        run.judge(&format!("Lua, hash ÷ entry: {label}"), lua_hash.over(entry), Target::AtLeast(3.0));
        run.judge(&format!("Lua, string ÷ entry: {label}"), lua_string.over(entry), Target::AtLeast(3.0));
        run.judge(&format!("memcached ÷ entry: {label}"), memcached.over(entry), Target::None);
    }
}
