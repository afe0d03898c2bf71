//! Records the server with `perf` while only one contender runs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Options;
use crate::host::Host;
use crate::job::{Driver, Job};

/// Does nothing unless `--profile` was given. The job's untimed steps are in the recording too.
pub fn record(
    options: &Options,
    host: &Host,
    driver: &mut Driver,
    jobs: &[Job],
    ids: impl Fn() -> Vec<u64>,
) -> Result<()> {
    let Some(name) = &options.profile else { return Ok(()) };
    let job =
        jobs.iter().find(|job| job.name.contains(name)).with_context(|| format!("no contender is {name}"))?;
    let pid = host.pid();
    let arguments =
        format!("record --quiet --output perf.data --event cpu-clock --freq 10000 --pid {pid} -- sleep 5");
    let mut perf = Command::new("perf").args(arguments.split(' ')).spawn().context("can't run perf")?;
    while perf.try_wait()?.is_none() {
        driver.run(job, &ids())?;
    }
    ensure!(perf.wait()?.success(), "perf failed");
    Ok(())
}
