//! What the clients and the fault injector saw. Times count from the start of the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::plan::Fault;

/// Keys share this many hash tags, so that a slot move hits busy keys.
pub const TAGS: u32 = 4;

/// A server, by its port.
pub type Node = u16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u32);

impl Key {
    pub fn tag(self) -> u32 {
        self.0 % TAGS
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{t{}}}:{}", self.tag(), self.0)
    }
}

/// A row that pages show. It prints as its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Product(pub u32);

impl Product {
    /// `count tag [tag ...]`
    pub fn counted(products: &[Self]) -> String {
        products.iter().fold(products.len().to_string(), |words, product| format!("{words} {product}"))
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "product:{}", self.0)
    }
}

/// Something happened at an unknown instant, or instants, between these two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Duration,
    pub end: Duration,
}

impl Span {
    pub fn meets(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

/// A `hit` or a `null`.
#[derive(Clone, Debug)]
pub struct FreshRead {
    pub span: Span,
    pub node: Node,
    /// The newest version of the origin's row that fits the answer.
    pub version: u64,
}

/// From a writer's first attempt to the acknowledgement.
#[derive(Clone, Debug)]
pub struct Invalidation {
    pub span: Span,
    pub node: Node,
    /// The version that the writer had just committed.
    pub version: u64,
    pub hold: Duration,
}

/// From a writer's first attempt until every primary had acknowledged one attempt.
#[derive(Clone, Debug)]
pub struct TagInvalidation {
    pub span: Span,
    /// The primaries of that last attempt.
    pub nodes: BTreeSet<Node>,
    /// The version that the writer had just committed.
    pub version: u64,
}

#[derive(Clone, Debug)]
pub struct Load {
    pub grant: Span,
    pub node: Node,
    /// The lease lasted at least until then, unless something voided it.
    pub held_until: Duration,
    /// The token came with a fresh value.
    pub early: bool,
    /// Its place in the limit, which the loads of one `ONELOAD` batch share.
    pub place: Option<u64>,
    /// The lease belonged to an inbox.
    pub in_inbox: bool,
    /// If the loader released with `PASS`: when the pass may have been in force.
    pub pass: Option<Span>,
    /// Absent if the loader sent none, or it certainly stored nothing.
    pub fill: Option<Fill>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub span: Span,
    /// Zero if the reply was lost.
    pub freshness: Duration,
}

/// A ticket that was answered `pending`.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub key: Key,
    pub node: Node,
    /// From the read until the ending.
    pub span: Span,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Delivered,
    Withdrawn,
    InboxClosed,
    /// The inbox stayed open, and nothing came.
    Silence,
}

/// What a fault entitles the servers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    /// Values and leases may vanish in any number.
    Wipe,
    /// A failover, restart or slot move: one extra load a key.
    Handover,
    /// A handover that also loses what this node had not replicated.
    LossOf(Node),
}

#[derive(Clone, Debug)]
pub struct Incident {
    pub fault: Fault,
    pub span: Span,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    StaleFill,
    StaleTag,
    ExtraLoad,
    LimitExceeded,
    StrandedWaiter,
    StrandedTicket,
    InboxShared,
    RealIdRejected,
    ReplicaDiffers,
    UnexpectedError,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub broken: Broken,
    pub at: Duration,
    pub detail: String,
}

#[derive(Debug, Default)]
pub struct KeyHistory {
    pub reads: Vec<FreshRead>,
    /// In order, since a key has one writer.
    pub invalidations: Vec<Invalidation>,
    pub loads: Vec<Load>,
}

#[derive(Debug, Default)]
pub struct ProductHistory {
    /// Of any page that showed it.
    pub reads: Vec<FreshRead>,
    /// In order, since a product has one writer.
    pub invalidations: Vec<TagInvalidation>,
}

#[derive(Debug, Default)]
pub struct History {
    pub keys: BTreeMap<Key, KeyHistory>,
    pub products: BTreeMap<Product, ProductHistory>,
    pub tickets: Vec<Ticket>,
    pub incidents: Vec<Incident>,
    /// Those that were plain at the time.
    pub violations: Vec<Violation>,
    pub counts: BTreeMap<&'static str, u64>,
}

impl History {
    pub fn key(&mut self, key: Key) -> &mut KeyHistory {
        self.keys.entry(key).or_default()
    }

    pub fn product(&mut self, product: Product) -> &mut ProductHistory {
        self.products.entry(product).or_default()
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}
