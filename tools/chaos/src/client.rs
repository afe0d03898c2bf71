//! One thread of the workload, with connections and random draws of its own.

use std::thread::sleep;
use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::inbox::Inboxes;
use crate::router::Router;
use crate::world::World;

pub struct Client<'a> {
    pub world: &'a World,
    pub router: Router<'a>,
    pub inboxes: Inboxes<'a>,
    pub rng: StdRng,
    /// Its number among the clients of its kind.
    pub index: u32,
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World, index: u32, seed: u64) -> Self {
        let (router, inboxes) = (Router::new(world), Inboxes::new(world, format!("{seed:016x}")));
        Self { world, router, inboxes, rng: StdRng::seed_from_u64(seed), index }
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
