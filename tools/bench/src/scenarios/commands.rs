//! What every command costs the server, beside the native commands nearest to them.

use anyhow::{Result, bail};

use super::{ENTRY, FILL, HIT, Run, STRING};
use crate::case::{Data, USUAL_KEYS, USUAL_SIZE};
use crate::job::Expect::{self, Bit, Each, Fields, Grant, Int, Positive, Read};
use crate::job::{Driver, Job, step, unused_ids};
use crate::report::{bytes, count};
use crate::stats::{Series, interleave};

/// The internal commands that replicas and the AOF get, and one that blocks and has a scenario of its own.
const LEFT_OUT: [&str; 4] = ["CACHE.APPLY", "CACHE.APPLYTAGS", "CACHE.BF.APPLY", "CACHE.INBOX"];
const LIST: &str = "COMMAND LIST FILTERBY MODULE cacheshield";

/// The commands that carry a value, which run at every size.
fn with_values() -> Vec<Job> {
    let (string, entry) = (step(STRING, Expect::Ok), step(ENTRY, Positive));
    let on_entry = |name, read| Job::new(name, [step(read, HIT)]).before([entry.clone()]);
    vec![
        Job::new("`GET`", [step("GET $key", Expect::Value)]).before([string.clone()]),
        on_entry("`CACHE.GET`", "CACHE.GET $key"),
        on_entry("`CACHE.GETLOCK`, hit", "CACHE.GETLOCK $key"),
        on_entry("`CACHE.XFETCH`, hit", "CACHE.XFETCH $key"),
        on_entry("`CACHE.GETGUARD`, hit", "CACHE.GETGUARD $key guard $key"),
        Job::new("`SET EX`", [string]),
        Job::new("`CACHE.SETJ`, plain", [step("CACHE.SETJ $key $value 1h", Positive)]),
        Job::new("`CACHE.SETJ STALE`", [entry.clone()]),
        Job::new("`CACHE.SETJ TOKEN`", [step(FILL, Positive)]).before([step("CACHE.GETLOCK $key", Grant)]),
    ]
}

fn others() -> Vec<Job> {
    let one = |name, command, expect| Job::new(name, [step(command, expect)]);
    let (entry, take) = (step(ENTRY, Positive), step("CACHE.GETLOCK $key", Grant));
    let release = step("CACHE.RELEASE $key $token", Int(1));
    let null = step("CACHE.SETNULL $key", Positive);
    let reserve = step("CACHE.BF.RESERVE $key 0.01 100", Expect::Ok);
    let begin = step("CACHE.BF.BEGIN $key 0.01 100", Expect::Token);
    let on_entry = |name, command, expect| one(name, command, expect).before([entry.clone()]);
    let on_filter = |name, command, expect| one(name, command, expect).before([reserve.clone()]);
    vec![
        on_entry("`CACHE.MGETLOCK`, one key", "CACHE.MGETLOCK 1 $key", Each(&HIT)),
        Job::new("`CACHE.GETLOCK`, miss", [take.clone()]).after([release.clone()]),
        one("`CACHE.GETLOCK LIMIT`, miss", "CACHE.GETLOCK $key LIMIT db 10000", Grant)
            .after([release.clone()]),
        one("`CACHE.GETLOCK`, wait", "CACHE.GETLOCK $key", Read("wait"))
            .before([take.clone()])
            .after([release.clone()]),
        one("`CACHE.GETLOCK`, null", "CACHE.GETLOCK $key", Read("null")).before([null.clone()]),
        one("`CACHE.GETGUARD`, rejected", "CACHE.GETGUARD $key guard $key", Read("null")),
        Job::new("`CACHE.SETNULL`", [null]),
        one("`CACHE.EXTEND`", "CACHE.EXTEND $key $token 20s", Int(1))
            .before([take.clone()])
            .after([release.clone()]),
        Job::new("`CACHE.RELEASE`", [release]).before([take]),
        on_entry("`DEL`", "DEL $key", Int(1)),
        on_entry("`CACHE.INVALIDATE`", "CACHE.INVALIDATE $key", Int(1)),
        on_entry("`CACHE.INVALIDATE STALE`", "CACHE.INVALIDATE $key STALE 10s", Int(1)),
        on_entry("`CACHE.INVALIDATE HOLD`", "CACHE.INVALIDATE $key HOLD 10s", Int(1)),
        one("`CACHE.INVALIDATETAGS`, one tag", "CACHE.INVALIDATETAGS 1 $key", Fields),
        on_entry("`CACHE.EXPIRE`", "CACHE.EXPIRE $key 2h", Int(1)),
        one("`CACHE.INCRBY`", "CACHE.INCRBY $key 1", Int(2))
            .before([step("CACHE.SETJ $key 1 1h STALE 1m", Positive)]),
        one("`CACHE.WITHDRAW`, no such ticket", "CACHE.WITHDRAW $key 1", Int(0)),
        one("`CACHE.LOADS`, none", "CACHE.LOADS FAILED", Expect::Empty),
        on_entry("`CACHE.INFO`", "CACHE.INFO $key", Fields),
        one("`CACHE.RESETSTAT`", "CACHE.RESETSTAT", Expect::Ok),
        Job::new("`CACHE.BF.RESERVE`", [reserve.clone()]),
        on_filter("`CACHE.BF.ADD`", "CACHE.BF.ADD $key item", Int(1)),
        on_filter("`CACHE.BF.MADD`, one item", "CACHE.BF.MADD $key item", Each(&Int(1))),
        on_filter("`CACHE.BF.INSERT`, one item", "CACHE.BF.INSERT $key ITEMS item", Each(&Int(1))),
        on_filter("`CACHE.BF.EXISTS`", "CACHE.BF.EXISTS $key item", Int(0)),
        on_filter("`CACHE.BF.MEXISTS`, one item", "CACHE.BF.MEXISTS $key item", Each(&Int(0))),
        on_filter("`CACHE.BF.CARD`", "CACHE.BF.CARD $key", Int(0)),
        on_filter("`CACHE.BF.INFO`", "CACHE.BF.INFO $key", Fields),
        Job::new("`CACHE.BF.BEGIN`", [begin.clone()]),
        one("`CACHE.BF.COMMIT`", "CACHE.BF.COMMIT $key $token", Int(1)).before([begin.clone()]),
        one("`CACHE.BF.ABORT`", "CACHE.BF.ABORT $key $token", Int(1)).before([begin]),
        on_filter("`CACHE.BF.TRUST`", "CACHE.BF.TRUST $key", Int(1)),
        one("`CACHE.BF.CHECK`, one item", "CACHE.BF.CHECK guard $key", Each(&Bit)),
    ]
}

