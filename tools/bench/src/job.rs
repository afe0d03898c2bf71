//! Runs commands over many keys, checks every reply, and says what they cost the server.
//!
//! A command is written as a template. `$key` is the key (or a whole batch of keys), `$value` the
//! value, and `$token` the token in the key's last reply, or else one that the client made up.
//! `name:$key` is a word of the key's own, such as a tag.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::Rng;
use rig::redis::Value;

use crate::wire::Wire;

/// Ids from here up are in no data set.
const UNUSED_IDS: u64 = 100_000_000_000;

/// What a reply must be.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Ok,
    Nil,
    /// The value.
    Value,
    Int(i64),
    /// An integer above zero, such as a stored fill's freshness.
    Positive,
    /// A filter's answer, where a false positive is allowed.
    Bit,
    /// A read's reply in this state, with the value if the state has one, and no token.
    Read(&'static str),
    /// A read's reply that is a miss with a token.
    Grant,
    Token,
    /// An array that isn't empty.
    Fields,
    Empty,
    /// An array of these, one for each key of the batch.
    Each(&'static Expect),
}

impl Expect {
    pub fn matches(self, reply: &Value, value: &[u8], width: usize) -> bool {
        match (self, reply) {
            (Self::Ok, Value::Okay) | (Self::Nil, Value::Nil) | (Self::Bit, Value::Int(0 | 1)) => true,
            (Self::Value, Value::BulkString(bytes)) => bytes == value,
            (Self::Int(wanted), Value::Int(number)) => wanted == *number,
            (Self::Positive, Value::Int(number)) => *number > 0,
            (Self::Token, _) => text(reply).is_some(),
            (Self::Fields, Value::Array(fields)) => !fields.is_empty(),
            (Self::Empty, Value::Array(items)) => items.is_empty(),
            (Self::Each(each), Value::Array(replies)) => {
                replies.len() == width && replies.iter().all(|reply| each.matches(reply, value, 1))
            }
            (Self::Read(wanted), Value::Array(parts)) => {
                let carried = if matches!(wanted, "hit" | "stale") { Self::Value } else { Self::Nil };
                matches!(&parts[..], [state, held, Value::Nil, Value::Int(_)]
                    if text(state) == Some(wanted.as_bytes()) && carried.matches(held, value, 1))
            }
            (Self::Grant, Value::Array(parts)) => {
                matches!(&parts[..], [state, Value::Nil, token, Value::Int(_)]
                if text(state) == Some(b"miss") && text(token).is_some())
            }
            _ => false,
        }
    }

    pub fn check(self, reply: &Value, value: &[u8]) -> Result<()> {
        ensure!(self.matches(reply, value, 1), "expected {self:?}, got {:.200}", format!("{reply:?}"));
        Ok(())
    }
}

fn text(reply: &Value) -> Option<&[u8]> {
    match reply {
        Value::BulkString(bytes) => Some(bytes),
        Value::SimpleString(text) => Some(text.as_bytes()),
        _ => None,
    }
}

/// The token in a read's reply, or a reply that is one.
pub fn token_of(reply: &Value) -> Option<&[u8]> {
    text(reply.as_sequence().map_or(Some(reply), |parts| parts.get(2))?)
}

#[derive(Clone)]
pub struct Step {
    template: String,
    expect: Expect,
}

pub fn step(template: impl Into<String>, expect: Expect) -> Step {
    Step { template: template.into(), expect }
}

/// What one contender does to each key in a round.
#[derive(Clone, Default)]
pub struct Job {
    pub name: String,
    /// Contenders that keep their data in different forms each have a database.
    pub db: u8,
    /// How many keys `$key` stands for.
    pub width: usize,
    pub before: Vec<Step>,
    pub timed: Vec<Step>,
    pub after: Vec<Step>,
}

impl Job {
    pub fn new(name: &str, timed: impl Into<Vec<Step>>) -> Self {
        Self { name: name.into(), width: 1, timed: timed.into(), ..Self::default() }
    }

    pub fn db(self, db: u8) -> Self {
        Self { db, ..self }
    }

    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    pub fn before(self, before: impl Into<Vec<Step>>) -> Self {
        Self { before: before.into(), ..self }
    }

    pub fn after(self, after: impl Into<Vec<Step>>) -> Self {
        Self { after: after.into(), ..self }
    }

    /// Deletes the keys afterwards, so that every round starts alike.
    pub fn cleaned(mut self) -> Self {
        self.after.push(step("DEL $key", Expect::Bit));
        self
    }
}

/// Nanoseconds a key.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The server's CPU time.
    pub cpu: f64,
    /// From sending a batch until its last reply is parsed.
    pub wall: f64,
}

pub struct Driver {
    pub wire: Wire,
    pub value: Vec<u8>,
    /// How many commands are sent before their replies are read.
    pub depth: usize,
}

impl Driver {
    pub fn new(wire: Wire, size: usize, depth: usize) -> Self {
        Self { wire, value: value(size).into_bytes(), depth }
    }

