//! One server process in a temporary directory.
//!
//! Dropping a [`Server`] ends its process, and fails the test if it crashed, hung or caught a panic.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::builder::Builder;
use crate::conn::{Conn, raise_fd_limit};
use crate::paths::absolute;
use crate::poll::{eventually, eventually_some};
use crate::port::Port;
use crate::reply::{Info, Reply};

const CONFIG: &str = "server.conf";
const LOG: &str = "server.log";

/// What a crash of the server or of one of its forks, a Rust panic or `make memcheck` leaves in the log.
const CRASH_MARKS: [&str; 3] = ["BUG REPORT START", "panicked at", "MEMORY-ERROR"];
/// Only for the report of a test that has failed already.
const STUCK_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Redis,
    Valkey,
}

#[derive(Debug)]
pub struct Server {
    recipe: Builder,
    process: Option<Child>,
    port: Port,
    dir: TempDir,
}

impl Server {
    /// The server under test, with the module and default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn create(recipe: Builder) -> Result<Self, String> {
        raise_fd_limit();
        let dir = TempDir::with_prefix("cacheshield-").expect("a temporary directory");
        for (name, contents) in &recipe.files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().expect("a file has a parent")).expect("a directory for a file");
            fs::write(path, contents).expect("a file in the server's directory");
        }
        let mut server = Self { recipe: recipe.clone(), process: None, port: Port::reserve(), dir };
        server.reconfigure(recipe);
        server.try_restart()?;
        Ok(server)
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The working directory, which holds the RDB and AOF files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is running").id()
    }

    /// False after [`Self::kill`] or [`Self::shutdown`], until the next restart.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Everything that the server has logged or printed, over all its restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into_owned()
    }

    /// A new RESP2 connection.
    #[track_caller]
    pub fn connect(&self) -> Conn {
        Conn::open(self.port()).expect("the server accepts a connection")
    }

    /// A new RESP3 connection.
    #[track_caller]
    pub fn connect3(&self) -> Conn {
        self.connect().resp3()
    }

    pub fn flavor(&self) -> Flavor {
        if self.connect().info("server").contains_key("valkey_version") {
            Flavor::Valkey
        } else {
            Flavor::Redis
        }
    }

    /// The major and minor version, in the flavor's own numbering.
    pub fn version(&self) -> (u32, u32) {
        let info = self.connect().info("server");
        let version = info.get("valkey_version").unwrap_or(&info["redis_version"]);
        let mut numbers = version.split('.').map(|number| number.parse().expect("a numeric version"));
        (numbers.next().expect("a major version"), numbers.next().expect("a minor version"))
    }

    /// See [`Conn::cpu_time`].
    pub fn cpu_time(&self) -> Duration {
        self.connect().cpu_time()
    }

    pub fn is_primary(&self) -> bool {
        self.connect().info("replication").has("role", "master")
    }

    /// Starts a replica from this server's recipe, and waits until it has caught up.
    #[track_caller]
    pub fn replica(&self) -> Server {
        self.recipe.start_replica_of(self)
    }

    /// Waits until this replica has applied all that `primary` had written when this was called.
    #[track_caller]
    pub fn await_sync(&self, primary: &Server) {
        let (mut here, mut there) = (self.connect(), primary.connect());
        eventually("the replica is linked to its primary", || {
            let info = here.info("replication");
            info.has("master_link_status", "up") && info.has("master_port", &primary.port().to_string())
        });
        let written: u64 = there.info("replication").field("master_repl_offset");
        eventually("the replica has caught up", || {
            let info = here.info("replication");
            info.has("master_link_status", "up") && info.field::<u64>("slave_repl_offset") >= written
        });
    }

    /// Stops the process in its tracks, as a stalled machine would, until [`Self::thaw`].
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// `kill -9`. Does nothing to a server that is down. Panics if it had already died by itself.
    #[track_caller]
    pub fn kill(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        if let Ok(Some(status)) = process.try_wait() {
            assert!(status.success(), "the server had died ({status}):\n{}", self.log());
        }
        end(process);
    }

    /// Sends `SHUTDOWN` with these arguments, such as `"SAVE"`, and waits for a clean exit.
    #[track_caller]
    pub fn shutdown(&mut self, args: &str) {
        self.connect().send(format!("SHUTDOWN {args}"));
        let process = self.process.as_mut().expect("the server is running");
        let status = eventually_some("the server exits", || process.try_wait().expect("our own child"));
        self.process = None;
        assert!(status.success(), "the server ended with {status}:\n{}", self.log());
    }

    /// Replaces the configuration file, for the next restart.
    pub fn reconfigure(&mut self, recipe: Builder) {
        fs::write(self.dir().join(CONFIG), recipe.render(self.port(), self.dir())).expect("a config file");
        self.recipe = recipe;
    }

    /// Kills the server if it is running, then starts it on the same port with the same files.
    #[track_caller]
    pub fn restart(&mut self) {
        if let Err(log) = self.try_restart() {
            panic!("the server did not restart:\n{log}");
        }
    }

    /// As [`Self::restart`], but a server that refuses to start gives its log.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.kill();
        let port = self.port();
        let process = self.process.insert(self.spawn());
        let started = eventually_some("the server starts", || {
            if process.try_wait().expect("our own child").is_some() {
                return Some(false);
            }
            let reply = Conn::open(port).and_then(|mut conn| conn.try_call("PING")).ok()?;
            reply.error().is_none_or(|error| !error.starts_with("LOADING")).then_some(true)
        });
        if !started {
            self.process = None;
            return Err(self.log());
        }
        Ok(())
    }

    fn spawn(&self) -> Child {
        let binary = &self.recipe.binary;
        let binary = if binary.components().count() > 1 { absolute(binary) } else { binary.clone() };
        let wrapper = wrapper();
        let mut words = wrapper.iter().map(Path::new).chain([binary.as_path()]);
        let log = File::options().create(true).append(true).open(self.dir().join(LOG)).expect("a log file");
        Command::new(words.next().expect("the binary at least"))
            .args(words)
            .arg(self.dir().join(CONFIG))
            .args(self.recipe.sentinel.then_some("--sentinel"))
            .envs(self.recipe.env.iter().cloned())
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("a second handle on the log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| {
                let binary = binary.display();
                panic!("cannot run {binary}: {error}. Run `make servers`, or set CACHESHIELD_SERVER.")
            })
    }

    fn signal(&self, signal: Signal) {
        let process = self.process.as_ref().expect("the server is running");
        kill_process(Pid::from_child(process), signal).expect("our own child takes a signal");
    }

    /// What is wrong with this server, if anything.
    fn check_health(&mut self) -> Result<(), String> {
        if let Some(process) = &mut self.process {
            match process.try_wait().expect("our own child") {
                Some(status) if status.success() => {}
                Some(status) => return Err(format!("died ({status})")),
                None => self.check_running()?,
            }
        }
        let log = self.log();
        match CRASH_MARKS.iter().find(|mark| log.contains(**mark)) {
            Some(mark) => Err(format!("logged {mark:?}")),
            None => Ok(()),
        }
    }

    fn check_running(&mut self) -> Result<(), String> {
        self.thaw();
        let reply = Conn::open(self.port())
            .and_then(|mut conn| conn.try_call("INFO cacheshield"))
            .map_err(|error| format!("does not answer ({error})"))?;
        // A server that wants a password answers an error, and is judged by its log alone.
        if reply.error().is_some() {
            return Ok(());
        }
        if let Some(count) = Info::parse(&reply.text()).get("cacheshield_panics").filter(|n| *n != "0") {
            return Err(format!("caught {count} panics"));
        }
        // A memory checker gives its verdict in the status of an orderly exit.
        if !wrapper().is_empty() {
            self.shutdown("NOSAVE NOW FORCE");
        }
        Ok(())
    }

    /// Has a server that doesn't answer log where it is, by way of its crash report.
    fn trace_if_stuck(&mut self) {
        let port = self.port();
        let Some(process) = &mut self.process else { return };
        let stuck = Conn::open(port).is_ok_and(|mut conn| {
            conn.set_timeout(STUCK_AFTER);
            conn.try_call("PING").is_err_and(|error| error.is_timeout())
        });
        if stuck && kill_process(Pid::from_child(process), Signal::SEGV).is_ok() {
            let start = Instant::now();
            while start.elapsed() < STUCK_AFTER && matches!(process.try_wait(), Ok(None)) {
                thread::sleep(STUCK_AFTER / 100);
            }
            eprintln!("the server on port {port} was stuck, so the rig crashed it for its stack trace");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let failing = thread::panicking();
        let health = if failing { Ok(()) } else { self.check_health() };
        if failing || health.is_err() {
            self.trace_if_stuck();
        }
        if let Some(process) = self.process.take() {
            end(process);
        }
        if let Err(fault) = health {
            panic!("the server on port {} {fault}:\n{}", self.port(), self.log());
        }
        if failing {
            let log = self.log();
            let crash = CRASH_MARKS.iter().filter_map(|mark| log.find(mark)).min();
            let lines: Vec<_> = match crash {
                Some(start) => log[start..].lines().take(60).collect(),
                None => log.lines().skip(log.lines().count().saturating_sub(5)).collect(),
            };
            eprintln!("--- from the log of the server on port {} ---\n{}", self.port(), lines.join("\n"));
        }
    }
}

fn wrapper() -> Vec<String> {
    env::var("CACHESHIELD_WRAPPER").unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

fn end(mut process: Child) {
    // Either call fails only for a process that has already gone.
    let _ = process.kill();
    let _ = process.wait();
}
