//! The Bloom filter beside RedisBloom, in the same server, and beside the `bloomfilter` crate, in this
//! process. All get the same items.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use bloomfilter::Bloom;
use rig::redis::InfoDict;

use super::Run;
use crate::case::PIPELINE;
use crate::job::{Driver, Expect, Job, key, step, stored_ids, unused_ids};
use crate::report::{Target, count};
use crate::stats::{Series, figure, interleave};
use crate::wire::Wire;

const BATCH: usize = 100;
const WARM_UP: usize = 10_000;
/// A contender's name and the prefix of its commands, which is also its filter's key.
const MODULES: [(&str, &str); 2] = [("**module**", "CACHE.BF"), ("RedisBloom", "BF")];
const CRATE: &str = "`bloomfilter` crate";
const INSIDE: &str = "Time inside the command, in ns an item";
const END_TO_END: &str = "End to end, in ns an item";

#[derive(Clone, Copy)]
enum Shape {
    /// Reserved for all its items, and `NONSCALING`, which is RedisBloom's smallest and fastest form.
    Sized,
    /// Reserved for a hundredth of its items.
    Grown,
}

#[derive(Clone, Copy)]
enum Work {
    Add,
    Present,
    Absent,
}

/// The contenders' filters, which hold the ids below `added`.
struct Filters<'a> {
    driver: Driver,
    modules: &'a [(&'a str, &'a str)],
    baseline: Option<Bloom<[u8; 16]>>,
    added: u64,
}

pub fn run(run: &mut Run) -> Result<()> {
    let redisbloom = run.options.redisbloom.as_ref().filter(|_| run.product.is_redis_8());
    let host = run.product.start(redisbloom)?;
    let modules = &MODULES[..1 + usize::from(redisbloom.is_some())];
    let sizes = if run.product.is_redis_8() { &run.options.items[..] } else { &run.options.items[..1] };
    let shapes = sizes.iter().map(|&items| (Shape::Sized, items)).chain([(Shape::Grown, sizes[0])]);

    for (shape, items) in shapes {
        // The timed adds, in batches and singly, bring the filter from at least half full to nearly full.
        let turns = 2 * (run.options.rounds() as u64 + 1);
        let round = (items / 2 / turns).min(10_000) as usize;
        ensure!(round >= BATCH, "{items} items are too few for so many rounds");
        let mut filters = Filters::new(host.wire()?, modules, shape, items)?;
        filters.fill(items - turns * round as u64)?;
        for work in [Work::Add, Work::Present, Work::Absent] {
            for width in [BATCH, 1] {
                filters.measure(run, (shape, items), work, width, round)?;
            }
        }
    }
    weigh(run, &mut host.wire()?, modules)
}

impl<'a> Filters<'a> {
    fn new(mut wire: Wire, modules: &'a [(&str, &str)], shape: Shape, items: u64) -> Result<Self> {
        wire.run("FLUSHALL")?;
        let (size, baseline) = match shape {
            Shape::Sized => (format!("{items} NONSCALING"), Some(baseline(items, 0.01)?)),
            Shape::Grown => ((items / 100).to_string(), None),
        };
        modules.iter().try_for_each(|(_, bf)| wire.run(&format!("{bf}.RESERVE {bf} 0.01 {size}")))?;
        Ok(Self { driver: Driver::new(wire, 1, 1), modules, baseline, added: 0 })
    }

    fn fill(&mut self, items: u64) -> Result<()> {
        for (_, bf) in self.modules {
            self.driver.load(
                0,
                &[step(format!("{bf}.MADD {bf} $key"), Expect::Each(&Expect::Bit))],
                0..items,
                500,
            )?;
        }
        if let Some(baseline) = &mut self.baseline {
            (0..items).for_each(|id| baseline.set(&key(id)));
        }
        self.added = items;
        Ok(())
    }

    fn measure(
        &mut self,
        run: &mut Run,
        (shape, items): (Shape, u64),
        work: Work,
        width: usize,
        round: usize,
    ) -> Result<()> {
        let with_crate = self.baseline.is_some();
        let mut next = vec![self.added; self.modules.len() + usize::from(with_crate)];
        let samples = interleave(run.options.rounds(), next.len(), |i| {
            let ids = match work {
                Work::Add => {
                    next[i] += round as u64;
                    (next[i] - round as u64..next[i]).collect()
                }
                Work::Present => stored_ids(round, self.added),
                Work::Absent => unused_ids(round),
            };
            self.warm(i)?;
            match self.modules.get(i) {
                Some((_, bf)) => self.in_server(bf, work, width, &ids),
                None => self.in_process(work, &ids).map(|time| (time, time)),
            }
        })?;
        self.added = next[0];

        let filter =
            format!("{} items{}", count(items), if matches!(shape, Shape::Grown) { ", grown" } else { "" });
        let what = match work {
            Work::Add => "add",
            Work::Present => "look up, present",
            Work::Absent => "look up, absent",
        };
        let batch = width.to_string();
        let row = [("server", run.name), ("filter", &filter), ("work", what), ("batch", &batch)];
        let (inside, whole) = (Series::each(&samples, |time| time.0), Series::each(&samples, |time| time.1));
        for (i, (name, _)) in self.modules.iter().enumerate() {
            run.report.put(INSIDE, &row, name, &inside[i]);
            run.report.put(END_TO_END, &row, name, &whole[i]);
        }
        if with_crate && width == BATCH {
            run.report.put(INSIDE, &row, CRATE, &inside[self.modules.len()]);
        }
        if self.modules.len() > 1 {
            let least = match (shape, width, items) {
                (Shape::Sized, BATCH, 50_000_000..) => 5.0,
                (Shape::Sized, BATCH, _) => 2.0,
                _ => 1.0,
            };
            let measure = format!("RedisBloom ÷ module, inside: {filter}, {what}, batch of {width}");
            run.judge(&measure, inside[1].over(&inside[0]), Target::AtLeast(least));
        }
        Ok(())
    }

