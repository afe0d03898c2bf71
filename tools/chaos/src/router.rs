//! Finds a key's primary as a client library would, but says which node answered, and when.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::thread::sleep;
use std::time::Duration;

use rig::redis::{Cmd, RedisResult};
use rig::{Command, Conn, Reply, Sentinel, Value};

use crate::history::{Node, Span, TAGS};
use crate::world::{Directory, World};

const REDIRECTS: usize = 5;
const RETRY_DELAY: Duration = Duration::from_millis(40);

pub struct Answer {
    pub value: Value,
    pub node: Node,
    pub span: Span,
}

pub enum Failure {
    /// The command did not run.
    Refused,
    /// The connection broke, so it may have.
    Unknown,
}

pub struct Router<'a> {
    world: &'a World,
    conns: HashMap<Node, Conn>,
    homes: [Option<Node>; TAGS as usize],
    guesses: usize,
}

impl<'a> Router<'a> {
    pub fn new(world: &'a World) -> Self {
        Self { world, conns: HashMap::new(), homes: Default::default(), guesses: 0 }
    }

    pub fn disconnect(&mut self) {
        self.conns.clear();
    }

    /// Runs a command at most once, on the primary of the hash tag.
    pub fn call(&mut self, tag: u32, command: impl Command) -> Result<Answer, Failure> {
        let result = self.follow_redirects(tag as usize, &command.into_cmd());
        if result.is_err() {
            self.homes[tag as usize] = None;
            sleep(RETRY_DELAY);
        }
        result
    }

    /// Repeats a command until it is acknowledged, or the run ends.
    pub fn insist(&mut self, tag: u32, command: &str) -> Option<Answer> {
        while self.world.is_running() {
            if let Ok(answer) = self.call(tag, command) {
                return Some(answer);
            }
        }
        None
    }

    /// Sends a tag invalidation once to each owner of a slot, and to every primary that any reply lists.
    /// Returns them all, unless one was missed.
    pub fn broadcast(&mut self, command: &str) -> Option<BTreeSet<Node>> {
        let reached = self.visit_primaries(command);
        if reached.is_none() {
            sleep(RETRY_DELAY);
        }
        reached
    }

    fn visit_primaries(&mut self, command: &str) -> Option<BTreeSet<Node>> {
        let (mut due, mut reached) = (self.slot_owners()?, BTreeSet::new());
        while let Some(node) = due.pop() {
            if reached.insert(node) {
                let reply = self.ask(node, command)?;
                due.extend(reply.items()[1].items().iter().map(|primary| primary.items()[2].int() as Node));
            }
        }
        Some(reached)
    }

    fn slot_owners(&mut self) -> Option<Vec<Node>> {
        let node = self.discover()?;
        if matches!(self.world.directory, Directory::Sentinel(_)) {
            return Some(vec![node]);
        }
        let map = self.ask(node, "CLUSTER SLOTS")?;
        Some(map.items().iter().map(|range| range.items()[2].items()[1].int() as Node).collect())
    }

    /// This node's reply, unless it is an error.
    fn ask(&mut self, node: Node, command: &str) -> Option<Value> {
        let reply = self.exchange(node, command).ok()?;
        let Some(error) = reply.error() else { return Some(reply) };
        self.world.judge_error(&error, command);
        None
    }

    fn follow_redirects(&mut self, tag: usize, cmd: &Cmd) -> Result<Answer, Failure> {
        let mut node = self.homes[tag].or_else(|| self.discover()).ok_or(Failure::Refused)?;
        self.homes[tag] = Some(node);
        let mut asking = false;
        for _ in 0..REDIRECTS {
            if asking {
                self.exchange(node, "ASKING").map_err(|_| Failure::Refused)?;
            }
            let start = self.world.now();
            let value = self.exchange(node, cmd).map_err(|_| Failure::Unknown)?;
            let Some(error) = value.error() else {
                return Ok(Answer { value, node, span: self.world.since(start) });
            };
            let code = error.split(' ').next().unwrap_or_default();
            if !["MOVED", "ASK"].contains(&code) {
                self.world.judge_error(&error, cmd);
                break;
            }
            node =
                error.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a redirect has a port");
            asking = code == "ASK";
            if !asking {
                self.homes[tag] = Some(node);
            }
        }
        Err(Failure::Refused)
    }

    fn discover(&mut self) -> Option<Node> {
        match &self.world.directory {
            Directory::Sentinel(sentinel) => {
                let reply = self.exchange(*sentinel, ("SENTINEL GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE));
                reply.ok()?.as_sequence()?.get(1)?.text().parse().ok()
            }
            Directory::Cluster(nodes) => {
                self.guesses += 1;
                Some(nodes[self.guesses % nodes.len()])
            }
        }
    }

    /// Runs a command on this node, and follows no redirect.
    pub fn exchange(&mut self, node: Node, command: impl Command) -> RedisResult<Value> {
        let conn = match self.conns.entry(node) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(closed) => closed.insert(Conn::open(node)?),
        };
        conn.try_call(command).inspect_err(|_| drop(self.conns.remove(&node)))
    }
}
