//! The usual design for tags, which the checks must catch: a set of keys for each tag.
//!
//! Fills still carry tokens, and a key joins its sets before it is stored. Even so, a load that is under
//! way escapes, since its key is in no set until its fill.

use std::collections::BTreeSet;

use rig::Reply;

use crate::client::Client;
use crate::history::{Key, Node, Product, TAGS};

/// A set shares its members' slot.
fn set(hash_tag: u32, product: Product) -> String {
    format!("{{t{hash_tag}}}:keys:{product}")
}

pub fn add(client: &mut Client, key: Key, products: &[Product]) {
    for &product in products {
        client.router.insist(key.tag(), &format!("SADD {} {key}", set(key.tag(), product)));
    }
}

/// Returns the nodes that acknowledged it, unless it must be tried again.
pub fn invalidate(client: &mut Client, products: &[Product]) -> Option<BTreeSet<Node>> {
    let mut reached = BTreeSet::new();
    for hash_tag in 0..TAGS {
        for &product in products {
            let members = client.router.call(hash_tag, ("SMEMBERS", set(hash_tag, product))).ok()?;
            for key in members.value.items() {
                client.router.call(hash_tag, ("SREM", set(hash_tag, product), key.text())).ok()?;
                client.router.call(hash_tag, ("DEL", key.text())).ok()?;
            }
            reached.insert(members.node);
        }
    }
    Some(reached)
}
