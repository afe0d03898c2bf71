//! What the clients share: a clock, the origin and the history.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::history::{Broken, History, Key, Node, Product, Span, Violation};
use crate::plan::Sabotage;

pub const KEYS: u32 = 24;
pub const PRODUCTS: u32 = 16;

/// Errors that the faults explain, and after which the command has done nothing.
const EXPECTED: [&str; 7] =
    ["CLUSTERDOWN", "LOADING", "MASTERDOWN", "OOM", "READONLY", "TRYAGAIN", "UNBLOCKED"];

/// Where a client asks for a primary.
pub enum Directory {
    Sentinel(Node),
    Cluster(Vec<Node>),
}

/// The database behind the cache.
#[derive(Default)]
pub struct Origin {
    versions: [AtomicU64; KEYS as usize],
    products: [AtomicU64; PRODUCTS as usize],
    /// The guarded table holds the ids below this.
    pub ids_committed: AtomicU64,
    /// The writers of the ids below this have finished, so the guard must know them.
    pub ids_announced: AtomicU64,
}

impl Origin {
    pub fn version(&self, key: Key) -> u64 {
        self.versions[key.0 as usize].load(SeqCst)
    }

    /// Changes the row, and returns its new version.
    pub fn commit(&self, key: Key) -> u64 {
        self.versions[key.0 as usize].fetch_add(1, SeqCst) + 1
    }

    pub fn product_version(&self, product: Product) -> u64 {
        self.products[product.0 as usize].load(SeqCst)
    }

    /// Changes the product, and returns its new version.
    pub fn commit_product(&self, product: Product) -> u64 {
        self.products[product.0 as usize].fetch_add(1, SeqCst) + 1
    }

    /// Every fifth change deletes the row. This is the last such version up to `version`.
    pub fn last_deletion(version: u64) -> Option<u64> {
        version.checked_sub((version + 1) % 5)
    }
}

pub struct World {
    pub origin: Origin,
    pub directory: Directory,
    sabotage: Vec<Sabotage>,
    started: Instant,
    stopped: AtomicBool,
    history: Mutex<History>,
}

impl World {
    pub fn new(directory: Directory, sabotage: Vec<Sabotage>) -> Self {
        let (origin, stopped, history) = Default::default();
        Self { origin, directory, sabotage, started: Instant::now(), stopped, history }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn time_of(&self, instant: Instant) -> Duration {
        instant - self.started
    }

    pub fn since(&self, start: Duration) -> Span {
        Span { start, end: self.now() }
    }

    pub fn sabotaged(&self, sabotage: Sabotage) -> bool {
        self.sabotage.contains(&sabotage)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no client has panicked")
    }

    pub fn violate(&self, broken: Broken, detail: String) {
        self.history().violations.push(Violation { broken, at: self.now(), detail });
    }

    /// Reports an error reply that no fault explains.
    pub fn judge_error(&self, error: &str, command: impl Debug) {
        if !EXPECTED.contains(&error.split(' ').next().unwrap_or_default()) {
            self.violate(Broken::UnexpectedError, format!("{error}, to {command:?}"));
        }
    }

    pub fn into_history(self) -> History {
        self.history.into_inner().expect("no client has panicked")
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.load(SeqCst)
    }

    pub fn stop_on_drop(&self) -> impl Drop {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        Stop(&self.stopped)
    }
}