    /// Brings a contender's filter back into the CPU's cache, as far as it fits, after the others' turns.
    /// Without this, short rounds would punish the filters that touch many cache lines an item.
    fn warm(&mut self, contender: usize) -> Result<()> {
        let ids = stored_ids(WARM_UP, self.added);
        match self.modules.get(contender) {
            Some((_, bf)) => self.in_server(bf, Work::Present, BATCH, &ids).map(drop),
            None => self.in_process(Work::Present, &ids).map(drop),
        }
    }

    /// Nanoseconds an item, inside the command and end to end, at 100 items a round trip.
    fn in_server(&mut self, bf: &str, work: Work, width: usize, ids: &[u64]) -> Result<(f64, f64)> {
        let (verb, expect) = match work {
            Work::Add => ("ADD", &Expect::Bit),
            Work::Present => ("EXISTS", &Expect::Int(1)),
            Work::Absent => ("EXISTS", &Expect::Bit),
        };
        let (command, expect) = if width == 1 {
            (format!("{bf}.{verb}"), *expect)
        } else {
            (format!("{bf}.M{verb}"), Expect::Each(expect))
        };
        self.driver.depth = PIPELINE / width;
        self.driver.wire.run("CONFIG RESETSTAT")?;
        let cost = self
            .driver
            .run(&Job::new("", [step(format!("{command} {bf} $key"), expect)]).width(width), ids)?;

        let stats = self.driver.wire.call::<String>("INFO commandstats")?.to_lowercase();
        let line: Option<String> = InfoDict::new(&stats).get(&format!("cmdstat_{}", command.to_lowercase()));
        let line = line.with_context(|| format!("INFO commandstats lacks {command}"))?;
        let micros: f64 =
            line.split(',').find_map(|field| field.strip_prefix("usec=")).context("no usec")?.parse()?;
        Ok((micros * 1e3 / ids.len() as f64, cost.wall))
    }

    fn in_process(&mut self, work: Work, ids: &[u64]) -> Result<f64> {
        let baseline = self.baseline.as_mut().context("the crate has no growing filter")?;
        let items: Vec<[u8; 16]> = ids.iter().map(|&id| key(id)).collect();
        let start = Instant::now();
        black_box(match work {
            Work::Add => items.iter().filter(|item| baseline.check_and_set(item)).count(),
            Work::Present | Work::Absent => items.iter().filter(|item| baseline.check(item)).count(),
        });
        Ok(start.elapsed().as_secs_f64() * 1e9 / ids.len() as f64)
    }
}

fn baseline(items: u64, rate: f64) -> Result<Bloom<[u8; 16]>> {
    Bloom::new_for_fp_rate_with_seed(items as usize, rate, &rand::random()).map_err(|error| anyhow!(error))
}

/// Bits an item, from the size that each filter reports.
fn weigh(run: &mut Run, wire: &mut Wire, modules: &[(&str, &str)]) -> Result<()> {
    const ITEMS: u64 = 1_000_000;
    const TITLE: &str = "Bits an item, for a capacity of 1M";
    for rate in [0.01, 0.001] {
        let percent = format!("{}%", rate * 100.0);
        for (form, option) in [("`NONSCALING`", " NONSCALING"), ("able to grow", "")] {
            let row = [("error rate", percent.as_str()), ("form", form)];
            wire.run("FLUSHALL")?;
            let mut bits = Vec::new();
            for (name, bf) in modules {
                wire.run(&format!("{bf}.RESERVE {bf} {rate} {ITEMS}{option}"))?;
                let [size]: [f64; 1] = wire.call(&format!("{bf}.INFO {bf} SIZE"))?;
                let each = size * 8.0 / ITEMS as f64;
                run.report.put(TITLE, &row, name, figure(each));
                bits.push(each);
            }
            if !option.is_empty() {
                run.report.put(
                    TITLE,
                    &row,
                    CRATE,
                    figure(baseline(ITEMS, rate)?.len() as f64 / ITEMS as f64),
                );
            }
            if let [ours, theirs] = bits[..] {
                run.judge(
                    &format!("module ÷ RedisBloom, bits: {percent}, {form}"),
                    ours / theirs,
                    Target::AtMost(1.1),
                );
            }
        }
    }
    Ok(())
}
