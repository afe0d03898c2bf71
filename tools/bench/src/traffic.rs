//! One process whose calls arrive on a schedule, each for a cold key, and queue under one limit.
//!
//! A load is a timer, so one thread plays every caller. Times count from the start of the run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rand::{Rng, SeedableRng, rngs::StdRng};
use rig::{PATIENCE, Read, State};

use crate::host::Host;
use crate::inbox::Inbox;

pub const LIMIT: usize = 8;
pub const MEAN_LOAD: Duration = Duration::from_millis(50);

/// When a call is due, and how long its load would take.
pub struct Arrival {
    at: Duration,
    load: Duration,
}

pub struct Call {
    pub sent: Duration,
    /// Its read answered `pending`.
    pub queued: bool,
    /// When it had its token or its refusal.
    pub answered: Duration,
    /// When its load ended, unless it was refused.
    pub loaded: Option<Duration>,
}

pub struct Outcome {
    pub calls: Vec<Call>,
    pub inbox_replies: usize,
}

/// Poisson arrivals at a share of the limit's capacity. They are the same in every run.
pub fn schedule(share: f64, length: Duration, load: impl Fn(&mut StdRng) -> Duration) -> Vec<Arrival> {
    let mean_gap = MEAN_LOAD.div_f64(LIMIT as f64 * share);
    let (mut rng, mut at) = (StdRng::seed_from_u64(1), Duration::ZERO);
    let next = || {
        at += mean_gap.mul_f64(-(1.0 - rng.random::<f64>()).ln());
        (at < length).then(|| Arrival { at, load: load(&mut rng) })
    };
    std::iter::from_fn(next).collect()
}

pub fn play(host: &Host, arrivals: &[Arrival], deadline: Duration) -> Result<Outcome> {
    let (mut conn, mut inbox) = (host.connect(), Inbox::open(host));
    let options =
        format!("LIMIT origin {LIMIT} QUEUE DEADLINE {}ms INBOX {}", deadline.as_millis(), inbox.id);
    let mut callers = Callers { arrivals, calls: Vec::new(), loads: BinaryHeap::new(), ended: 0 };
    let start = Instant::now();

    while callers.ended < arrivals.len() {
        let (now, next) = (start.elapsed(), callers.calls.len());
        let load_ends = callers.loads.peek().map_or(Duration::MAX, |Reverse((end, ..))| *end);
        let call_is_due = arrivals.get(next).map_or(Duration::MAX, |arrival| arrival.at);
        if load_ends <= now {
            let Reverse((_, call, token)) = callers.loads.pop().expect("a load has ended");
            callers.calls[call].loaded = Some(now);
            callers.ended += 1;
            ensure!(
                conn.int(format!("CACHE.SETJ key:{call} value 1h TOKEN {token}")) > 0,
                "a fill was refused"
            );
        } else if call_is_due <= now {
            let reply = conn.read(format!("CACHE.GETLOCK key:{next} {options} {next}"));
            let queued = reply.state == State::Pending;
            callers.calls.push(Call { sent: now, queued, answered: Duration::MAX, loaded: None });
            if !queued {
                callers.answer(next, reply, start.elapsed())?;
            }
        } else {
            ensure!(now < arrivals[arrivals.len() - 1].at + PATIENCE, "a ticket was never answered");
            for delivery in inbox.receive((load_ends.min(call_is_due) - now).min(PATIENCE))? {
                callers.answer(delivery.ticket, delivery.reply, start.elapsed())?;
            }
        }
    }
    Ok(Outcome { calls: callers.calls, inbox_replies: inbox.replies })
}

struct Callers<'a> {
    arrivals: &'a [Arrival],
    calls: Vec<Call>,
    /// The end, call and token of each running load, soonest first.
    loads: BinaryHeap<Reverse<(Duration, usize, String)>>,
    ended: usize,
}

impl Callers<'_> {
    fn answer(&mut self, call: usize, reply: Read, now: Duration) -> Result<()> {
        self.calls[call].answered = now;
        match reply.state {
            State::Miss => self.loads.push(Reverse((now + self.arrivals[call].load, call, reply.token()))),
            State::Busy => self.ended += 1,
            _ => bail!("expected a token or a refusal, got {reply:?}"),
        }
        ensure!(self.loads.len() <= LIMIT, "the limit was exceeded");
        Ok(())
    }
}
