//! The servers under measurement.

use std::env::consts::DLL_SUFFIX;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::case::Data;
use crate::job::{Driver, Step};
use crate::wire::Wire;

/// The slow log would copy the commands that a busy machine happened to interrupt.
const CONFIG: &str = "maxclients 60000\nslowlog-log-slower-than -1";

/// Each turn moves the growth of the table of keys, and of the table of expiries, a few steps on.
const CHURN: &str =
    "for _ = 1, ARGV[1] do redis.call('SET', KEYS[1], '', 'EX', '9') redis.call('DEL', KEYS[1]) end";

/// A server's binary.
#[derive(Clone)]
pub struct Product {
    /// Such as `Redis 8.8.0`.
    pub name: String,
    binary: PathBuf,
}

impl Product {
    /// Takes what `scripts/server.sh` takes, which installs a missing server.
    pub fn find(name: &str) -> Result<Self> {
        let binary =
            PathBuf::from(output(Command::new(rig::repo_root().join("scripts/server.sh")).arg(name))?);
        let banner = output(Command::new(&binary).arg("--version"))?;
        let version =
            banner.split(' ').find_map(|word| word.strip_prefix("v=")).context("no version was printed")?;
        let maker = if banner.starts_with("Valkey") { "Valkey" } else { "Redis" };
        Ok(Self { name: format!("{maker} {version}"), binary })
    }

    pub fn is_redis_8(&self) -> bool {
        self.name.starts_with("Redis 8")
    }

    /// Starts it with Cacheshield, the floor module and, if given, one more.
    pub fn start(&self, extra_module: Option<&PathBuf>) -> Result<Host> {
        let floor = std::env::current_exe()?.with_file_name(format!("libbench_floor{DLL_SUFFIX}"));
        ensure!(floor.exists(), "{} is missing: run `make bench`", floor.display());
        let builder = rig::Server::builder().binary(&self.binary).config(CONFIG).extra_module(floor);
        let builder = extra_module.into_iter().fold(builder, rig::Builder::extra_module);
        builder.try_start().map(Host).map_err(|log| anyhow!("{} did not start:\n{log}", self.name))
    }
}

/// A running server, which ends when this is dropped.
pub struct Host(rig::Server);

impl Host {
    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn connect(&self) -> rig::Conn {
        self.0.connect()
    }

    /// Starts a replica, and waits until it has caught up.
    pub fn replica(&self) -> Self {
        Self(self.0.replica())
    }

    /// Promotes this replica once it has all that `primary` wrote, and ends `primary`.
    pub fn replace(&self, primary: Self) {
        self.0.await_sync(&primary.0);
        drop(primary);
        self.connect().ok("REPLICAOF NO ONE");
    }

    pub fn wire(&self) -> Result<Wire> {
        Wire::connect(self.0.port())
    }

    /// Fills a database with `data`, by running the steps for each id. Two clients share the work, so the
    /// server is never idle. It returns once the database's hash tables have finished growing, since until
    /// then every command does some of that work.
    pub fn load(&self, db: u8, steps: &[Step], data: Data) -> Result<()> {
        let load = |ids| Driver::new(self.wire()?, data.size, 1).load(db, steps, ids, 1);
        std::thread::scope(|scope| {
            let other = scope.spawn(|| load(0..data.keys / 2));
            load(data.keys / 2..data.keys).and(other.join().expect("a loader doesn't panic"))
        })?;
        let mut wire = self.wire()?;
        wire.run(&format!("SELECT {db}"))?;
        let churn = format!("EVALSHA {} 1 scratch {}", wire.load_script(CHURN)?, data.keys / 50);
        while wire.call::<String>(&format!("DEBUG HTSTATS {db}"))?.contains("rehashing target") {
            (0..5).try_for_each(|_| wire.run(&churn))?;
        }
        Ok(())
    }

    pub fn wires(&self, count: usize) -> Result<Vec<Wire>> {
        (0..count).map(|_| self.wire()).collect()
    }
}

/// Runs a program that must succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("can't run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// A sentence on the machine and the servers.
pub fn describe(products: &[Product]) -> Result<String> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = std::fs::read_to_string(file)?;
        let line = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
        Ok(line.map_or("unknown", |(_, value)| value.trim()).into())
    };
    let kilobytes: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    let servers: Vec<&str> = products.iter().map(|product| product.name.as_str()).collect();
    Ok(format!(
        "{} cores ({}), {:.0} GB, {}. {}, {}.\n",
        std::thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name")?,
        kilobytes / f64::from(1 << 20),
        output(Command::new("uname").arg("-sm"))?,
        servers.join(", "),
        output(Command::new("memcached").arg("-V"))?,
    ))
}
