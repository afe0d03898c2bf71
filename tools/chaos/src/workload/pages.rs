//! Pages that show products. A page's tags are its products, which only its loader's query reveals.
//!
//! The first pages show one product each, and are negative entries while it is deleted. The rest are listings.

use rand::Rng;
use rand::seq::index::sample;
use rig::{Reply, State};

use crate::client::Client;
use crate::history::{Broken, FreshRead, Key, Product};
use crate::plan::Sabotage;
use crate::router::Answer;
use crate::world::{Origin, PRODUCTS};

use super::key_sets;
use super::rows::LEASE;

pub const READERS: u32 = 5;
const PAGES: u32 = 2 * PRODUCTS;
/// No other kind of client uses the keys from here up.
const FIRST_KEY: u32 = u32::MAX / 2;

pub fn read(client: &mut Client) {
    client.pause(10);
    let page = client.rng.random_range(0..PAGES);
    let (key, subject) = (Key(FIRST_KEY + page), (page < PRODUCTS).then_some(Product(page)));
    let wait = if client.chance(0.5) { "WAIT 1s" } else { "" };
    let command = format!("CACHE.GETLOCK {key} LEASE {}ms {wait}", LEASE.as_millis());
    let Ok(answer) = client.router.call(key.tag(), command) else { return };
    let reply = answer.value.read();
    match (reply.state, subject) {
        (State::Hit, _) => record(client, &answer, parse(&reply.text())),
        (State::Null, Some(product)) => {
            match Origin::last_deletion(client.world.origin.product_version(product)) {
                Some(version) => record(client, &answer, vec![(product, version)]),
                None => client.world.violate(Broken::StaleTag, format!("{product} was never deleted")),
            }
        }
        (State::Stale, _) => client.world.history().count("pages: stale"),
        _ => {}
    }
    if let Some(token) = &reply.token {
        load(client, key, subject, token);
    }
}

fn record(client: &Client, answer: &Answer, shown: Vec<(Product, u64)>) {
    let mut history = client.world.history();
    history.count("pages: fresh");
    for (product, version) in shown {
        history.product(product).reads.push(FreshRead { span: answer.span, node: answer.node, version });
    }
}

fn load(client: &mut Client, key: Key, subject: Option<Product>, token: &str) {
    let products = subject.map_or_else(|| search(client), |product| vec![product]);
    let shown: Vec<_> =
        products.iter().map(|&each| (each, client.world.origin.product_version(each))).collect();
    client.pause(30);

    let version = shown[0].1;
    // Pages outlast several faults, so that an invalidation which misses one has time to show.
    let mut command = if subject.is_some() && Origin::last_deletion(version) == Some(version) {
        format!("CACHE.SETNULL {key} 30s TOKEN {token}")
    } else {
        format!("CACHE.SETJ {key} {} 30s STALE 1s TOKEN {token}", render(&shown))
    };
    if client.world.sabotaged(Sabotage::KeySets) {
        key_sets::add(client, key, &products);
    } else {
        command += &format!(" TAGS {}", Product::counted(&products));
    }
    if let Ok(answer) = client.router.call(key.tag(), command) {
        let stored = answer.value.int() > 0;
        client.world.history().count(if stored { "pages: stored" } else { "pages: refused" });
    }
}

fn search(client: &mut Client) -> Vec<Product> {
    let count = client.rng.random_range(1..=3);
    sample(&mut client.rng, PRODUCTS as usize, count).iter().map(|id| Product(id as u32)).collect()
}

fn render(shown: &[(Product, u64)]) -> String {
    shown.iter().map(|(Product(id), version)| format!("{id}@{version}")).collect::<Vec<_>>().join(",")
}

fn parse(page: &str) -> Vec<(Product, u64)> {
    let item = |text: &str| {
        let (id, version) = text.split_once('@')?;
        Some((Product(id.parse().ok()?), version.parse().ok()?))
    };
    page.split(',').map(|text| item(text).expect("a page lists products and versions")).collect()
}
