//! The database behind the cache: SQLite, with a report that has to scan a whole table.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, RwLock, mpsc};

use rusqlite::{Connection, OptionalExtension};
use tempfile::NamedTempFile;

/// Products have the ids below this.
pub const PRODUCTS: u64 = 250;
/// It has half of all orders, so its report is the slowest.
pub const BEST_SELLER: u64 = 0;
pub const ORDERS: u64 = 120_000;
pub const CONNECTIONS: usize = 4;

const REPORT: &str =
    "SELECT product, count(DISTINCT buyer) || ' buyers, ' || sum(cents) || ' cents' FROM orders";

pub struct Origin {
    /// Callers queue for a connection, as they would in an application's pool.
    idle: Mutex<mpsc::Receiver<Connection>>,
    give_back: mpsc::Sender<Connection>,
    reports: RwLock<HashMap<u64, String>>,
    queries: AtomicUsize,
    in_flight: AtomicUsize,
    peak: AtomicUsize,
    _file: NamedTempFile,
}

/// What the origin was asked to do.
pub struct Load {
    pub queries: usize,
    /// The most queries that were running or queued at once.
    pub peak: usize,
}

impl Origin {
    pub fn create() -> rusqlite::Result<Self> {
        let file = NamedTempFile::new().expect("a temporary file");
        let db = Connection::open(file.path())?;
        db.execute_batch(&format!(
            "CREATE TABLE orders (product INTEGER, buyer INTEGER, cents INTEGER);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ORDERS})
             INSERT INTO orders
             SELECT iif(i % 2, {BEST_SELLER}, i / 2 % {PRODUCTS}), i * 7919 % 50021, i % 9973 FROM n;"
        ))?;
        let reports = db
            .prepare(&format!("{REPORT} GROUP BY product"))?
            .query_map([], |row| Ok((row.get::<_, i64>(0)? as u64, row.get(1)?)))?
            .collect::<rusqlite::Result<_>>()
            .map(RwLock::new)?;

        let (give_back, idle) = mpsc::channel();
        for _ in 0..CONNECTIONS {
            give_back.send(Connection::open(file.path())?).expect("the pool is open");
        }
        let [queries, in_flight, peak] = [0; 3].map(AtomicUsize::new);
        Ok(Self { idle: Mutex::new(idle), give_back, reports, queries, in_flight, peak, _file: file })
    }

    /// The slow query: a product's sales, or `None` if there is no such product.
    pub fn query(&self, id: u64) -> Option<String> {
        self.queries.fetch_add(1, Relaxed);
        self.peak.fetch_max(self.in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
        let db = self.connection();
        let report = report(&db, id);
        self.give_back.send(db).expect("the pool is open");
        self.in_flight.fetch_sub(1, Relaxed);
        report
    }

    /// What [`Self::query`] would answer, at no cost: for warming the cache and checking its answers.
    pub fn truth(&self, id: u64) -> Option<String> {
        self.reports.read().expect("no caller panics").get(&id).cloned()
    }

    /// Adds an order, which changes the product's report. It counts as no load.
    pub fn sell(&self, id: u64) {
        let db = self.connection();
        db.execute("INSERT INTO orders VALUES (?, 0, 999)", [id as i64]).expect("the order is stored");
        let report = report(&db, id).expect("a product with an order");
        self.reports.write().expect("no caller panics").insert(id, report);
        self.give_back.send(db).expect("the pool is open");
    }

    fn connection(&self) -> Connection {
        self.idle.lock().expect("no caller panics").recv().expect("the pool is open")
    }

    /// The load since the last call.
    pub fn take_load(&self) -> Load {
        Load { queries: self.queries.swap(0, Relaxed), peak: self.peak.swap(0, Relaxed) }
    }
}

fn report(db: &Connection, id: u64) -> Option<String> {
    let sql = format!("{REPORT} WHERE product = ? GROUP BY product");
    db.query_row(&sql, [id as i64], |row| row.get(1)).optional().expect("the query runs")
}
