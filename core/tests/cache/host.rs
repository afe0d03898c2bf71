//! A model server: a keyspace with expiry, a timer and a virtual clock, around the real core.
//! Commands are written as text and go through the real parser; entries go through the real codec.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cacheshield_core::cache::{Cache, Caller, Decision, Outcome, Refusal, Visit};
use cacheshield_core::change::{Source, Write};
use cacheshield_core::codec;
use cacheshield_core::entry::{Content, Stored};
use cacheshield_core::error::{Error, Result};
use cacheshield_core::look::{Look, serve};
use cacheshield_core::protocol::args::Args;
use cacheshield_core::protocol::cache as parse;
use cacheshield_core::reply::{Delivery, Keep, Mail, Notices, Reply, State};
use cacheshield_core::request::{ClientId, Fill, KeyRef, Listen};
use cacheshield_core::tags::{Print, Tags};
use cacheshield_core::time::{Instant, Span};
use rand::SeedableRng;
use rand::rngs::StdRng;

const START: Instant = Instant::from_millis(1_800_000_000_000);

/// A read's reply as a client sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub state: State,
    pub value: Option<String>,
    pub token: Option<String>,
    pub ms: i64,
}

struct Slot {
    is_entry: bool,
    bytes: Vec<u8>,
    expires: Instant,
}

pub struct Host {
    pub cache: Cache,
    pub now: Instant,
    pub refusal: Option<Refusal>,
    pub negative_entries: u64,
    /// How many changes have been made to keys.
    pub writes: u64,
    /// The readers of inboxes that don't ask again when they are answered.
    pub frozen: BTreeSet<ClientId>,
    /// How many times inboxes have been answered.
    pub inbox_reads: u64,
    /// What blocked clients and tickets have been sent, by the client's id or the ticket's number.
    pub answers: Vec<(ClientId, Result<Seen>)>,
    /// The `COPIES` of every read of an inbox.
    pub copies: Option<Span>,
    pub notices: Vec<(ClientId, Notices)>,
    keys: BTreeMap<String, Slot>,
}

pub fn key_ref(key: &str) -> KeyRef<'_> {
    KeyRef { db: 0, name: key.as_bytes() }
}

pub fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

impl Host {
    pub fn new(seed: u64) -> Self {
        let cache = Cache::new(&mut StdRng::seed_from_u64(seed));
        Self {
            cache,
            now: START,
            refusal: None,
            negative_entries: 0,
            writes: 0,
            frozen: BTreeSet::new(),
            inbox_reads: 0,
            answers: Vec::new(),
            copies: None,
            notices: Vec::new(),
            keys: BTreeMap::new(),
        }
    }

    /// `None` if the client is blocked, or its ticket is pending.
    pub fn try_read(&mut self, client: ClientId, key: &str, options: &str) -> Option<Result<Seen>> {
        let words = words(options);
        let read = &parse::read(Args::new(&words), 0.0).unwrap();
        let (stored, value) = self.open(key);
        let outcome = match self.cache.look(&stored, read, self.now) {
            Look::Served(reply) => Ok(Outcome::Reply(reply)),
            look => self.turn(key, None, |cache, visit| {
                cache.read(visit, look, read, Caller { client, can_block: true })
            }),
        };
        match outcome {
            Ok(Outcome::Block | Outcome::Reply(Reply { state: State::Pending, .. })) => None,
            Ok(Outcome::Reply(reply)) => Some(Ok(seen(&reply, value.as_deref()))),
            Err(error) => Some(Err(error)),
        }
    }

    /// A read with `KEEP` that takes no lease. It gives the value if that may be kept.
    pub fn keep(&mut self, reader: ClientId, key: &str, options: &str) -> Option<(String, Keep)> {
        let text = format!("INBOX {} 0 KEEP {options}", inbox(reader));
        let words = words(&text);
        let (read, (stored, value)) = (&parse::read(Args::new(&words), 0.0).unwrap(), self.open(key));
        let Look::Served(served) = self.cache.look(&stored, read, self.now) else { return None };
        let entry = codec::decode_entry(&self.keys.get(key).filter(|slot| slot.is_entry)?.bytes)?;
        value.zip(self.cache.keep(key_ref(key), &entry, read, &served, self.now))
    }

    /// Opens `reader`'s inbox, and keeps reading it.
    pub fn listen(&mut self, reader: ClientId) -> Result<()> {
        let caller = Caller { client: reader, can_block: true };
        self.cache.listen(
            Listen { inbox: inbox(reader).as_bytes(), copies: self.copies },
            caller,
            self.now,
        )?;
        self.deliver(None, None);
        Ok(())
    }

    pub fn withdraw(&mut self, reader: ClientId, ticket: u64) -> usize {
        self.cache.withdraw(inbox(reader).as_bytes(), ticket..=ticket, self.now)
    }