pub fn run(run: &mut Run) -> Result<()> {
    for data in run.options.grid.data() {
        let host = run.start()?;
        // The keys that only stand by have small values, which load faster.
        host.load(0, &[step(STRING, Expect::Ok)], Data { size: 1, ..data })?;
        let mut driver = Driver::new(host.wire()?, data.size, 1);
        driver.wire.run("CACHE.BF.RESERVE guard 0.01 1000")?;
        driver.wire.run("CACHE.BF.TRUST guard")?;
        let mut jobs = with_values();
        let valued = jobs.len();
        if data.size == USUAL_SIZE {
            jobs.extend(others());
            check_coverage(driver.wire.call(LIST)?, &jobs)?;
        }
        let jobs: Vec<Job> = jobs.into_iter().map(Job::cleaned).collect();

        for case in run.options.grid.cases(data) {
            driver.depth = case.depth;
            let samples = interleave(run.options.rounds().div_ceil(3), jobs.len(), |i| {
                driver.run(&jobs[i], &unused_ids(case.round().div_ceil(4)))
            })?;
            let (title, column) = place(data, run.name, case.pipelined());
            for (i, (job, cost)) in jobs.iter().zip(Series::each(&samples, |cost| cost.cpu)).enumerate() {
                let size = if i < valued { bytes(data.size) } else { String::new() };
                run.report.put(&title, &[("command", &job.name), ("value", &size)], &column, cost);
            }
        }
    }
    Ok(())
}

/// The table and the column for a figure.
fn place(data: Data, server: &str, pipelined: bool) -> (String, String) {
    let keys =
        if data.keys <= USUAL_KEYS { format!("up to {}", count(USUAL_KEYS)) } else { count(data.keys) };
    let column = format!("{server}, {}", if pipelined { "pipelined" } else { "singly" });
    (format!("Server CPU a command among {keys} keys, in ns"), column)
}

/// A command that the module gains must get a row here.
fn check_coverage(commands: Vec<String>, jobs: &[Job]) -> Result<()> {
    for command in commands.iter().map(|name| name.to_uppercase()).filter(|name| !LEFT_OUT.contains(&&**name))
    {
        if !jobs.iter().any(|job| job.name.split(['`', ' ']).any(|word| word == command)) {
            bail!("{command} has no benchmark");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_a_row() {
        let commands: Vec<String> = rig::Server::start().connect().get(LIST);
        assert!(check_coverage(commands.clone(), &with_values()).is_err());
        check_coverage(commands, &[with_values(), others()].concat()).unwrap();
    }
}
