//! Cached pages that each show several products, and two ways to end them when a product changes.

use std::ops::Range;

use rig::Conn;

use crate::origin::Origin;

/// Listings have the ids from 1 to this.
pub const LISTINGS: u64 = 60;
/// Products on a listing.
pub const SHOWN: u64 = 3;

#[derive(Clone, Copy)]
pub enum Design {
    /// Every listing's key holds one counter, so any change ends them all.
    Generation,
    /// A listing's products are its tags.
    Tags,
}

fn products(listing: u64) -> Range<u64> {
    listing..listing + SHOWN
}

fn tag(product: u64) -> String {
    format!("product:{product}")
}

fn key(cache: &mut Conn, design: Design, listing: u64) -> String {
    match design {
        Design::Generation => format!("listing:{listing}:{}", cache.text("GET generation")),
        Design::Tags => format!("listing:{listing}"),
    }
}

fn render(listing: u64, report: impl Fn(u64) -> Option<String>) -> String {
    products(listing).map(|id| report(id).expect("a product") + "\n").collect()
}

/// The options of a listing's fill that its design needs.
fn options(design: Design, listing: u64) -> Vec<String> {
    match design {
        Design::Generation => Vec::new(),
        Design::Tags => {
            ["TAGS".into(), SHOWN.to_string()].into_iter().chain(products(listing).map(tag)).collect()
        }
    }
}

pub fn warm(cache: &mut Conn, origin: &Origin, design: Design) {
    if matches!(design, Design::Generation) {
        cache.ok("SET generation 0");
    }
    for listing in 1..=LISTINGS {
        let (key, page) = (key(cache, design, listing), render(listing, |id| origin.truth(id)));
        cache.int(("CACHE.SETJ", key, page, "10m", options(design, listing)));
    }
}

pub fn invalidate(cache: &mut Conn, design: Design, product: u64) {
    match design {
        Design::Generation => cache.call("INCR generation"),
        Design::Tags => cache.call(("CACHE.INVALIDATETAGS", 1, tag(product))),
    };
}

/// Returns the report at the top of the listing. Panics if any of its reports is out of date.
pub fn read(cache: &mut Conn, origin: &Origin, design: Design, listing: u64) -> Option<String> {
    let key = key(cache, design, listing);
    let reply = cache.read(("CACHE.GETLOCK", &key, "LEASE", "20s", "WAIT", "20s"));
    let page = match &reply.token {
        Some(token) => {
            let page = render(listing, |id| origin.query(id));
            cache.int(("CACHE.SETJ", &key, &page, "10m", "TOKEN", token, options(design, listing)));
            page
        }
        None => reply.text(),
    };
    assert_eq!(page, render(listing, |id| origin.truth(id)), "listing {listing}");
    page.lines().next().map(str::to_owned)
}
