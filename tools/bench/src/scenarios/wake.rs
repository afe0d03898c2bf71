//! The time from a fill until the last of 200 waiters has the value.
//!
//! One thread plays all the waiters, and reads each socket as it becomes ready, so the order in which
//! the server answers favours no contender.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rig::redis::Value;

use super::{HIT, Run, grant};
use crate::case::USUAL_SIZE;
use crate::host::Host;
use crate::job::{Expect, value};
use crate::report::{Target, bytes};
use crate::stats::{Series, interleave};
use crate::wire::{Wire, pack};

const WAITERS: usize = 200;
const POLL_PERIOD: Duration = Duration::from_millis(50);

struct Scene {
    loader: Wire,
    waiters: Vec<Wire>,
    /// These speak RESP3, so each can `GET` on the connection that brought its message.
    subscribers: Vec<Wire>,
    value: String,
}

type Contender = fn(&mut Scene) -> Result<Duration>;

const CONTENDERS: [(&str, Contender); 4] = [
    ("**module**", Scene::blocked),
    ("bare `PUBLISH`", Scene::published),
    ("message, `GET`", Scene::notified),
    ("`SET NX`, polling", Scene::polled),
];

pub fn run(run: &mut Run) -> Result<()> {
    for size in run.options.grid.sizes() {
        let host = run.start()?;
        let mut scene = Scene::new(&host, size)?;
        let rounds = if size <= 16 << 10 { run.options.rounds() } else { run.options.rounds().div_ceil(6) };
        let samples = interleave(rounds, CONTENDERS.len(), |i| {
            scene.loader.run("DEL key lock")?;
            CONTENDERS[i].1(&mut scene)
        })?;
        let times = Series::each(&samples, |time| time.as_secs_f64() * 1e3);
        for ((name, _), time) in CONTENDERS.iter().zip(&times) {
            let row = [("server", run.name), ("value", &bytes(size))];
            run.report.put("From the fill until the last waiter has the value, in ms", &row, name, time);
        }
        if size == USUAL_SIZE {
            run.judge("module ÷ bare `PUBLISH`", times[0].over(&times[1]), Target::AtMost(1.25));
            run.judge("message, `GET` ÷ module", times[2].over(&times[0]), Target::AtLeast(1.5));
            run.judge("polling ÷ module", times[3].over(&times[0]), Target::AtLeast(15.0));
        }
    }
    Ok(())
}

impl Scene {
    fn new(host: &Host, size: usize) -> Result<Self> {
        let mut subscribers = host.wires(WAITERS)?;
        for subscriber in &mut subscribers {
            subscriber.run("HELLO 3")?;
            subscriber.run("SUBSCRIBE filled")?;
        }
        Ok(Self { loader: host.wire()?, waiters: host.wires(WAITERS)?, subscribers, value: value(size) })
    }

    fn blocked(&mut self) -> Result<Duration> {
        let token = grant(&mut self.loader, "CACHE.GETLOCK key")?;
        self.waiters.iter_mut().try_for_each(|waiter| waiter.send("CACHE.GETLOCK key WAIT 30s"))?;
        self.loader.await_clients("blocked_clients", WAITERS)?;
        let fill = [format!("CACHE.SETJ key {} 1h TOKEN {token}", self.value)];
        race(&mut self.loader, &fill, &mut self.waiters, |_, reply| {
            HIT.check(&reply, self.value.as_bytes()).map(|()| true)
        })
    }

    fn published(&mut self) -> Result<Duration> {
        let fill = [format!("PUBLISH filled {}", self.value)];
        race(&mut self.loader, &fill, &mut self.subscribers, |_, reply| match reply {
            Value::Push { data, .. } if data.len() == 2 => {
                Expect::Value.check(&data[1], self.value.as_bytes()).map(|()| true)
            }
            other => bail!("expected a message, got {other:?}"),
        })
    }

    fn notified(&mut self) -> Result<Duration> {
        let fill = [format!("SET key {} EX 3600", self.value), "PUBLISH filled key".into()];
        let get = pack("GET key");
        race(&mut self.loader, &fill, &mut self.subscribers, |subscriber, reply| match reply {
            Value::Push { .. } => Ok(subscriber.stream.write_all(&get).map(|()| false)?),
            reply => Expect::Value.check(&reply, self.value.as_bytes()).map(|()| true),
        })
    }

    /// Each waiter polls at its own moment of the period: once in vain, and once after the fill.
    fn polled(&mut self) -> Result<Duration> {
        let mut moments: Vec<Duration> = (0..WAITERS).map(|_| POLL_PERIOD.mul_f64(rand::random())).collect();
        moments.sort();
        self.loader.run("SET lock loader NX PX 10000")?;
        let start = Instant::now();
        for (waiter, moment) in self.waiters.iter_mut().zip(&moments) {
            std::thread::sleep(moment.saturating_sub(start.elapsed()));
            Expect::Nil.check(&waiter.call("GET key")?, b"")?;
            Expect::Nil.check(&waiter.call("SET lock waiter NX PX 10000")?, b"")?;
        }
        let start = Instant::now();
        self.loader.run(&format!("SET key {} EX 3600", self.value))?;
        for (waiter, moment) in self.waiters.iter_mut().zip(&moments) {
            std::thread::sleep(moment.saturating_sub(start.elapsed()));
            Expect::Value.check(&waiter.call("GET key")?, self.value.as_bytes())?;
        }
        Ok(start.elapsed())
    }
}

/// Sends `fill`, and hands each waiter's replies to `take` until it has said, for every waiter, that
/// the value has come.
fn race(
    loader: &mut Wire,
    fill: &[String],
    waiters: &mut [Wire],
    take: impl Fn(&mut Wire, Value) -> Result<bool>,
) -> Result<Duration> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(waiters.len()));
    for (i, waiter) in waiters.iter().enumerate() {
        poll.registry().register(&mut SourceFd(&waiter.stream.as_raw_fd()), Token(i), Interest::READABLE)?;
    }
    let packed: Vec<u8> = fill.iter().flat_map(|line| pack(line)).collect();
    let mut served = vec![false; waiters.len()];
    // Every contender starts from a server and a client that have been idle, as after a real load.
    std::thread::sleep(Duration::from_millis(2));

    let start = Instant::now();
    loader.stream.write_all(&packed)?;
    while served.contains(&false) {
        poll.poll(&mut events, Some(Duration::from_secs(30)))?;
        ensure!(!events.is_empty(), "a waiter was never answered");
        for Token(i) in events.iter().map(|event| event.token()) {
            if !served[i] {
                let reply = waiters[i].receive().context("a waiter's reply")?;
                served[i] = take(&mut waiters[i], reply)?;
            }
        }
    }
    let elapsed = start.elapsed();
    fill.iter().try_for_each(|_| loader.receive().map(drop))?;
    Ok(elapsed)
}
