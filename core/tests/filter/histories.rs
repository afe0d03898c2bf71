//! Random histories of one key name in two databases, beside a model that only remembers ids.
//!
//! After every step: a guard holds every id acknowledged under its name since the `BEGIN` of the build in force;
//! trust and builds exist exactly when the model says so; a sweep leaves no void rebuild; and a replica fed only the
//! changes has the same bytes.

use std::collections::BTreeSet;

use cacheshield_core::filter::{
    Allowance, Build, BuildToken, Distrust, Filter, FilterChange, Heap, Journal, Spec, TrustEpochs,
};
use cacheshield_core::time::{Instant, Span};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::at;
use crate::format::stored;

type Ids = BTreeSet<[u8; 4]>;

/// What has been promised under one name.
#[derive(Default)]
struct Promised {
    guarded: Option<Ids>,
    build: Option<(Build, Ids)>,
}

#[derive(Default)]
struct Key {
    primary: Option<Filter<Heap>>,
    replica: Option<Filter<Heap>>,
}

struct World {
    rng: StdRng,
    now: Instant,
    tokens: Vec<BuildToken>,
    epochs: TrustEpochs,
    keys: [Key; 2],
    promised: [Promised; 2],
}

fn reloaded(filter: &Filter<Heap>) -> Filter<Heap> {
    let mut loaded = Filter::from_header(&filter.header()).unwrap();
    filter.chunks().for_each(|chunk| loaded.push_chunk(chunk).unwrap());
    loaded
}

impl World {
    /// Runs a command, and replicates what it did.
    fn command(&mut self, db: usize, kind: u32) {
        let (epoch, now) = (self.epochs.of(db as u32), self.now);
        let (key, promised) = (&mut self.keys[db], &mut self.promised[db]);
        let spec = Spec::new(0.001, self.rng.random_range(1..60), self.rng.random_range(0..3)).unwrap();
        let plan = spec.plan(self.rng.random());
        let allowance = Allowance {
            cap: if self.rng.random_ratio(1, 10) { 100 } else { 1 << 20 },
            ..Allowance::UNLIMITED
        };
        let ids: Vec<[u8; 4]> = (0..self.rng.random_range(1..25)).map(|_| self.rng.random()).collect();
        let items = ids.iter().map(|id| &id[..]);
        let journal = &mut Journal::default();
        if kind == 0 && key.primary.is_none() {
            key.primary = Filter::create(plan, allowance, journal).ok();
        }
        match (kind, key.primary.as_mut().map(|filter| filter.review(at(epoch, now), journal).unwrap())) {
            (0, Some(filter)) => {
                let mut answers = 0;
                if filter.add(items.clone(), || allowance, journal, |_| answers += 1).is_err() {
                    *promised = Promised::default();
                } else {
                    assert_eq!(answers, ids.len());
                    let filter = key.primary.as_ref().unwrap();
                    filter.contains_each(items.clone(), |found| assert!(found)).unwrap();
                    // Only a full filter may leave items to its rebuild, and then it can't go on rejecting.
                    if journal.overflowed {
                        assert!(promised.build.is_some() && filter.live().unwrap().spare() == 0);
                        promised.guarded = None;
                    }
                }
                promised.guarded.iter_mut().for_each(|guarded| guarded.extend(&ids));
                promised.build.iter_mut().for_each(|(_, built)| built.extend(&ids));
            }
            (1, filter) => {
                let token = BuildToken::draw(&mut self.rng);
                self.tokens.push(token);
                let deadline = now + Span::from_millis(self.rng.random_range(1..100));
                let build = Build { token, deadline, inbox: None };
                let begun = match filter {
                    Some(filter) => filter.begin(plan, build, allowance, journal),
                    None => Filter::first_build(plan, build, epoch, allowance, journal)
                        .map(|made| key.primary = Some(made)),
                };
                if begun.is_ok() {
                    promised.build = Some((build, Ids::new()));
                }
            }
            (2, Some(filter)) => {
                let token = self.tokens[self.tokens.len().saturating_sub(self.rng.random_range(1..4))];
                let build = promised.build.take_if(|(build, _)| build.token == token);
                assert_eq!(filter.commit(token.text(), journal), build.is_some());
                promised.guarded = build.map(|(_, built)| built).or(promised.guarded.take());
            }
            (3, Some(filter)) => {
                filter.vouch(journal);
                promised.guarded.get_or_insert_default();
            }
            (4, Some(filter)) => {
                let token = self.tokens[self.tokens.len().saturating_sub(self.rng.random_range(1..4))];
                let build = promised.build.take_if(|(build, _)| build.token == token);
                let aborted = filter.abort(token.text(), journal);
                assert_eq!(aborted, build.is_some() || journal.delete_key);
            }
            (5, Some(_)) => {
                let filter = key.primary.as_mut().unwrap();
                filter.sweep(at(epoch, now), journal);
                assert!(journal.delete_key || filter.sweep_due(now).is_none_or(|due| due > now));
                assert!(promised.build.is_some() || std::ptr::eq(filter.building(), filter.live().unwrap()));
            }
            _ => {}
        }
        if journal.delete_key {
            assert!(promised.guarded.is_none() && promised.build.is_none());
            *key = Key::default();
            return;
        }
        let changes = journal.changes.iter().map(|&change| (change, 0));
        for (change, count) in
            changes.chain((journal.items > 0).then_some((FilterChange::Add, journal.items)))
        {
            let change = FilterChange::decode(&change.encode()).unwrap();
            let data = items.clone().take(count);
            let made =
                change.apply(key.replica.as_mut(), data, Allowance::UNLIMITED, &mut Journal::default());
            key.replica = made.unwrap().or(key.replica.take());
        }
    }

