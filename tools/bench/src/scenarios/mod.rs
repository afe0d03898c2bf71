//! The scenarios. Each starts its own servers, and adds one server's figures to a report.

mod batch;
mod commands;
mod fill;
mod filter;
mod growth;
mod hit;
mod inbox;
mod memory;
mod origin;
mod overload;
mod queue;
mod stalls;
mod tags;
mod takeover;
mod wake;

use anyhow::{Context, Result};
use rig::Value;

use crate::Options;
use crate::host::{Host, Product};
use crate::job::{Expect, token_of};
use crate::report::{Report, Target};
use crate::wire::Wire;

const STRING: &str = "SET $key $value EX 3600";
const ENTRY: &str = "CACHE.SETJ $key $value 1h STALE 1m";
const FILL: &str = "CACHE.SETJ $key $value 1h STALE 1m TOKEN $token";
const HIT: Expect = Expect::Read("hit");

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    /// Server CPU for a hit
    Hit,
    /// Server CPU for a miss and its fill
    Fill,
    /// Server CPU for a key of a batch read
    Batch,
    /// From a fill until 200 waiters have the value
    Wake,
    /// From a holder's death until the next load
    Takeover,
    /// Waits in a limit's line, beside an ideal queue
    Queue,
    /// A limit at three times its capacity, with deadlines
    Overload,
    /// 10,000 waits on one inbox, and the death of its process
    Inbox,
    /// The longest stall among a million leases
    Stalls,
    /// Invalidating a tag, a tagged hit, and what other tags' invalidations drop
    Tags,
    /// Memory a key
    Memory,
    /// Costs among many leases and waiters
    Growth,
    /// The Bloom filter
    Filter,
    /// Server CPU for every command
    Commands,
    /// An application in front of PostgreSQL, on the first server only
    Origin,
}

impl Scenario {
    pub fn run(self, options: &Options, products: &[Product]) -> Result<Report> {
        let mut report = Report::default();
        let run = match self {
            Self::Hit => hit::run,
            Self::Fill => fill::run,
            Self::Batch => batch::run,
            Self::Wake => wake::run,
            Self::Takeover => takeover::run,
            Self::Queue => queue::run,
            Self::Overload => overload::run,
            Self::Inbox => inbox::run,
            Self::Stalls => stalls::run,
            Self::Tags => tags::run,
            Self::Memory => memory::run,
            Self::Growth => growth::run,
            Self::Filter => filter::run,
            Self::Commands => commands::run,
            Self::Origin => origin::run,
        };
        for product in if self == Self::Origin { &products[..1] } else { products } {
            let name = &product.name;
            run(&mut Run { options, product, name, report: &mut report })
                .with_context(|| format!("{self:?} on {name}"))?;
        }
        Ok(report)
    }
}

/// One scenario on one server.
struct Run<'a> {
    options: &'a Options,
    product: &'a Product,
    name: &'a str,
    report: &'a mut Report,
}

impl Run<'_> {
    fn start(&self) -> Result<Host> {
        self.product.start(None)
    }

    fn judge(&mut self, measure: &str, measured: f64, target: Target) {
        self.report.judge(self.name, measure, measured, target);
    }
}

/// Runs a read that must be granted a lease, and returns the token.
fn grant(wire: &mut Wire, read: &str) -> Result<String> {
    granted(&wire.call(read)?)
}

fn granted(reply: &Value) -> Result<String> {
    Expect::Grant.check(reply, b"")?;
    Ok(String::from_utf8(token_of(reply).context("no token")?.to_vec())?)
}
