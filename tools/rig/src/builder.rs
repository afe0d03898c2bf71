//! What a server is started with.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::paths::{absolute, module_path, server_binary};
use crate::server::Server;

/// Tests want no saves behind their backs, `DEBUG`, room for a herd to connect, and replicas at once.
/// With fewer samples, Redis 8 now and then finds no key to evict in a table that it is resizing, and refuses a write.
const DEFAULTS: &str = "save \"\"
enable-debug-command yes
tcp-backlog 4096
repl-diskless-sync-delay 0
maxmemory-samples 64
";

/// A recipe for servers. By default: the server under test, with the module, and no persistence.
#[derive(Clone, Debug)]
pub struct Builder {
    pub(crate) binary: PathBuf,
    pub(crate) files: Vec<(PathBuf, Vec<u8>)>,
    pub(crate) env: Vec<(String, OsString)>,
    pub(crate) sentinel: bool,
    module: Module,
    module_args: String,
    lines: Vec<String>,
}

#[derive(Clone, Debug)]
enum Module {
    UnderTest,
    At(PathBuf),
    Absent,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            binary: server_binary(),
            files: Vec::new(),
            env: Vec::new(),
            sentinel: false,
            module: Module::UnderTest,
            module_args: String::new(),
            lines: Vec::new(),
        }
    }
}

impl Builder {
    /// Adds lines to the configuration file, such as `"appendonly yes"`. Later lines win.
    #[must_use]
    pub fn config(mut self, lines: impl Into<String>) -> Self {
        self.lines.push(lines.into());
        self
    }

    /// Adds lines that those of [`Self::config`] override.
    pub(crate) fn default_config(mut self, lines: &str) -> Self {
        self.lines.insert(0, lines.to_owned());
        self
    }

    /// The module's load arguments, such as `"bf-aliases yes"`.
    #[must_use]
    pub fn module_args(mut self, args: impl Into<String>) -> Self {
        self.module_args = args.into();
        self
    }

    /// Loads this build of Cacheshield rather than the one under test.
    #[must_use]
    pub fn module(mut self, path: impl AsRef<Path>) -> Self {
        self.module = Module::At(absolute(path));
        self
    }

    /// Leaves Cacheshield out.
    #[must_use]
    pub fn no_module(mut self) -> Self {
        self.module = Module::Absent;
        self
    }

    /// Loads another module too, after Cacheshield.
    #[must_use]
    pub fn extra_module(self, path: impl AsRef<Path>) -> Self {
        self.config(format!("loadmodule {:?}", absolute(path)))
    }

    /// Runs this server rather than the one under test.
    #[must_use]
    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = path.into();
        self
    }

    /// Puts a file, such as `dump.rdb`, in the server's directory before its first start.
    #[must_use]
    pub fn file(mut self, name: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), contents.into()));
        self
    }

    /// Sets a variable in the server's environment.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Starts a server and waits until it has loaded its data.
    #[track_caller]
    pub fn start(&self) -> Server {
        match self.try_start() {
            Ok(server) => server,
            Err(log) => panic!("{} did not start:\n{log}", self.binary.display()),
        }
    }

    /// As [`Self::start`], but a server that refuses to start gives its log.
    pub fn try_start(&self) -> Result<Server, String> {
        Server::create(self.clone())
    }

    /// Starts a replica of `primary` and waits until it has caught up.
    #[track_caller]
    pub fn start_replica_of(&self, primary: &Server) -> Server {
        let replica = self.clone().config(format!("replicaof 127.0.0.1 {}", primary.port())).start();
        replica.await_sync(primary);
        replica
    }

    /// The configuration file. The address and directory come last, so that nothing overrides them.
    pub(crate) fn render(&self, port: u16, dir: &Path) -> String {
        let defaults = if self.sentinel { "" } else { DEFAULTS };
        let load = |path: &Path| format!("loadmodule {path:?} {}", self.module_args);
        let module = match &self.module {
            Module::UnderTest => load(module_path()),
            Module::At(path) => load(path),
            Module::Absent => String::new(),
        };
        format!("{defaults}{module}\n{}\nbind 127.0.0.1\nport {port}\ndir {dir:?}\n", self.lines.join("\n"))
    }
}
