//! Five bad days for a database, without and with Cacheshield, on a real server and a real origin.

mod crowd;
mod listings;
mod origin;
mod readers;
mod scenes;

use std::time::Instant;

use rig::Server;

use crate::crowd::{CALLERS, Outcome, Stage};
use crate::origin::{BEST_SELLER, CONNECTIONS, ORDERS, Origin, PRODUCTS};
use crate::scenes::{SCENES, Scene};

fn main() -> rusqlite::Result<()> {
    let stage = Stage { server: Server::start(), origin: Origin::create()? };
    let [usual, slowest] = [PRODUCTS - 1, BEST_SELLER].map(|id| {
        let asked = Instant::now();
        stage.origin.query(id);
        asked.elapsed()
    });
    stage.origin.take_load();

    let (flavor, (major, minor)) = (stage.server.flavor(), stage.server.version());
    println!("{CALLERS} callers read reports on {PRODUCTS} products through {flavor:?} {major}.{minor}.");
    println!("The origin is SQLite, on {CONNECTIONS} connections. A report scans {ORDERS} orders.");
    println!("That takes {usual:.1?}, or {slowest:.1?} for the best seller.");
    for play in SCENES {
        print(&play(&stage));
    }
    Ok(())
}

fn print(scene: &Scene) {
    let [(left_name, left), (right_name, right)] = &scene.sides;
    let row = |label: &str, figure: &dyn Fn(&Outcome) -> String| {
        println!("  {label:<28}{:>18}{:>20}", figure(left), figure(right));
    };
    println!("\n{}\n{left_name:>48}{right_name:>20}", scene.title);
    row("requests", &|side| side.latencies.len().to_string());
    row("origin queries", &|side| side.load.queries.to_string());
    row("most at the origin at once", &|side| side.load.peak.to_string());
    for (label, percentile) in
        [("latency, median", 50), ("latency, 99th percentile", 99), ("latency, worst", 100)]
    {
        row(label, &|side| {
            let latency = side.latencies[(side.latencies.len() - 1) * percentile / 100];
            format!("{:.1} ms", latency.as_secs_f64() * 1000.0)
        });
    }
    row("keys cached at the end", &|side| side.keys.to_string());
}