    pub fn read(&mut self, client: ClientId, key: &str, options: &str) -> Seen {
        self.try_read(client, key, options).expect("the read is not blocked").unwrap()
    }

    pub fn setj(&mut self, key: &str, value: &str, options: &str) -> i64 {
        self.fill(key, Some(value), &parse::set_value(Args::new(&words(options))).unwrap())
    }

    pub fn setnull(&mut self, key: &str, options: &str) -> i64 {
        self.fill(key, None, &parse::set_null(Args::new(&words(options))).unwrap())
    }

    pub fn release(&mut self, key: &str, token: &str, options: &str) -> bool {
        let text = format!("{token} {options}");
        let words = words(&text);
        let (token, why) = parse::release(Args::new(&words)).unwrap();
        self.turn(key, None, |cache, visit| cache.release(visit, token, why))
    }

    pub fn extend(&mut self, key: &str, token: &str, ms: u64) -> bool {
        self.turn(key, None, |cache, visit| cache.extend(visit, token.as_bytes(), Span::from_millis(ms)))
    }

    pub fn invalidate(&mut self, key: &str, options: &str) -> bool {
        let (request, _) = parse::invalidate(Args::new(&words(options))).unwrap();
        self.turn(key, None, |cache, visit| cache.invalidate(visit, &request))
    }

    pub fn invalidate_tags(&mut self, arguments: &str) {
        let words = words(arguments);
        let (tags, request, _) = parse::invalidate_tags(Args::new(&words)).unwrap();
        let record = codec::encode_invalidation(&request.at(tags.prints, self.now));
        self.cache.invalidate_tags(&codec::decode_invalidation(&record).unwrap(), self.now);
    }

    /// Writes every entry out and reads it back, as a snapshot does.
    pub fn reload(&mut self) {
        for slot in self.keys.values_mut().filter(|slot| slot.is_entry) {
            let saved = self.cache.resolve(codec::decode_entry(&slot.bytes).unwrap());
            slot.bytes = saved.stamped(self.cache.stamp()).to_bytes();
        }
    }

    pub fn del(&mut self, key: &str) {
        if self.keys.remove(key).is_some_and(|slot| slot.is_entry) {
            self.cache.key_changed(key_ref(key), self.now);
        }
    }

    pub fn set(&mut self, key: &str, value: &str, expires: Instant) {
        self.del(key);
        self.keys.insert(key.to_owned(), Slot { is_entry: false, bytes: value.into(), expires });
    }

    pub fn expire(&mut self, key: &str, at: Instant) {
        if let Some(slot) = self.keys.get_mut(key) {
            slot.expires = at;
        }
    }

    pub fn flush(&mut self) {
        self.cache.flushed(None, self.now);
        self.keys.clear();
    }

    /// The fresh value that the key has. That of a negative entry is empty.
    pub fn fresh(&mut self, key: &str) -> Option<String> {
        let (stored, value) = self.open(key);
        serve(&stored.at(self.now).content, true, self.now).and(value)
    }

    pub fn stored(&mut self, key: &str) -> Stored {
        self.open(key).0
    }

    /// Runs the timer if it is due.
    pub fn tick(&mut self) {
        while self.cache.is_behind(self.now) {
            self.step();
        }
        self.deliver(None, None);
    }

    /// The least that a run of the timer does.
    pub fn step(&mut self) {
        if let Some(key) = self.cache.next_unsettled(self.now) {
            let key = String::from_utf8(key.name.to_vec()).unwrap();
            self.turn(&key, None, Cache::settle);
        }
    }

    /// Moves the clock to the timer's next run, or to `limit` if that is sooner, and runs the timer.
    pub fn step_towards(&mut self, limit: Instant) {
        self.now = self.cache.next_due().map_or(limit, |due| due.clamp(self.now, limit));
        self.tick();
    }

    pub fn pass(&mut self, ms: u64) {
        let end = self.now + Span::from_millis(ms);
        self.tick();
        while self.now < end {
            self.step_towards(end);
        }
    }

    fn fill(&mut self, key: &str, value: Option<&str>, fill: &Fill) -> i64 {
        let negative_entries = self.negative_entries;
        let decide = |cache: &mut Cache, visit: &Visit| cache.fill(visit, fill, negative_entries);
        self.turn(key, Some((value.unwrap_or_default(), &fill.tags.prints)), decide).to_reply()
    }

