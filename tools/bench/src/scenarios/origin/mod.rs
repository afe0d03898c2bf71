//! An application in front of PostgreSQL, with and without the module, through four bad moments.
//!
//! Both runs replay the same requests. They arrive on a schedule that doesn't slow down when the
//! application does, and latency counts from that schedule, so a queue can't hide.

mod app;
mod database;
mod plot;
mod traffic;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Run;
use crate::stats::{Series, figure};
use app::{App, Design};
use database::{Origin, Postgres};
use traffic::{END, FLUSH, PHASES, Request};

/// Requests that the application can have under way at once.
const CALLERS: usize = 300;

/// The seconds that one point of the picture covers.
const MOMENT: f64 = 0.25;

/// The start of each moment in a span.
fn moments(from: f64, to: f64) -> impl Iterator<Item = f64> {
    (0..((to - from) / MOMENT) as u32).map(move |i| from + f64::from(i) * MOMENT)
}

/// What happened in one run. Times are seconds from its start.
struct Trace {
    name: &'static str,
    /// When each request was due, and how many milliseconds later it was answered.
    latencies: Vec<(f64, f64)>,
    /// When each query was asked for, and how many were running or queued with it.
    queries: Vec<(f64, usize)>,
}

impl Trace {
    fn p99(&self, from: f64, to: f64) -> f64 {
        let inside = self.latencies.iter().filter(|(due, _)| (from..to).contains(due));
        Series(inside.map(|&(_, latency)| latency).collect()).quantile(0.99)
    }

    /// How many queries were asked for, and the most that were outstanding at once.
    fn load(&self, from: f64, to: f64) -> (usize, usize) {
        let inside = self.queries.iter().filter(|(asked, _)| (from..to).contains(asked));
        inside.fold((0, 0), |(count, peak), &(_, outstanding)| (count + 1, peak.max(outstanding)))
    }
}

pub fn run(run: &mut Run) -> Result<()> {
    let postgres = Postgres::start()?;
    let requests = traffic::requests();
    let traces = [
        replay(run, &postgres, Design::Plain, &requests)?,
        replay(run, &postgres, Design::Module, &requests)?,
    ];

    let title = format!("{} in front of {}", run.name, postgres.version);
    for (phase, from, to) in PHASES {
        for trace in &traces {
            let (row, (queries, peak)) = ([("phase", phase), ("cache", trace.name)], trace.load(from, to));
            run.report.put(&title, &row, "origin queries", queries);
            run.report.put(&title, &row, "most at once", peak);
            run.report.put(&title, &row, "caller p99, ms", figure(trace.p99(from, to)));
            let worst = moments(from, to).map(|at| trace.p99(at, at + MOMENT)).fold(0.0, f64::max);
            run.report.put(&title, &row, "worst p99 of a quarter second, ms", figure(worst));
        }
    }
    run.options.plot.as_ref().map_or(Ok(()), |path| plot::draw(path, &title, &traces))
}

fn replay(run: &Run, postgres: &Postgres, design: Design, requests: &[Request]) -> Result<Trace> {
    let host = run.start()?;
    let origin = Origin::new(postgres)?;
    let app = App { design, origin: &origin };
    let (mut admin, wires) = (host.wire()?, host.wires(CALLERS)?);
    app.prepare(&mut admin)?;
    app.warm(&mut admin)?;

    let (start, next) = (Instant::now(), AtomicUsize::new(0));
    let sleep_until =
        |second: f64| thread::sleep(Duration::from_secs_f64(second).saturating_sub(start.elapsed()));
    let call = |mut wire| -> Result<Vec<(f64, f64)>> {
        let mut latencies = Vec::new();
        while let Some(request) = requests.get(next.fetch_add(1, Relaxed)) {
            sleep_until(request.due);
            app.serve(&mut wire, request.id)?;
            latencies.push((request.due, (start.elapsed().as_secs_f64() - request.due) * 1e3));
        }
        Ok(latencies)
    };
    let latencies = thread::scope(|scope| -> Result<Vec<_>> {
        let callers: Vec<_> = wires.into_iter().map(|wire| scope.spawn(|| call(wire))).collect();
        sleep_until(FLUSH);
        admin.run("FLUSHALL")?;
        app.prepare(&mut admin)?;
        callers.into_iter().map(|caller| caller.join().expect("a caller doesn't panic")).collect()
    })?;

    let since_start = |(asked, outstanding): (Instant, usize)| {
        Some((asked.checked_duration_since(start)?.as_secs_f64(), outstanding))
            .filter(|(asked, _)| *asked < END)
    };
    let queries = origin.into_log().into_iter().filter_map(since_start).collect();
    Ok(Trace { name: design.name(), latencies: latencies.concat(), queries })
}
