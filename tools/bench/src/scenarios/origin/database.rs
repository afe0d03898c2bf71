//! A disposable PostgreSQL, and the application's pool of connections to it.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use postgres::{Client, NoTls};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::traffic::{HOT, PRODUCTS};
use crate::host::output;

pub const POOL: usize = 16;
const NOBODY: u32 = 65534;

/// The sleep stands for the disk and the joins of a real query. Burning CPU instead would starve the
/// cache and the callers, which share this machine.
const QUERY: &str = "SELECT (SELECT body FROM product WHERE id = $1) FROM pg_sleep($2)";
const QUERY_SECONDS: f64 = 0.010;
pub const HOT_QUERY_SECONDS: f64 = 0.200;

pub struct Postgres {
    pub version: String,
    process: Child,
    password: String,
    port: rig::Port,
    _dir: TempDir,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let (bin, dir, port) = (bin_dir(), TempDir::with_prefix("cacheshield-pg-")?, rig::Port::reserve());
        // PostgreSQL refuses to run as root.
        let user = geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(&dir, user, user)?;
        let program = |name: &str| {
            let mut command = Command::new(bin.join(name));
            command.current_dir(&dir).args(["-D", "data"]);
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };
        // Other users of the machine can reach loopback, and a superuser can run programs.
        let password = format!("{:032x}", rand::random::<u128>());
        std::fs::write(dir.path().join("password"), &password)?;
        output(program("initdb").args([
            "--no-sync",
            "--auth=password",
            "--username=bench",
            "--pwfile=password",
        ]))?;
        let process = program("postgres")
            .args(["-h", "127.0.0.1", "-k", "", "-F", "-p", &port.number().to_string()])
            .stderr(Stdio::null())
            .spawn()?;
        let mut server = Self { version: String::new(), process, password, port, _dir: dir };

        let mut client = rig::eventually_some("PostgreSQL starts", || server.connect().ok());
        client.batch_execute(&format!(
            "CREATE TABLE product (id int PRIMARY KEY, body text NOT NULL);
             INSERT INTO product SELECT id, repeat(lpad(id::text, 10, '0'), 30) FROM generate_series(0, {PRODUCTS}) id;
             ANALYZE product"
        ))?;
        server.version = client.query_one("SELECT substring(version() FROM '^\\S+ \\S+')", &[])?.get(0);
        Ok(server)
    }

    fn connect(&self) -> Result<Client> {
        let (port, password) = (self.port.number(), &self.password);
        Ok(Client::connect(
            &format!("host=127.0.0.1 port={port} user=bench password={password} dbname=postgres"),
            NoTls,
        )?)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, this takes the server's own children with it.
        let _ = kill_process(Pid::from_child(&self.process), Signal::QUIT);
        let _ = self.process.wait();
    }
}

/// Debian keeps the server's programs off the `PATH`. Elsewhere this is empty, so the `PATH` is searched.
fn bin_dir() -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists())
        .max()
        .unwrap_or_default()
}

type Query = Box<dyn FnOnce(&mut Client) + Send>;

/// A first-come, first-served pool that logs what is asked of it.
pub struct Origin {
    queue: mpsc::Sender<Query>,
    outstanding: AtomicUsize,
    log: Mutex<Vec<(Instant, usize)>>,
}

impl Origin {
    pub fn new(postgres: &Postgres) -> Result<Self> {
        let (queue, queries) = mpsc::channel::<Query>();
        let queries = std::sync::Arc::new(Mutex::new(queries));
        for _ in 0..POOL {
            let (mut client, queries) = (postgres.connect()?, queries.clone());
            let next = move || queries.lock().ok()?.recv().ok();
            thread::spawn(move || std::iter::from_fn(next).for_each(|query| query(&mut client)));
        }
        Ok(Self { queue, outstanding: AtomicUsize::new(0), log: Mutex::default() })
    }

    pub fn product(&self, id: i32) -> Result<Option<String>> {
        let seconds = if id == HOT { HOT_QUERY_SECONDS } else { QUERY_SECONDS };
        self.ask(move |client| client.query_one(QUERY, &[&id, &seconds])?.try_get(0))
    }

    pub fn ids(&self) -> Result<Vec<i32>> {
        self.ask(|client| client.query_one("SELECT array_agg(id) FROM product", &[])?.try_get(0))
    }

    /// When each query was asked for, and how many were outstanding with it.
    pub fn into_log(self) -> Vec<(Instant, usize)> {
        self.log.into_inner().expect("no holder panics")
    }

    fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Client) -> Result<T, postgres::Error> + Send + 'static,
    ) -> Result<T> {
        let outstanding = self.outstanding.fetch_add(1, Relaxed) + 1;
        self.log.lock().expect("no holder panics").push((Instant::now(), outstanding));
        let (answer, answered) = mpsc::channel();
        self.queue
            .send(Box::new(move |client| drop(answer.send(query(client)))))
            .ok()
            .context("the pool is gone")?;
        let result = answered.recv();
        self.outstanding.fetch_sub(1, Relaxed);
        Ok(result??)
    }
}
