//! An inbox that a thread keeps reading, as in a process that uses one of the packages.

use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rig::{Conn, PATIENCE, Read, Reply, State, Value};

use crate::host::Host;

pub struct Inbox {
    pub id: String,
    /// Its connection's `CLIENT ID`.
    pub client: i64,
    /// The replies that have been taken, empty ones too. Each cost one command.
    pub replies: usize,
    mail: Receiver<(Instant, Value)>,
}

pub struct Delivery {
    pub ticket: usize,
    pub reply: Read,
    pub received: Instant,
}

pub fn new_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Inbox {
    pub fn open(host: &Host) -> Self {
        let (id, mut conn) = (new_id(), host.connect());
        let (client, command) = (conn.int("CLIENT ID"), format!("CACHE.INBOX {id}"));
        conn.call(&command);
        let (sender, mail) = channel();
        thread::spawn(move || {
            while let Ok(reply) = conn.try_call(&command) {
                if sender.send((Instant::now(), reply)).is_err() {
                    break;
                }
            }
        });
        Self { id, client, replies: 0, mail }
    }

    /// The deliveries of the next reply, or none if the time runs out.
    pub fn receive(&mut self, timeout: Duration) -> Result<Vec<Delivery>> {
        let (received, reply) = match self.mail.recv_timeout(timeout) {
            Ok(mail) => mail,
            Err(RecvTimeoutError::Timeout) => return Ok(Vec::new()),
            Err(RecvTimeoutError::Disconnected) => bail!("the inbox's connection closed"),
        };
        self.replies += 1;
        let mut deliveries = Vec::new();
        for (reply, tickets) in reply.deliveries() {
            let deliver = |ticket| Delivery { ticket: ticket as usize, reply: reply.read(), received };
            deliveries.extend(tickets.into_iter().map(deliver));
        }
        Ok(deliveries)
    }

    /// Waits for that many deliveries.
    pub fn collect(&mut self, count: usize) -> Result<Vec<Delivery>> {
        let (start, mut deliveries) = (Instant::now(), Vec::new());
        while deliveries.len() < count {
            ensure!(start.elapsed() < PATIENCE, "only {} of {count} deliveries came", deliveries.len());
            deliveries.extend(self.receive(PATIENCE)?);
        }
        Ok(deliveries)
    }
}

/// Reads `key:<n>` for each number in one batch, and checks that every answer has the state.
pub fn read_batch(conn: &mut Conn, numbers: Range<usize>, options: &str, state: State) -> Result<Vec<Read>> {
    let keys: Vec<_> = numbers.map(|number| format!("key:{number}")).collect();
    let reply =
        conn.call(("CACHE.MGETLOCK", keys.len(), keys, options.split_whitespace().collect::<Vec<_>>()));
    let reads: Vec<_> = reply.items().iter().map(Reply::read).collect();
    if let Some(read) = reads.iter().find(|read| read.state != state) {
        bail!("expected {state:?}, got {read:?}");
    }
    Ok(reads)
}
