//! The grid of value sizes, key counts and pipeline depths that the CPU scenarios run over.

use crate::report::{Report, bytes, count};
use crate::stats::Series;

/// The size that the targets are set for.
pub const USUAL_SIZE: usize = 300;
pub const USUAL_KEYS: u64 = 10_000;
pub const PIPELINE: usize = 100;
const SIZES: [usize; 4] = [USUAL_SIZE, 16, 16 << 10, 1 << 20];
const MANY_KEYS: u64 = 5_000_000;

#[derive(clap::Args)]
pub struct Grid {
    /// Value sizes in bytes [default: 300, 16, 16384 and 1048576]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=2 << 20))]
    size: Vec<u32>,
    /// Keys in the server [default: 10000, and 5000000 with 300-byte values if no size is given]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u64).range(100..=50_000_000))]
    keys: Vec<u64>,
    /// Commands in a pipeline; 1 is no pipelining
    #[arg(long, value_delimiter = ',', default_values_t = [PIPELINE as u16, 1])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    depth: Vec<u16>,
}

/// A data set.
#[derive(Clone, Copy)]
pub struct Data {
    pub size: usize,
    pub keys: u64,
}

pub const USUAL: Data = Data { size: USUAL_SIZE, keys: USUAL_KEYS };

/// A data set and the way that commands are sent to it.
#[derive(Clone, Copy)]
pub struct Case {
    pub data: Data,
    pub depth: usize,
}

impl Grid {
    pub fn sizes(&self) -> Vec<usize> {
        if self.size.is_empty() {
            SIZES.into()
        } else {
            self.size.iter().map(|&size| size as usize).collect()
        }
    }

    pub fn data(&self) -> Vec<Data> {
        match (self.size.is_empty(), self.keys.is_empty()) {
            (true, true) => {
                let usual = SIZES.iter().map(|&size| Data::new(size, USUAL_KEYS));
                usual.chain([Data::new(USUAL_SIZE, MANY_KEYS)]).collect()
            }
            (true, false) => self.keys.iter().map(|&keys| Data::new(USUAL_SIZE, keys)).collect(),
            (false, true) => self.sizes().iter().map(|&size| Data::new(size, USUAL_KEYS)).collect(),
            (false, false) => {
                let with_keys = |size| self.keys.iter().map(move |&keys| Data::new(size, keys));
                self.sizes().into_iter().flat_map(with_keys).collect()
            }
        }
    }

    /// A pipeline carries 4 MB at most.
    pub fn cases(&self, data: Data) -> impl Iterator<Item = Case> {
        self.depth
            .iter()
            .map(move |&depth| Case { data, depth: usize::from(depth).min((4 << 20) / data.size) })
    }
}

impl Data {
    /// Large values stop at 160 MB for each contender.
    fn new(size: usize, keys: u64) -> Self {
        Self { size, keys: if size > 1024 { keys.min((160 << 20) / size as u64) } else { keys } }
    }

    pub fn is_large(self) -> bool {
        self.keys >= 1_000_000
    }

    pub fn is_usual(self) -> bool {
        self.size == USUAL_SIZE && self.keys == USUAL_KEYS
    }
}

impl Case {
    pub fn pipelined(self) -> bool {
        self.depth > 1
    }

    /// How many keys make a round of a few milliseconds.
    pub fn round(self) -> usize {
        (if self.pipelined() { 4000 } else { 200 }).min((8 << 20) / self.data.size)
    }

    pub fn label(self) -> String {
        let depth =
            if self.pipelined() { format!("pipeline of {}", self.depth) } else { "no pipeline".into() };
        format!("{}, {} keys, {depth}", bytes(self.data.size), count(self.data.keys))
    }

    /// Adds this case's row to a table that has a column for each contender.
    pub fn put<'a>(
        self,
        report: &mut Report,
        title: &str,
        server: &str,
        costs: impl Iterator<Item = (&'a str, &'a Series)>,
    ) {
        let (size, keys, depth) = (bytes(self.data.size), count(self.data.keys), self.depth.to_string());
        let row = [("server", server), ("value", &size), ("keys", &keys), ("pipeline", &depth)];
        costs.for_each(|(name, cost)| report.put(title, &row, name, cost));
    }
}
