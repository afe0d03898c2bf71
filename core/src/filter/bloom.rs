//! A scalable Bloom filter: a chain of layers under one seed.
//!
//! An item goes into the oldest layer that isn't full, and the layers after that one are empty. So it makes
//! no difference whether a layer was appended just in time or earlier, and a replica can be told of a batch's
//! new layers first and its items afterwards.

use arrayvec::ArrayVec;

use super::hash::{GROUP, Group, Hash};
use super::layer::Layer;
use super::{Allowance, Chunk, FilterError, Plan, Shape, Spec};

/// Fewer items than this aren't worth a [`Group`].
const FEW: usize = 3;

#[derive(Debug)]
pub struct Bloom<M> {
    pub(super) seed: u64,
    pub(super) spec: Spec,
    /// Never empty.
    pub(super) layers: Vec<Layer<M>>,
}

impl<M: Chunk> Bloom<M> {
    pub fn new(plan: &Plan, allowance: Allowance) -> Result<Self, FilterError> {
        allowance.admit(0, plan.bytes())?;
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

    /// How many more items fit before the next growth.
    pub fn spare(&self) -> u64 {
        self.capacity() - self.count()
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

    #[inline]
    pub fn contains(&self, item: &[u8]) -> bool {
        let hash = self.hash_alone(item);
        // Newest first, since the newest layers hold the most items.
        self.layers.iter().rev().any(|layer| layer.contains(hash))
    }

    /// Tells `answer`, item by item, whether it may be present.
    pub fn contains_each<'a>(
        &self,
        mut items: impl ExactSizeIterator<Item = &'a [u8]>,
        mut answer: impl FnMut(bool),
    ) {
        while items.len() >= FEW {
            let mut group = Group::new();
            group.fill(&mut items, self.seed);
            self.layers.iter().rev().for_each(|layer| layer.search(&mut group));
            group.found().iter().for_each(|&found| answer(found));
        }
        items.for_each(|item| answer(self.contains(item)));
    }

    /// Adds items in order and tells `answer` whether each was new, up to the first that can't be stored.
    /// `grow` is called when every layer is full, and must make room or fail.
    #[inline]
    pub fn add_each<'a>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = &'a [u8]>,
        mut grow: impl FnMut(&mut Self) -> Result<(), FilterError>,
        mut answer: impl FnMut(bool),
    ) -> Result<(), FilterError> {
        while items.len() >= FEW {
            self.add_group(&mut items, &mut grow, &mut answer)?;
        }
        items.try_for_each(|item| self.insert(self.hash_alone(item), 0, &mut grow).map(&mut answer))
    }

    #[inline(never)]
    fn add_group<'a>(
        &mut self,
        items: &mut impl Iterator<Item = &'a [u8]>,
        grow: &mut impl FnMut(&mut Self) -> Result<(), FilterError>,
        answer: &mut impl FnMut(bool),
    ) -> Result<(), FilterError> {
        let mut group = Group::new();
        group.fill(items, self.seed);
        // Full layers no longer change, so they can be searched for the whole group at once.
        let full = self.layers.iter().take_while(|layer| layer.is_full()).count();
        self.layers[..full].iter().rev().for_each(|layer| layer.search(&mut group));
        if let Some(open) = self.layers.get(full) {
            open.prefetch(group.hashes());
        }
        let mut answers = ArrayVec::<bool, GROUP>::new();
        let outcome = group.hashes().iter().zip(group.found()).try_for_each(|(&hash, &found)| {
            answers.push(!found && self.insert(hash, full, grow)?);
            Ok(())
        });
        answers.iter().for_each(|&new| answer(new));
        outcome
    }

    /// For an item outside a group, whose cache misses can overlap only each other.
    #[inline]
    fn hash_alone(&self, item: &[u8]) -> Hash {
        let hash = Hash::of(item, self.seed);
        if self.layers.len() > 1 {
            self.layers.iter().for_each(|layer| layer.prefetch(&[hash]));
        }
        hash
    }

    /// Answers whether the item was new. The layers before `depth` are full, and known to lack it.
    #[inline(always)]
    fn insert(
        &mut self,
        hash: Hash,
        mut depth: usize,
        grow: &mut impl FnMut(&mut Self) -> Result<(), FilterError>,
    ) -> Result<bool, FilterError> {
        loop {
            match self.layers.get_mut(depth) {
                Some(layer) if !layer.is_full() => return Ok(layer.insert(hash)),
                Some(layer) if layer.contains(hash) => return Ok(false),
                Some(_) => depth += 1,
                None => grow(self)?,
            }
        }
    }

    /// Decides on the next layer and appends it.
    pub fn grow(&mut self, allowance: Allowance) -> Result<Shape, FilterError> {
        let last = self.layers.last().map_or(0, |layer| layer.shape.capacity);
        let shape = self.spec.next_layer(self.layers.len(), self.capacity(), last)?;
        self.append(shape, allowance)?;
        Ok(shape)
    }

    pub(super) fn append(&mut self, shape: Shape, allowance: Allowance) -> Result<(), FilterError> {
        if self.layers.len() >= Shape::MAX_LAYERS {
            return Err(FilterError::Full);
        }
        allowance.admit(self.bytes(), shape.bytes())?;
        self.layers.push(Layer::empty(self.layers.len(), shape)?);
        Ok(())
    }
}
