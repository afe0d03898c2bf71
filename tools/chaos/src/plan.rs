//! What a run is asked to do, and the bounds that its clients and its checks agree on.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;

/// The places of the limit that the readers share.
pub const LIMIT: usize = 2;
/// No value is fresh for longer.
pub const LONGEST_FRESHNESS: Duration = Duration::from_secs(5);
/// Far beyond any lease and any stall, so that a wait which runs out shows a stranded waiter or ticket.
pub const LONGEST_WAIT: Duration = Duration::from_secs(12);
/// A wait this long has run out. The server counts whole milliseconds, so it may end one a little early.
pub const STRANDED_AFTER: Duration = LONGEST_WAIT.saturating_sub(Duration::from_millis(20));

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Topology {
    /// A primary, its replica and a Sentinel
    Sentinel,
    /// Three shards with a replica each
    Cluster,
}

/// A way to break the rules, which a check must then report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sabotage {
    /// Loaders fill without their tokens
    UnfencedFills,
    /// Tags are sets of keys: `SADD` on a fill, `SMEMBERS` and `DEL` to invalidate
    KeySets,
    /// Readers take leases on fresh values
    NeedlessLoads,
    /// Readers ask for a higher limit than the one that is checked
    LooseLimit,
    /// A lease that somebody waits for never ends
    EndlessLeases,
    /// Builds leave ids out of the filter
    PartialBuilds,
    /// A replica gets a write of its own
    DivergentReplica,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    /// Faults go on for this long, and until each has come once.
    pub duration: Duration,
    pub server: PathBuf,
    pub topology: Topology,
    /// Those that the topology or the server lacks are left out.
    pub faults: Vec<Fault>,
    pub sabotage: Vec<Sabotage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// `kill -9` of a primary whose replica lags, and a failover
    KillPrimary,
    /// `kill -9` of a primary, which comes back from its AOF
    RestartPrimary,
    RestartReplica,
    PlannedFailover,
    MoveSlotByKey,
    MoveSlotAtomically,
    /// A fourth shard joins with no slots, and then takes some. It comes once in a run
    AddShard,
    /// `CLIENT PAUSE`, during which the replica is compared with its primary
    Pause,
    KillClients,
    Flush,
    SwapDb,
    RewriteAof,
    /// A small `maxmemory` under the next of the eviction policies
    Evict,
}

impl Fault {
    pub fn all() -> Vec<Self> {
        Self::value_variants().to_vec()
    }
}
