//! Writers of the products that pages show.

use std::collections::BTreeSet;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::key_sets;
use crate::client::Client;
use crate::history::{Product, TagInvalidation};
use crate::plan::Sabotage;
use crate::world::PRODUCTS;

pub const WRITERS: u32 = 2;

/// Commits changes to one or two of this writer's products, then invalidates their tags on every primary.
pub fn write(client: &mut Client) {
    client.pause(150);
    let count = client.rng.random_range(1..=2);
    let products = Vec::from_iter((0..count).map(|_| choose(client)).collect::<BTreeSet<_>>());
    let option = *["", "", "STALE 500ms", "HOLD 100ms"].choose(&mut client.rng).expect("four");
    let command = format!("CACHE.INVALIDATETAGS {} {option}", Product::counted(&products));
    let versions: Vec<_> = products.iter().map(|&each| client.world.origin.commit_product(each)).collect();

    let start = client.world.now();
    while client.world.is_running() {
        let reached = if client.world.sabotaged(Sabotage::KeySets) {
            key_sets::invalidate(client, &products)
        } else {
            client.router.broadcast(&command)
        };
        let (span, mut history) = (client.world.since(start), client.world.history());
        let Some(nodes) = reached else {
            history.count("tag invalidations retried");
            continue;
        };
        history.count("tag invalidations");
        for (&product, &version) in products.iter().zip(&versions) {
            let invalidation = TagInvalidation { span, nodes: nodes.clone(), version };
            history.product(product).invalidations.push(invalidation);
        }
        return;
    }
}

/// A few products change often, so that loads race with them. The rest leave pages in place through a fault.
fn choose(client: &mut Client) -> Product {
    let among = if client.chance(0.6) { 4 } else { PRODUCTS };
    Product(client.rng.random_range(0..among / WRITERS) * WRITERS + client.index)
}