    pub fn run(&mut self, job: &Job, ids: &[u64]) -> Result<Cost> {
        let made_up = |_| format!("{:016x}", rand::random::<u64>()).into_bytes();
        let mut tokens: Vec<Vec<u8>> = ids.chunks(job.width).map(made_up).collect();
        let bulk = self.bulk_depth(job.width);
        self.wire.run(&format!("SELECT {}", job.db))?;
        self.pass(&job.before, ids, job.width, bulk, &mut tokens)?;
        let start = self.wire.cpu()?;
        let wall = self.pass(&job.timed, ids, job.width, self.depth, &mut tokens)?.as_secs_f64();
        let cpu = self.wire.cpu()? - start;
        self.pass(&job.after, ids, job.width, bulk, &mut tokens)?;
        let scale = 1e9 / ids.len() as f64;
        Ok(Cost { cpu: cpu * scale, wall: wall * scale })
    }

    /// Runs commands, untimed, for every id of a data set.
    pub fn load(&mut self, db: u8, steps: &[Step], ids: std::ops::Range<u64>, width: usize) -> Result<()> {
        self.wire.run(&format!("SELECT {db}"))?;
        let ids: Vec<u64> = ids.collect();
        let mut tokens = vec![Vec::new(); ids.len().div_ceil(width)];
        self.pass(steps, &ids, width, self.bulk_depth(width), &mut tokens).map(drop)
    }

    fn bulk_depth(&self, width: usize) -> usize {
        (((1 << 20) / self.value.len()).min(500) / width).max(1)
    }

    /// Takes one batch of keys through all the steps before the next. Returns the time spent waiting.
    fn pass(
        &mut self,
        steps: &[Step],
        ids: &[u64],
        width: usize,
        depth: usize,
        tokens: &mut [Vec<u8>],
    ) -> Result<Duration> {
        let (mut waited, mut packed) = (Duration::ZERO, Vec::new());
        for (batch, tokens) in ids.chunks(width * depth).zip(tokens.chunks_mut(depth)) {
            for Step { template, expect } in steps {
                packed.clear();
                self.pack(template, batch.chunks(width).zip(&*tokens), &mut packed);
                let start = Instant::now();
                self.wire.stream.write_all(&packed)?;
                for (group, token) in batch.chunks(width).zip(&mut *tokens) {
                    let reply = self.wire.receive().with_context(|| template.clone())?;
                    ensure!(
                        expect.matches(&reply, &self.value, group.len()),
                        "{template}: expected {expect:?}, got {:.200}",
                        format!("{reply:?}")
                    );
                    if let (Expect::Grant | Expect::Token, Some(granted)) = (expect, token_of(&reply)) {
                        *token = granted.to_vec();
                    }
                }
                waited += start.elapsed();
            }
        }
        Ok(waited)
    }

    fn pack<'a>(
        &self,
        template: &str,
        calls: impl Iterator<Item = (&'a [u64], &'a Vec<u8>)>,
        out: &mut Vec<u8>,
    ) {
        let words: Vec<&str> = template.split(' ').collect();
        let mut command = rig::redis::Cmd::new();
        for (group, token) in calls {
            command.clear();
            for &word in &words {
                match word {
                    "$key" => group.iter().fold(&mut command, |command, &id| command.arg(&key(id))),
                    "$value" => command.arg(&self.value),
                    "v$value" => command.arg([b"v", &self.value[..]].concat()),
                    "$token" => command.arg(token),
                    word => match word.strip_suffix("$key") {
                        Some(prefix) => command.arg([prefix.as_bytes(), &key(group[0])].concat()),
                        None => command.arg(word),
                    },
                };
            }
            command.write_packed_command(out);
        }
    }
}

/// A 16-byte key name. Loading data sets makes a hundred million of these, so it avoids `format!`.
pub fn key(mut id: u64) -> [u8; 16] {
    let mut name = *b"key:000000000000";
    for digit in name[4..].iter_mut().rev() {
        *digit += (id % 10) as u8;
        id /= 10;
    }
    name
}

/// A printable value.
pub fn value(size: usize) -> String {
    ('a'..='z').cycle().take(size).collect()
}

/// `count` ids drawn from a data set of `keys`.
pub fn stored_ids(count: usize, keys: u64) -> Vec<u64> {
    let mut rng = rand::rng();
    (0..count).map(|_| rng.random_range(0..keys)).collect()
}

/// `count` different ids that are in no data set.
pub fn unused_ids(count: usize) -> Vec<u64> {
    let first = rand::rng().random_range(UNUSED_IDS..9 * UNUSED_IDS);
    (first..).take(count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_expected_reply_passes() {
        let reply = |resp: &str| rig::redis::parse_redis_value(resp.as_bytes()).unwrap();
        let hit = reply("*4\r\n+hit\r\n$1\r\nv\r\n$-1\r\n:5\r\n");
        let grant = reply("*4\r\n+miss\r\n$-1\r\n$1\r\nt\r\n:5\r\n");
        assert!(Expect::Read("hit").matches(&hit, b"v", 1));
        assert!(!Expect::Read("hit").matches(&hit, b"other", 1));
        assert!(Expect::Grant.matches(&grant, b"v", 1));
        assert!(!Expect::Read("miss").matches(&grant, b"v", 1));
        assert!(!Expect::Positive.matches(&reply(":0\r\n"), b"v", 1), "a refused fill");
        assert!(!Expect::Token.matches(&reply("-ERR no\r\n"), b"v", 1));
        assert!(!Expect::Each(&Expect::Bit).matches(&reply("*1\r\n:1\r\n"), b"v", 2));
    }
}
