//! A client's inboxes: one id, and on each primary a connection that a thread keeps reading.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use rig::{Conn, Reply, Value};

use crate::history::{Broken, Node};
use crate::plan::LONGEST_WAIT;
use crate::router::Router;
use crate::world::World;

/// What an inbox may answer when its connection was killed a moment ago, or its node was demoted.
const CLOSINGS: [&str; 2] = ["ERR the inbox was closed", TAKEN];
const TAKEN: &str = "ERR this inbox is open on another connection";

/// One reply of `CACHE.INBOX`.
struct Mail {
    reply: Value,
    /// When the call before this one was sent. All that is in the reply happened later.
    after: Instant,
    received: Instant,
}

pub struct Delivery {
    pub ticket: u64,
    /// A read's reply, or an error.
    pub reply: Value,
    /// The server decided on it no sooner than this.
    pub after: Duration,
    pub received: Duration,
}

pub struct Closed;

struct Inbox {
    mail: Receiver<Mail>,
    /// The filters of `CLIENT KILL` that match its connection, and no other even after a restart.
    connection: String,
}

pub struct Inboxes<'a> {
    pub id: String,
    world: &'a World,
    /// For withdrawals and kills.
    router: Router<'a>,
    open: HashMap<Node, Inbox>,
    issued: u64,
}

impl<'a> Inboxes<'a> {
    pub fn new(world: &'a World, id: String) -> Self {
        Self { id, world, router: Router::new(world), open: HashMap::new(), issued: 0 }
    }

    /// Tickets that were never used.
    pub fn issue(&mut self, count: usize) -> Range<u64> {
        let first = self.issued;
        self.issued += count as u64;
        first..self.issued
    }

    /// Tries once. If it fails, the next read there answers `noinbox` again.
    pub fn open(&mut self, node: Node) {
        self.kill(node);
        let Ok(mut conn) = Conn::open(node) else { return };
        let Ok(info @ (Value::BulkString(_) | Value::VerbatimString { .. })) = conn.try_call("CLIENT INFO")
        else {
            return;
        };
        let info = info.text();
        let fields = info.split(' ').filter_map(|field| field.split_once('='));
        let filters = fields.filter(|(name, _)| ["id", "addr"].contains(name));
        let connection = filters.map(|(name, value)| format!("{name} {value} ")).collect();

        let (command, opened) = (format!("CACHE.INBOX {}", self.id), Instant::now());
        if conn.try_call(&command).is_ok_and(|reply| self.accepts(&reply)) {
            let (sender, mail) = channel();
            thread::spawn(move || keep_reading(conn, &command, opened, &sender));
            self.open.insert(node, Inbox { mail, connection });
            self.world.history().count("inboxes opened");
        }
    }

    /// The next reply's deliveries, or none if the time runs out.
    pub fn receive(&mut self, node: Node, timeout: Duration) -> Result<Vec<Delivery>, Closed> {
        let mail = match self.open.get(&node).ok_or(Closed)?.mail.recv_timeout(timeout) {
            Ok(mail) if self.accepts(&mail.reply) => mail,
            Err(RecvTimeoutError::Timeout) => return Ok(Vec::new()),
            Ok(_) | Err(RecvTimeoutError::Disconnected) => {
                self.open.remove(&node);
                return Err(Closed);
            }
        };
        let (after, received) = (self.world.time_of(mail.after), self.world.time_of(mail.received));
        let mut deliveries = Vec::new();
        for (reply, tickets) in mail.reply.deliveries() {
            for ticket in tickets.into_iter().map(|ticket| ticket as u64) {
                if ticket >= self.issued {
                    self.world.violate(Broken::InboxShared, format!("{} got ticket {ticket}", self.id));
                }
                deliveries.push(Delivery { ticket, reply: reply.clone(), after, received });
            }
        }
        Ok(deliveries)
    }

    /// Withdraws on every primary, since a read whose reply was lost may have reached any of them.
    pub fn withdraw(&mut self, tickets: &Range<u64>) {
        let command = format!("CACHE.WITHDRAW {} {} {}", self.id, tickets.start, tickets.end - tickets.start);
        for node in self.open.keys().copied().collect::<Vec<_>>() {
            if !self.router.exchange(node, &command).is_ok_and(|reply| self.accepts(&reply)) {
                self.kill(node);
            }
        }
    }

    /// Closes the inbox's connection, as the death of its process would.
    pub fn kill(&mut self, node: Node) {
        if let Some(inbox) = self.open.remove(&node) {
            // A fault may have cut the router's connection. An inbox that lived on would take the next call's
            // leases with it when its thread hangs up.
            let kill = format!("CLIENT KILL {}", inbox.connection);
            if self.router.exchange(node, &kill).is_err() && self.router.exchange(node, &kill).is_ok() {
                self.world.history().count("inboxes killed at the second try");
            }
        }
    }

    /// Asks for the inbox on a second connection, which may have it only if the first has lost it.
    pub fn read_from_elsewhere(&mut self, node: Node) {
        let Ok(mut other) = Conn::open(node) else { return };
        let Ok(reply) = other.try_call(("CACHE.INBOX", &self.id)) else { return };
        match reply.error() {
            Some(error) if error == TAKEN => {
                self.world.history().count("inboxes refused to another connection")
            }
            Some(error) => self.world.judge_error(&error, "CACHE.INBOX"),
            None if reply.items().is_empty() && self.closes(node) => {}
            None => self.world.violate(Broken::InboxShared, format!("{} answered {reply:?}", self.id)),
        }
        // If this opened the inbox, the server must have closed it again before the next read names it.
        if other.try_send("QUIT").is_ok() {
            while other.try_recv().is_ok() {}
        }
    }

    fn closes(&mut self, node: Node) -> bool {
        let start = Instant::now();
        while start.elapsed() < LONGEST_WAIT {
            if self.receive(node, LONGEST_WAIT).is_err() {
                return true;
            }
        }
        false
    }

    /// Whether the reply is no error. Reports an error that nothing explains.
    fn accepts(&self, reply: &Value) -> bool {
        let Some(error) = reply.error() else { return true };
        if !CLOSINGS.contains(&error.as_str()) {
            self.world.judge_error(&error, "a command of an inbox");
        }
        false
    }
}

/// Ends, and hangs up, at the first error or once nobody listens.
fn keep_reading(mut conn: Conn, command: &str, mut after: Instant, sender: &Sender<Mail>) {
    loop {
        let sent = Instant::now();
        let Ok(reply) = conn.try_call(command) else { return };
        let failed = reply.error().is_some();
        if sender.send(Mail { reply, after, received: Instant::now() }).is_err() || failed {
            return;
        }
        after = sent;
    }
}
