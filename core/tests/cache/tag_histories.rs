//! Seeded random histories of pages that show rows, each row a tag. A value spells the versions that its
//! loader read, so every reply can be checked against the invalidations that had finished before its read.

use std::collections::BTreeMap;

use cacheshield_core::reply::State;
use cacheshield_core::request::ClientId;
use cacheshield_core::time::{Instant, Span};
use itertools::Itertools;
use rand::prelude::*;

use crate::host::{Host, Seen};

const SEEDS: u64 = 400;
const STEPS: usize = 600;
const ROWS: usize = 5;
const PAGES: [&str; 3] = ["a", "b", "c"];

/// One invalidation of a row's tag.
struct Change {
    /// The row's version by then. Loaders may read the one before it until `lag_ends`.
    version: u64,
    step: u64,
    stale_until: Instant,
    lag_ends: Instant,
    /// A hold that begins before this one has ended prolongs it.
    hold_ends: Instant,
}

#[derive(Clone, Copy)]
struct Asked {
    page: usize,
    step: u64,
    at: Instant,
    /// The fills of its page that it has waited through.
    fills: u8,
}

struct Load {
    page: usize,
    token: String,
    /// Each row that it shows, and its version, once they have been read.
    rows: Option<Vec<(usize, u64)>>,
    step: u64,
    at: Instant,
}

struct History {
    host: Host,
    rng: StdRng,
    is_small: bool,
    step: u64,
    changes: [Vec<Change>; ROWS],
    waiting: BTreeMap<ClientId, Asked>,
    loads: Vec<Load>,
    reached: BTreeMap<String, u64>,
}

#[test]
fn no_read_is_served_what_a_tag_ended() {
    let mut reached = BTreeMap::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (mut host, is_small) = (Host::new(seed), seed % 2 == 0);
        if is_small {
            host.cache.settings.max_tag_memory = 2 << 10;
        }
        let (rng, (changes, waiting, loads)) = (StdRng::seed_from_u64(seed), Default::default());
        let mut history = History { host, rng, is_small, step: 0, changes, waiting, loads, reached };
        (0..STEPS).for_each(|_| history.step());
        history.host.pass(2_000_000);
        assert!(history.host.cache.is_idle(), "the book is not empty");
        let forgotten = history.host.cache.stats.tag_drops_forgotten;
        assert!(is_small || forgotten == 0);
        reached = history.reached;
        *reached.entry("forgotten".to_owned()).or_default() += forgotten;
    }
    for event in ["Hit", "Stale", "Miss", "forgotten", "refused", "handed over", "old in a hold", "waited"] {
        assert!(reached.get(event).is_some_and(|&count| count >= 50), "{event} is rare: {reached:?}");
    }
}

impl History {
    fn step(&mut self) {
        self.step += 1;
        match self.rng.random_range(0..100) {
            0..42 => self.read(),
            42..70 => self.work(),
            70..82 => self.change_a_row(),
            82..85 => {
                let count = *[10, 40, 250].choose(&mut self.rng).unwrap();
                let others = (0..count).map(|other| format!("other:{}:{other}", self.step)).join(" ");
                let options = ["", "", "STALE 50ms", "HOLD 20ms"].choose(&mut self.rng).unwrap();
                self.host.invalidate_tags(&format!("{count} {others} {options}"));
            }
            85 => self.host.reload(),
            _ => self.host.pass(*[1, 5, 20, 60].choose(&mut self.rng).unwrap()),
        }
        for (client, seen) in std::mem::take(&mut self.host.answers) {
            let asked = self.waiting.remove(&client).expect("only a waiter is answered");
            self.reach("waited");
            self.check(asked, seen.unwrap());
        }
    }

    fn read(&mut self) {
        let page = self.rng.random_range(0..PAGES.len());
        let asked = Asked { page, step: self.step, at: self.host.now, fills: 0 };
        match self.host.try_read(self.step, PAGES[page], "WAIT 1m LEASE 1m") {
            Some(seen) => self.check(asked, seen.unwrap()),
            None => drop(self.waiting.insert(self.step, asked)),
        }
    }

