//! Clients of a versioned origin, run against servers that crash, fail over and reshard.
//!
//! The clients only record what they saw and when. [`run`] judges that history afterwards, and calls
//! something a violation only if no timing of the events inside the servers could explain it.
//! A server that crashes, hangs or catches a panic makes the rig panic with its log.

mod check;
mod client;
mod faults;
mod fleet;
mod growth;
mod history;
mod inbox;
mod plan;
mod router;
mod workload;
mod world;

use std::thread;
use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng, rngs::StdRng};

pub use check::Report;
use client::Client;
use fleet::Fleet;
pub use history::Broken;
pub use plan::{Fault, Plan, Sabotage, Topology};
use workload::{guard, pages, products, raw, tickets, writes};
use world::World;

pub fn run(plan: &Plan) -> Report {
    let mut rng = StdRng::seed_from_u64(plan.seed);
    let mut fleet = Fleet::start(plan);
    let world = World::new(fleet.directory(), plan.sabotage.clone());

    thread::scope(|scope| {
        // Also when a fault panics, or the scope would wait for its clients for ever.
        let _stop = world.stop_on_drop();
        let mut spawn = |count: u32, step: fn(&mut Client)| {
            for index in 0..count {
                let mut client = Client::new(&world, index, rng.random());
                scope.spawn(move || client.repeat(step));
            }
        };
        spawn(raw::READERS, raw::read);
        spawn(raw::LONERS, raw::wait_alone);
        spawn(tickets::READERS, tickets::read);
        spawn(tickets::LONERS, tickets::wait_alone);
        spawn(writes::WRITERS, writes::write);
        spawn(pages::READERS, pages::read);
        spawn(products::WRITERS, products::write);
        spawn(1, guard::insert);
        spawn(1, guard::rebuild);
        spawn(1, guard::look_up);
        inject_faults(plan, &mut fleet, &world, &mut rng);
    });

    fleet.await_idle();
    if world.sabotaged(Sabotage::DivergentReplica) {
        fleet.write_to_a_replica();
    }
    for shard in fleet.shards() {
        faults::compare_replica(&fleet, shard, &world);
    }
    check::judge(world.into_history())
}

/// Deals the faults like cards, so that a short run meets them all.
fn inject_faults(plan: &Plan, fleet: &mut Fleet, world: &World, rng: &mut StdRng) {
    let mut deck: Vec<_> = plan.faults.iter().copied().filter(|fault| fault.applies_to(fleet)).collect();
    assert!(!deck.is_empty(), "none of {:?} applies to this topology and server", plan.faults);
    for round in 0.. {
        deck.shuffle(rng);
        for fault in &deck {
            thread::sleep(Duration::from_millis(rng.random_range(400..1200)));
            if round > 0 && world.now() >= plan.duration {
                return;
            }
            fault.inject(fleet, world, rng);
        }
        deck.retain(|fault| fault.applies_to(fleet));
        if deck.is_empty() {
            return thread::sleep(plan.duration.saturating_sub(world.now()));
        }
    }
}
