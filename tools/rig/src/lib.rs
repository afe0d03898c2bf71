//! Disposable Redis and Valkey servers on loopback, and a client made for tests.
//!
//! ```no_run
//! use rig::{Server, State};
//!
//! let server = Server::start();
//! let (mut loader, mut waiter) = (server.connect(), server.connect());
//! let token = loader.read("CACHE.GETLOCK k").token();
//! waiter.send("CACHE.GETLOCK k WAIT 10s");
//! loader.await_blocked(1);
//! loader.int(("CACHE.SETJ k", "any bytes", 60, "TOKEN", &token));
//! assert_eq!(waiter.recv_read().state, State::Hit);
//! ```
//!
//! Helpers panic with the command and its reply when something goes wrong; those named `try_*` don't.
//!
//! | variable | meaning | default |
//! | --- | --- | --- |
//! | `CACHESHIELD_SERVER` | the server binary | the Redis 8 that `make servers` installs |
//! | `CACHESHIELD_MODULE` | the module | the release build, brought up to date first |
//! | `CACHESHIELD_WRAPPER` | words put before the server's command, such as `valgrind --error-exitcode=9` | none |

mod builder;
mod cluster;
mod command;
mod conn;
mod inbox;
mod paths;
mod poll;
mod port;
mod reply;
mod sentinel;
mod server;

pub use builder::Builder;
pub use cluster::Cluster;
pub use command::Command;
pub use conn::{Conn, raise_fd_limit};
pub use inbox::Inbox;
pub use paths::{module_path, repo_root, server_binary};
pub use poll::{PATIENCE, eventually, eventually_some};
pub use port::Port;
pub use redis::{self, Value};
pub use reply::{Info, Read, Reply, State};
pub use sentinel::Sentinel;
pub use server::{Flavor, Server};

/// Every `maxmemory-policy`. All but the first evict.
pub const POLICIES: [&str; 8] = [
    "noeviction",
    "allkeys-lru",
    "allkeys-lfu",
    "allkeys-random",
    "volatile-lru",
    "volatile-lfu",
    "volatile-random",
    "volatile-ttl",
];