    fn change_a_row(&mut self) {
        let (row, now) = (self.rng.random_range(0..ROWS), self.host.now);
        let (stale, hold) =
            *[(0, 0), (0, 0), (30, 0), (200, 0), (0, 40), (80, 40)].choose(&mut self.rng).unwrap();
        self.host.invalidate_tags(&format!("1 row:{row} STALE {stale}ms HOLD {hold}ms"));
        let (stale_until, lag_ends) = (now + Span::from_millis(stale), now + Span::from_millis(hold));
        let version = self.changes[row].len() as u64 + 1;
        for change in self.changes[row].iter_mut().filter(|change| change.hold_ends > now) {
            change.hold_ends = change.hold_ends.max(lag_ends);
        }
        self.changes[row].push(Change {
            version,
            step: self.step,
            stale_until,
            lag_ends,
            hold_ends: lag_ends,
        });
    }

    /// A load reads its rows in one step, and fills in a later one.
    fn work(&mut self) {
        let Some(index) = (0..self.loads.len()).choose(&mut self.rng) else { return };
        if self.loads[index].rows.is_none() {
            let count = self.rng.random_range(1..=3);
            let rows = (0..ROWS).choose_multiple(&mut self.rng, count);
            self.loads[index].rows =
                Some(rows.into_iter().map(|row| (row, self.lagging_version(row))).collect());
            return;
        }
        let Load { page, token, rows, step, at } = self.loads.swap_remove(index);
        let rows = rows.unwrap();
        let value = rows.iter().map(|(row, version)| format!("{row}={version}")).join(",");
        let tags = rows.iter().map(|(row, _)| format!("row:{row}")).join(" ");
        let options = format!("300ms STALE 300ms TOKEN {token} TAGS {} {tags}", rows.len());
        let is_stored = self.host.setj(PAGES[page], &value, &options) > 0;

        let now = self.host.now;
        let fences =
            |change: &Change| change.step > step || (at < change.hold_ends && change.hold_ends <= now);
        let is_fenced = rows.iter().any(|&(row, _)| self.changes[row].iter().any(fences));
        assert!(!is_fenced || !is_stored, "a load that was under way stored");
        assert!(is_fenced || is_stored || self.is_small, "a load was refused without cause");
        if !is_stored {
            self.reach(if self.host.answers.len() > 1 { "handed over" } else { "refused" });
        }
        for asked in self.waiting.values_mut().filter(|asked| asked.page == page) {
            asked.fills += 1;
            assert!(asked.fills <= 2, "invalidations starve a waiter");
        }
    }

    /// What a replica of the origin may show: no change whose hold still runs, unless a later one has arrived.
    fn lagging_version(&self, row: usize) -> u64 {
        let arrived = self.changes[row].iter().rfind(|change| change.lag_ends <= self.host.now);
        arrived.map_or(0, |change| change.version)
    }

    fn check(&mut self, asked: Asked, seen: Seen) {
        self.reach(&format!("{:?}", seen.state));
        for pair in seen.value.iter().flat_map(|value| value.split(',')) {
            let (row, version) = pair.split_once('=').unwrap();
            let (row, version): (usize, u64) = (row.parse().unwrap(), version.parse().unwrap());
            let missed = self.changes[row]
                .iter()
                .filter(|change| change.step < asked.step && change.version > version);
            let missed: Vec<_> = missed.collect();
            let is_lagging = |change: &&Change| asked.at < change.hold_ends;
            let is_handed_over = seen.ms == 0;
            let may_be_stale = |change: &&Change| seen.state == State::Stale && asked.at < change.stale_until;
            let is_excused = |change| is_lagging(change) || may_be_stale(change);
            assert!(missed.iter().all(is_excused), "{seen:?} misses a change of row {row}");
            if !missed.is_empty() && seen.state == State::Hit && !is_handed_over {
                self.reach("old in a hold");
            }
        }
        if let Some(token) = seen.token {
            self.loads.push(Load { page: asked.page, token, rows: None, step: self.step, at: self.host.now });
        }
    }

    fn reach(&mut self, event: &str) {
        *self.reached.entry(event.to_owned()).or_default() += 1;
    }
}
