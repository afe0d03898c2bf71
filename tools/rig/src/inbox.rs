//! A process's inbox, on a connection of its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use redis::Value;

use crate::conn::Conn;
use crate::poll::eventually_some;
use crate::reply::Reply;
use crate::server::Server;

/// An open inbox. It is read only when a test asks, and dropping it closes it.
pub struct Inbox {
    pub id: String,
    pub conn: Conn,
    unclaimed: BTreeMap<i64, Value>,
}

impl Inbox {
    #[track_caller]
    pub fn open(server: &Server) -> Self {
        static OPENED: AtomicU32 = AtomicU32::new(0);
        let id = format!("inbox-{:016}", OPENED.fetch_add(1, Ordering::Relaxed));
        let mut inbox = Self { id, conn: server.connect(), unclaimed: BTreeMap::new() };
        assert_eq!(inbox.next_reply(), Value::Array(Vec::new()));
        inbox
    }

    /// The read, naming this inbox and that ticket.
    pub fn ask(&self, read: &str, ticket: i64) -> String {
        format!("{read} INBOX {} {ticket}", self.id)
    }

    /// One reply of `CACHE.INBOX`, which may be an error.
    #[track_caller]
    pub fn next_reply(&mut self) -> Value {
        self.conn.raw(("CACHE.INBOX", &self.id))
    }

    /// Reads until the ticket is answered, and keeps other tickets' answers for later.
    #[track_caller]
    pub fn answer(&mut self, ticket: i64) -> Value {
        if let Some(answer) = self.unclaimed.remove(&ticket) {
            return answer;
        }
        eventually_some(&format!("ticket {ticket} is answered"), || {
            for (reply, tickets) in self.next_reply().deliveries() {
                for each in tickets {
                    assert!(
                        self.unclaimed.insert(each, reply.clone()).is_none(),
                        "{each} was answered twice"
                    );
                }
            }
            self.unclaimed.remove(&ticket)
        })
    }
}
