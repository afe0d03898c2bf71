//! The five scenes. Each plays the same requests twice, and changes one thing between the two.

use std::thread;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rig::Conn;

use crate::crowd::{Outcome, Request, Stage};
use crate::listings::{self, Design, LISTINGS, SHOWN};
use crate::origin::{BEST_SELLER, CONNECTIONS, Origin, PRODUCTS};
use crate::readers::{FILTER, cache_aside, key, with_lease};

pub struct Scene {
    pub title: &'static str,
    pub sides: [(String, Outcome); 2],
}

pub const SCENES: [fn(&Stage) -> Scene; 5] =
    [stampede, expiring_together, flush, random_ids, product_changes];

fn nothing(_: &mut Conn) {}

/// Stores every product's report.
fn warm(cache: &mut Conn, origin: &Origin, store: impl Fn(&mut Conn, u64, &str)) {
    for id in 0..PRODUCTS {
        store(cache, id, &origin.truth(id).expect("a product"));
    }
}

fn setex(cache: &mut Conn, id: u64, report: &str) {
    cache.ok(("SETEX", key(id), 600, report));
}

/// Ten requests a second for random products, other than the best seller.
fn browse(rng: &mut StdRng, seconds: u64) -> Vec<Request> {
    let first = rng.random_range(0..100);
    (0..seconds * 10)
        .map(|n| (Duration::from_millis(first + n * 100), rng.random_range(1..PRODUCTS)))
        .collect()
}

fn stampede(stage: &Stage) -> Scene {
    let origin = &stage.origin;
    let plan = |_: &mut StdRng| vec![(Duration::ZERO, BEST_SELLER)];
    let plain = stage.run(plan, nothing, nothing, |cache, id| cache_aside(cache, origin, id, setex));
    let leased = stage.run(plan, nothing, nothing, |cache, id| {
        with_lease(cache, origin, id, &format!("CACHE.GETLOCK {} WAIT 5s", key(id)))
    });
    Scene {
        title: "Stampede: every caller wants the best seller, which is not cached",
        sides: [("GET, SETEX".into(), plain), ("GETLOCK WAIT".into(), leased)],
    }
}

fn expiring_together(stage: &Stage) -> Scene {
    let origin = &stage.origin;
    let play = |store: fn(&mut Conn, u64, &str)| {
        // Refills last, so that each side reloads every key once.
        let read = |cache: &mut Conn, id| cache_aside(cache, origin, id, setex);
        stage.run(|rng| browse(rng, 8), |cache| warm(cache, origin, store), nothing, read)
    };
    let fixed = play(|cache, id, report| cache.ok(("SETEX", key(id), 1, report)));
    let spread =
        play(|cache, id, report| _ = cache.int(("CACHE.SETJ", key(id), report, "1s", "JITTER", "6s")));
    Scene {
        title: "Avalanche: keys that were written together expire under load",
        sides: [("SETEX 1".into(), fixed), ("SETJ 1s JITTER 6s".into(), spread)],
    }
}

fn flush(stage: &Stage) -> Scene {
    let origin = &stage.origin;
    let flush_soon = |cache: &mut Conn| {
        thread::sleep(Duration::from_secs(1));
        cache.ok("FLUSHALL");
    };
    let play = |limit: &str| {
        stage.run(
            |rng| browse(rng, 4),
            |cache| warm(cache, origin, setex),
            flush_soon,
            |cache, id| with_lease(cache, origin, id, &format!("CACHE.GETLOCK {} WAIT 5s {limit}", key(id))),
        )
    };
    let limit = format!("LIMIT db {CONNECTIONS}");
    Scene {
        title: "Empty cache: FLUSHALL under load",
        sides: [("GETLOCK".into(), play("")), (format!("with {limit}"), play(&limit))],
    }
}

fn random_ids(stage: &Stage) -> Scene {
    let origin = &stage.origin;
    let plan = |rng: &mut StdRng| {
        let mut requests = browse(rng, 1);
        for (_, id) in requests.iter_mut().step_by(3) {
            *id = rng.random_range(PRODUCTS..1 << 40);
        }
        requests
    };
    let warm = |cache: &mut Conn| warm(cache, origin, setex);
    let warm_and_build_filter = |cache: &mut Conn| {
        warm(cache);
        let build = cache.text(("CACHE.BF.BEGIN", FILTER, 0.01, PRODUCTS));
        cache.call(("CACHE.BF.MADD", FILTER, Vec::from_iter(0..PRODUCTS)));
        assert_eq!(cache.int(("CACHE.BF.COMMIT", FILTER, build)), 1);
    };
    let negative = stage.run(plan, warm, nothing, |cache, id| {
        with_lease(cache, origin, id, &format!("CACHE.GETLOCK {} WAIT 5s", key(id)))
    });
    let guarded = stage.run(plan, warm_and_build_filter, nothing, |cache, id| {
        with_lease(cache, origin, id, &format!("CACHE.GETGUARD {} {FILTER} {id} WAIT 5s", key(id)))
    });
    Scene {
        title: "Penetration: 4 requests in 10 are for random ids that don't exist",
        sides: [("GETLOCK, SETNULL".into(), negative), ("GETGUARD".into(), guarded)],
    }
}

fn product_changes(stage: &Stage) -> Scene {
    let origin = &stage.origin;
    let plan = |rng: &mut StdRng| {
        browse(rng, 1).into_iter().map(|(due, id)| (due, 1 + id % LISTINGS)).collect::<Vec<_>>()
    };
    let play = |design: Design| {
        // The first product that as many listings show as any.
        let product = SHOWN;
        let warm_and_change = |cache: &mut Conn| {
            listings::warm(cache, origin, design);
            origin.sell(product);
            listings::invalidate(cache, design, product);
        };
        stage.run(plan, warm_and_change, nothing, |cache, id| listings::read(cache, origin, design, id))
    };
    Scene {
        title: "A product changes: 3 of 60 cached listings show it, and none may show the old figures",
        sides: [
            ("generation key".into(), play(Design::Generation)),
            ("INVALIDATETAGS".into(), play(Design::Tags)),
        ],
    }
}