    /// Something that the server does to keys.
    fn event(&mut self, db: usize, kind: u32) {
        let other = 1 - db;
        let mut voided = [true, true];
        match kind {
            0 => (self.keys[db], voided[other]) = (Key::default(), false),
            1 => {
                self.keys.swap(0, 1);
                self.epochs.swapped(0, 1);
            }
            2 => self.epochs.role_changed(),
            3 => {
                self.keys.iter_mut().for_each(|key| std::mem::swap(&mut key.primary, &mut key.replica));
                self.keys.iter_mut().for_each(|key| key.replica = key.replica.as_ref().map(reloaded));
                self.epochs.role_changed();
            }
            4 => {
                self.keys[other] = std::mem::take(&mut self.keys[db]);
                self.keys[other]
                    .primary
                    .iter_mut()
                    .for_each(|filter| filter.standing.distrust(Distrust::Moved));
            }
            _ => {
                let copy =
                    |filter: &Option<Filter<Heap>>| filter.as_ref().map(|filter| filter.copy().unwrap());
                self.keys[other] =
                    Key { primary: copy(&self.keys[db].primary), replica: copy(&self.keys[db].replica) };
                voided[db] = false;
            }
        }
        for (promised, _) in self.promised.iter_mut().zip(voided).filter(|&(_, voided)| voided) {
            *promised = Promised::default();
        }
    }

    /// Answers how many guarded ids were checked.
    fn check(&mut self, db: usize) -> usize {
        let (key, promised, epoch) = (&self.keys[db], &mut self.promised[db], self.epochs.of(db as u32));
        promised.build.take_if(|(build, _)| build.deadline <= self.now);
        let build = key.primary.as_ref().and_then(|filter| filter.standing.build(at(epoch, self.now)));
        assert_eq!(build, promised.build.as_ref().map(|(build, _)| *build));
        assert!(key.primary.as_ref().map(stored) == key.replica.as_ref().map(stored), "the replica differs");
        assert!(key.replica.as_ref().is_none_or(|filter| filter.trusted(epoch).is_none()));
        let guard = key.primary.as_ref().and_then(|filter| filter.trusted(epoch));
        assert_eq!(guard.is_some(), promised.guarded.is_some());
        promised.guarded.iter().flatten().inspect(|id| assert!(guard.unwrap().contains(*id))).count()
    }
}

#[test]
fn the_guard_never_rejects_an_acknowledged_id_and_replicas_agree() {
    let mut checked = 0;
    for seed in 0..300 {
        println!("seed {seed}");
        let mut world = World {
            rng: StdRng::seed_from_u64(seed),
            now: Instant::PAST,
            tokens: vec![BuildToken::draw(&mut StdRng::seed_from_u64(u64::MAX))],
            epochs: TrustEpochs::new(),
            keys: Default::default(),
            promised: Default::default(),
        };
        for _ in 0..300 {
            let (db, event) = (world.rng.random_range(0..2), world.rng.random_range(0..6));
            match world.rng.random_range(0..43) {
                0..18 => world.command(db, 0),
                18..24 => world.command(db, 1),
                24..33 => world.command(db, 2),
                33 => world.command(db, 3),
                34..37 => world.now = world.now + Span::from_millis(world.rng.random_range(1..30)),
                37 => world.command(db, 4),
                38..40 => world.command(db, 5),
                _ => world.event(db, event),
            }
            checked += world.check(0) + world.check(1);
        }
    }
    assert!(checked > 500_000, "only {checked} ids were ever guarded");
}
