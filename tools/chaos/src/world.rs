//! What the clients share: a clock, the origin and the history.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::Sabotage;
use crate::history::{Broken, History, Key, Span, Violation};
use crate::router::{Directory, Router};

pub const KEYS: u32 = 24;

/// The database behind the cache.
#[derive(Default)]
pub struct Origin {
    versions: [AtomicU64; KEYS as usize],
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

/// One thread of the workload, with connections and random draws of its own.
pub struct Client<'a> {
    pub world: &'a World,
    pub router: Router<'a>,
    pub rng: StdRng,
    /// Its number among the clients of its kind.
    pub index: u32,
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World, index: u32, seed: u64) -> Self {
        Self { world, router: Router::new(world), rng: StdRng::seed_from_u64(seed), index }
    }

    pub fn repeat(&mut self, step: fn(&mut Client)) {
        while self.world.is_running() {
            step(self);
        }
    }

    /// Sleeps for about that many milliseconds. This pacing keeps a run to a small part of one core.
    pub fn pause(&mut self, ms: u64) {
        sleep(Duration::from_millis(self.rng.random_range(ms / 2..=ms * 3 / 2)));
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }
}