    fn open(&mut self, key: &str) -> (Stored, Option<String>) {
        if self.keys.get(key).is_some_and(|slot| self.now > slot.expires) {
            self.del(key);
        }
        let text = |bytes: &[u8]| Some(String::from_utf8(bytes.to_vec()).unwrap());
        match self.keys.get_mut(key) {
            None => (Stored::Nothing, None),
            Some(&mut Slot { is_entry: false, ref bytes, expires }) => {
                (Stored::Plain { expires }, text(bytes))
            }
            Some(&mut Slot { ref mut bytes, expires, .. }) => {
                let cut = self.cache.review(bytes).cut();
                let codec::Entry { header, value, .. } = codec::decode_entry(bytes).unwrap();
                (Stored::Entry { header, expires, cut }, text(value))
            }
        }
    }

    fn turn<T>(
        &mut self,
        key: &str,
        offered: Option<(&str, &[Print])>,
        decide: impl FnOnce(&mut Cache, &Visit) -> Decision<T>,
    ) -> T {
        let (stored, kept) = self.open(key);
        let decision = decide(
            &mut self.cache,
            &Visit { key: key_ref(key), stored, now: self.now, refusal: self.refusal },
        );
        self.deliver(kept.as_deref(), offered.map(|(value, _)| value));
        let Some(change) = decision.change else { return decision.reply };
        self.writes += 1;
        match change.write {
            Write::Delete => self.del(key),
            Write::Expire(at) => self.expire(key, at),
            Write::Plain { expires } => self.set(key, offered.unwrap().0, expires),
            Write::Entry { header, expires, value } => {
                let old = self.keys.get(key).filter(|slot| slot.is_entry);
                let old_tags = old.and_then(|slot| codec::decode_entry(&slot.bytes).unwrap().tags);
                let (value, prints) = match value {
                    Source::Offered => offered.unwrap(),
                    Source::Stored => {
                        (kept.as_deref().unwrap_or_default(), old_tags.map_or(&[][..], |tags| tags.prints))
                    }
                };
                let tags = (!prints.is_empty()).then_some(Tags { stamp: self.cache.stamp(), prints });
                let entry = codec::Entry { header, tags, value: value.as_bytes() };
                let bytes =
                    if header.content == Content::Marker { entry.emptied() } else { entry }.to_bytes();
                self.keys.insert(key.to_owned(), Slot { is_entry: true, bytes, expires });
            }
        }
        decision.reply
    }

    fn deliver(&mut self, kept: Option<&str>, offered: Option<&str>) {
        let copy = |source, text: Option<&str>| {
            text.filter(|_| self.cache.owes(source)).map(|text| Arc::from(text.as_bytes()))
        };
        let (kept, offered) = (copy(Source::Stored, kept), copy(Source::Offered, offered));
        self.cache.post(|source| if source == Source::Stored { kept.clone() } else { offered.clone() });
        let opened = |delivery: &Delivery| {
            let value = delivery.value.as_deref().map(|value| str::from_utf8(value).unwrap());
            delivery.reply.clone().map(|reply| seen(&reply, value))
        };
        while let Some((client, mail)) = self.cache.next_mail(self.now) {
            match mail {
                Mail::Read(delivery) => self.answers.push((client, opened(&delivery))),
                Mail::InboxClosed => self.answers.push((client, Err(Error::InboxClosed))),
                Mail::Inbox(deliveries, notices) => {
                    self.notices.extend(notices.map(|notices| (client, notices)));
                    self.inbox_reads += 1;
                    for delivery in deliveries {
                        self.answers
                            .extend(delivery.tickets.iter().map(|&ticket| (ticket, opened(&delivery))));
                    }
                    if !self.frozen.contains(&client) {
                        let caller = Caller { client, can_block: true };
                        let listen = Listen { inbox: &inbox(client).into_bytes(), copies: self.copies };
                        self.cache.listen(listen, caller, self.now).unwrap();
                    }
                }
            }
        }
    }
}

/// Short forms for stories.
impl Host {
    pub fn token(&mut self, client: u64, key: &str, options: &str) -> String {
        self.read(client, key, options).token.expect("a lease is granted")
    }

    /// The state and `ms` of a read by a bystander.
    pub fn peek(&mut self, key: &str) -> (State, i64) {
        let seen = self.read(99, key, "");
        (seen.state, seen.ms)
    }

    pub fn answered(&mut self) -> Vec<(u64, State)> {
        self.answers.drain(..).map(|(client, seen)| (client, seen.unwrap().state)).collect()
    }
}

/// The id of a reader's inbox.
pub fn inbox(reader: ClientId) -> String {
    format!("the-inbox-of-reader-{reader}")
}

fn seen(reply: &Reply, value: Option<&str>) -> Seen {
    Seen {
        state: reply.state,
        value: reply.state.has_value().then(|| value.expect("the value is at hand").to_owned()),
        token: reply.token.map(|token| String::from_utf8(token.to_text().to_vec()).unwrap()),
        ms: reply.time.to_reply(),
    }
}
