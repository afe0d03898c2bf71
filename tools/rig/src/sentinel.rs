//! One Sentinel, with a quorum of one, watching a primary and its replicas.

use crate::builder::Builder;
use crate::poll::eventually;
use crate::reply::Reply;
use crate::server::Server;

#[derive(Debug)]
pub struct Sentinel {
    server: Server,
}

impl Sentinel {
    /// The name under which the primary is monitored.
    pub const SERVICE: &str = "cache";

    /// Starts watching `primary`, and waits until each replica that it has now could be promoted.
    /// The primary counts as down after two seconds of silence.
    pub fn watch(primary: &Server) -> Self {
        let service = Self::SERVICE;
        let mut recipe = Builder::default().no_module().config(format!(
            "sentinel monitor {service} 127.0.0.1 {} 1
             sentinel down-after-milliseconds {service} 2000
             sentinel failover-timeout {service} 5000",
            primary.port()
        ));
        recipe.sentinel = true;
        let replicas = primary.connect().info("replication").field("connected_slaves");
        let sentinel = Self { server: recipe.start() };
        sentinel.await_replicas(replicas);
        sentinel
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// The port of the server that Sentinel takes for the primary.
    pub fn primary_port(&self) -> u16 {
        self.server.connect().get::<(String, u16)>(("SENTINEL GET-MASTER-ADDR-BY-NAME", Self::SERVICE)).1
    }

    /// Waits until Sentinel knows at least `count` healthy replicas.
    pub fn await_replicas(&self, count: usize) {
        let mut conn = self.server.connect();
        eventually("Sentinel knows the replicas", || {
            let replicas = conn.call(("SENTINEL REPLICAS", Self::SERVICE));
            let healthy = replicas.items().iter().map(Reply::fields).filter(|replica| {
                replica["flags"].text() == "slave" && replica["master-link-status"].text() == "ok"
            });
            healthy.count() >= count
        });
    }

    /// Waits until the primary is no longer at `old_port`, and returns its new port.
    pub fn await_new_primary(&self, old_port: u16) -> u16 {
        eventually("Sentinel names a new primary", || self.primary_port() != old_port);
        self.primary_port()
    }

    /// Forces a failover, and returns the new primary's port.
    pub fn failover(&self) -> u16 {
        let old_port = self.primary_port();
        let mut conn = self.server.connect();
        // Sentinel gives one up if its news of the replica is too old. One reply must show that it has,
        // or a second failover could undo a first that has just ended.
        eventually("Sentinel fails over", || {
            let seen = conn.call(("SENTINEL MASTER", Self::SERVICE)).fields();
            if seen["port"].text() == old_port.to_string() && !seen["flags"].text().contains("failover") {
                conn.raw(("SENTINEL FAILOVER", Self::SERVICE));
            }
            self.primary_port() != old_port
        });
        self.primary_port()
    }
}
