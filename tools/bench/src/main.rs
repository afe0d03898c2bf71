//! Measures Cacheshield beside its peers. `docs/benchmarks.md` gives the method and the figures.

mod case;
mod host;
mod inbox;
mod job;
mod lua;
mod memcached;
mod profile;
mod report;
mod scenarios;
mod stats;
mod traffic;
mod wire;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use host::Product;
use scenarios::Scenario;

/// Measures Cacheshield beside its peers, and prints Markdown tables.
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// Servers: redis-8, system, valkey or a path
    #[arg(long, value_delimiter = ',', default_value = "redis-8,system,valkey")]
    server: Vec<String>,
    #[command(flatten)]
    grid: case::Grid,
    /// Turns that each contender takes
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    rounds: u16,
    /// Capacities of the filters, on Redis 8; other servers run only the first
    #[arg(long, value_delimiter = ',', default_value = "1000000,50000000")]
    #[arg(value_parser = clap::value_parser!(u64).range(100_000..=300_000_000))]
    items: Vec<u64>,
    /// For tags: the entries that share the invalidated tag
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..=20_000_000))]
    tagged: u64,
    /// For tags: the other tags that are invalidated while entries should remain
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(1000..=1_000_000_000))]
    invalidations: u64,
    /// A build of RedisBloom, to run beside the filter on Redis 8
    #[arg(long)]
    redisbloom: Option<PathBuf>,
    /// For hit, fill and batch: first record this contender alone into perf.data, such as `entry` or `module`
    #[arg(long, value_name = "CONTENDER")]
    profile: Option<String>,
    /// Also write each scenario's tables into its marked region of this page
    #[arg(long)]
    page: Option<PathBuf>,
    /// Draw the origin scenario into this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
}

impl Options {
    fn rounds(&self) -> usize {
        self.rounds.into()
    }

    fn publish(&self, region: &str, text: &str) -> Result<()> {
        println!("## {region}\n\n{text}");
        let Some(page) = &self.page else { return Ok(()) };
        let old = fs::read_to_string(page).with_context(|| format!("can't read {}", page.display()))?;
        Ok(fs::write(page, report::splice(&old, region, text)?)?)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(path) = &options.redisbloom {
        fs::metadata(path).with_context(|| format!("can't read {}", path.display()))?;
    }
    let products = options.server.iter().map(|name| Product::find(name)).collect::<Result<Vec<_>>>()?;
    options.publish("machine", &host::describe(&products)?)?;

    let chosen = if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios };
    for scenario in chosen {
        let (name, start) = (format!("{scenario:?}").to_lowercase(), Instant::now());
        options.publish(&name, &scenario.run(&options, &products)?.to_string())?;
        eprintln!("{name} took {:.0?}", start.elapsed());
    }
    Ok(())
}
