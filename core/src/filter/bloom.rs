//! A scalable Bloom filter: a chain of layers under one seed.
//!
//! An item goes into the oldest layer that isn't full, and the layers after that one are empty. So it makes
//! no difference whether a layer was appended just in time or earlier, and a replica can be told of a batch's
//! new layers first and its items afterwards.

use super::layer::{Hash, Layer};
use super::{FilterError, Memory, Plan, Room, Shape, Spec};

#[derive(Debug)]
pub struct Bloom<M> {
    pub(super) seed: u64,
    pub(super) spec: Spec,
    /// Never empty.
    pub(super) layers: Vec<Layer<M>>,
}

impl<M: Memory> Bloom<M> {
    pub fn new(plan: &Plan, room: Room) -> Result<Self, FilterError> {
        room.admit(0, plan.bytes())?;
        Ok(Self { seed: plan.seed, spec: plan.spec, layers: vec![Layer::empty(0, plan.first)?] })
    }

    pub fn spec(&self) -> Spec {
        self.spec
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    /// How many items were new when they were added.
    pub fn count(&self) -> u64 {
        self.layers.iter().map(|layer| layer.count).sum()
    }

    /// How many items fit before the next growth.
    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    /// The size of the bits, which is what the size cap limits.
    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.bytes()).sum()
    }

    /// The memory held, bookkeeping included.
    pub fn memory(&self) -> usize {
        self.layers.iter().map(Layer::memory).sum()
    }

    /// The chance that an absent item looks present now, judged by up to `sample` blocks of each layer.
    pub fn error_rate(&self, sample: usize) -> f64 {
        self.layers
            .iter()
            .map(|layer| layer.error_rate(sample))
            .fold(0.0, |sum, rate| sum + rate - sum * rate)
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.find(Hash::of(item, self.seed))
    }

    /// Tells `answer`, item by item, whether it may be present.
    pub fn contains_each<'a>(&self, items: impl Iterator<Item = &'a [u8]>, mut answer: impl FnMut(bool)) {
        let mut ahead = Ahead::new(items);
        while let Some(hash) = ahead.next(self) {
            answer(self.find(hash));
        }
    }

    #[inline]
    fn find(&self, hash: Hash) -> bool {
        // Newest first, since the newest layers hold the most items.
        self.layers.iter().rev().any(|layer| layer.contains(hash))
    }

    /// Adds items in order and tells `answer` whether each was new, up to the first that can't be stored.
    /// `grow` is called when every layer is full, and must make room or fail.
    pub fn add_each<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        mut grow: impl FnMut(&mut Self) -> Result<(), FilterError>,
        mut answer: impl FnMut(bool),
    ) -> Result<(), FilterError> {
        let mut ahead = Ahead::new(items);
        while let Some(hash) = ahead.next(self) {
            answer(loop {
                match self.insert(hash) {
                    Some(new) => break new,
                    None => grow(self)?,
                }
            });
        }
        Ok(())
    }

    /// Whether the item was new, or `None` if it is new and there is no room.
    #[inline]
    fn insert(&mut self, hash: Hash) -> Option<bool> {
        for layer in &mut self.layers {
            if !layer.is_full() {
                return Some(layer.insert(hash));
            }
            if layer.contains(hash) {
                return Some(false);
            }
        }
        None
    }

    /// Decides on the next layer and appends it.
    pub fn grow(&mut self, room: Room) -> Result<Shape, FilterError> {
        let last = self.layers.last().map_or(0, |layer| layer.shape.capacity);
        let shape = self.spec.next_layer(self.layers.len(), self.capacity(), last)?;
        self.append(shape, room)?;
        Ok(shape)
    }

    pub(super) fn append(&mut self, shape: Shape, room: Room) -> Result<(), FilterError> {
        if self.layers.len() >= Shape::MAX_LAYERS {
            return Err(FilterError::Full);
        }
        room.admit(self.bytes(), shape.bytes())?;
        self.layers.push(Layer::empty(self.layers.len(), shape)?);
        Ok(())
    }
}

/// How many items are hashed and prefetched before their turn.
const AHEAD: usize = 16;

/// Hashes a batch some way ahead of its use, so that the cache misses overlap each other and the replies.
struct Ahead<I> {
    items: I,
    ring: [Hash; AHEAD],
    hashed: usize,
    used: usize,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Ahead<I> {
    fn new(items: I) -> Self {
        Self { items, ring: [Hash::default(); AHEAD], hashed: 0, used: 0 }
    }

    #[inline]
    fn next<M: Memory>(&mut self, bloom: &Bloom<M>) -> Option<Hash> {
        while self.hashed - self.used < AHEAD {
            let Some(item) = self.items.next() else { break };
            let hash = Hash::of(item, bloom.seed);
            bloom.layers.iter().for_each(|layer| layer.prefetch(hash));
            self.ring[self.hashed % AHEAD] = hash;
            self.hashed += 1;
        }
        (self.used < self.hashed).then(|| {
            self.used += 1;
            self.ring[(self.used - 1) % AHEAD]
        })
    }
}
