//! The command line of `make chaos`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use chaos::{Fault, Plan, Sabotage, Topology};
use clap::Parser;

/// Runs readers, loaders and writers against servers that crash, fail over and reshard, and checks
/// Cacheshield's promises. Exits with 1 if one was broken.
#[derive(Parser)]
struct Args {
    /// Fixes the faults and each client's choices, though not the servers' timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Seconds in all, shared among the topologies. Each meets every fault at least once
    #[arg(long, default_value_t = 120)]
    duration: u64,
    /// The server binary [default: $CACHESHIELD_SERVER, or the Redis 8 that `make servers` installs]
    #[arg(long)]
    server: Option<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "sentinel,cluster")]
    topology: Vec<Topology>,
    /// Only these faults [default: all]
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Breaks a rule on purpose, to show that the checks notice
    #[arg(long, value_delimiter = ',')]
    sabotage: Vec<Sabotage>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut verdict = ExitCode::SUCCESS;
    for &topology in &args.topology {
        let plan = Plan {
            seed: args.seed,
            duration: Duration::from_secs(args.duration) / args.topology.len() as u32,
            server: args.server.clone().unwrap_or_else(rig::server_binary),
            topology,
            faults: if args.faults.is_empty() { Fault::all() } else { args.faults.clone() },
            sabotage: args.sabotage.clone(),
        };
        println!("{topology:?} on {}, seed {}", plan.server.display(), plan.seed);
        let report = chaos::run(&plan);
        println!("{report}");
        if !report.violations.is_empty() {
            verdict = ExitCode::FAILURE;
        }
    }
    verdict
}
