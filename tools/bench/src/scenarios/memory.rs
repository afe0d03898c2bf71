//! The memory that a key takes, from the growth of `used_memory`.
//!
//! The allocator rounds sizes up, so a header is free at most value sizes and costs a whole size class
//! at a few. The sweep is dense enough to find those. The server's hash tables are grown beforehand, so
//! their buckets are left out of every figure, which makes each ratio a little worse than in practice.

use anyhow::Result;

use super::{FILL, Run, STRING};
use crate::case::Data;
use crate::job::{Driver, Expect, Job, step, unused_ids, value};
use crate::lua;
use crate::report::{Target, bytes};
use crate::stats::{Series, figure};

const KEYS: usize = 500;
const BALLAST: Data = Data { size: 1, keys: 20_000 };
const SHOWN: [usize; 5] = [30, 100, 300, 1000, 2048];

pub fn run(run: &mut Run) -> Result<()> {
    let host = run.start()?;
    let mut driver = Driver::new(host.wire()?, 1, 10);
    driver.wire.run("DEBUG REPLYBUFFER RESIZING 0")?;
    host.load(0, &[step(STRING, Expect::Ok)], BALLAST)?;
    let mut jobs = vec![
        Job::new("`SET`", [step(STRING, Expect::Ok)]),
        Job::new("**plain fill**", [step("CACHE.SETJ $key $value 1h", Expect::Positive)]),
        Job::new("**entry**", [step("CACHE.GETLOCK $key", Expect::Grant), step(FILL, Expect::Positive)]),
    ];

    // The server's first use of a command moves memory too.
    for job in jobs.iter().chain(&jobs) {
        weigh(&mut driver, job, 30)?;
    }

    let sizes: Vec<usize> = (30..=2048).step_by(5).collect();
    let mut ratios = [Vec::new(), Vec::new()];
    for &size in &sizes {
        let string = weigh(&mut driver, &jobs[0], size)?;
        for (job, ratios) in jobs[1..].iter().zip(&mut ratios) {
            ratios.push(weigh(&mut driver, job, size)? / string);
        }
    }
    for ((name, most), ratios) in [("plain fill", 1.03), ("entry", 1.12)].into_iter().zip(ratios) {
        let mean = |below: usize| {
            let ratios = &ratios[..sizes.partition_point(|&size| size <= below)];
            ratios.iter().sum::<f64>() / ratios.len() as f64
        };
        run.judge(&format!("{name} ÷ `SET`, mean from 30 B to 2 KB"), mean(2048), Target::AtMost(most));
        run.judge(&format!("{name} ÷ `SET`, mean from 30 B to 300 B"), mean(300), Target::AtMost(most));
        let (worst, size) =
            ratios.iter().zip(&sizes).max_by(|a, b| a.0.total_cmp(b.0)).expect("sizes were swept");
        let shown = format!("{} at {size} B", figure(*worst));
        run.report.verdict(
            run.name,
            &format!("{name} ÷ `SET`, worst size"),
            &format!("≤ {most}"),
            &shown,
            *worst <= most,
        );
        let over = ratios.iter().filter(|&&ratio| ratio > most).count() as f64 / ratios.len() as f64;
        run.judge(&format!("{name}, % of sizes past {most}"), over * 100.0, Target::None);
    }

    jobs.extend(lua::leases(&mut driver.wire)?.map(|lease| Job::new(lease.name, lease.store)));
    for size in SHOWN {
        for job in &jobs {
            let used = weigh(&mut driver, job, size)?;
            run.report.put(
                "Bytes a key",
                &[("server", run.name), ("value", &bytes(size))],
                &job.name,
                used.round(),
            );
        }
    }
    Ok(())
}

/// The median of three tries, since the server may resize a buffer during one.
fn weigh(driver: &mut Driver, job: &Job, size: usize) -> Result<f64> {
    driver.value = value(size).into_bytes();
    let delete = Job::new("", [step("DEL $key", Expect::Positive)]).width(50);
    let once = |_| {
        let ids = unused_ids(KEYS);
        let before = driver.wire.info("memory", &["used_memory"])?;
        driver.run(job, &ids)?;
        let after = driver.wire.info("memory", &["used_memory"])?;
        driver.run(&delete, &ids)?;
        Ok((after - before) / KEYS as f64)
    };
    Ok(Series((0..3).map(once).collect::<Result<_>>()?).median())
}
