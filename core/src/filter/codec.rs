//! The stored form of a filter: a header, then each layer's chunks in order. Numbers are little-endian.
//!
//! ```text
//! header = sides:u8 (1, or 2 during a rebuild), then for each side:
//!          plan, later_layers:u8, that many shapes, then every layer's count:u64
//! plan   = seed:u64 rate:f64 expansion:u16 shape
//! shape  = capacity:u64 blocks:u64 probes:u8 bits:u8
//! ```
//!
//! The version travels outside: as the RDB encoding version, and as an argument of the internal command. A
//! header allocates no bits. Each chunk allocates as much as it brings, and until the last has come the filter
//! answers nothing.

use super::layer::Layer;
use super::{BLOCK_BYTES, Bloom, Chunk, Distrust, Filter, FilterError, Mover, Plan, Shape, Spec, Standing};

/// Covers this layout, the encoding of changes, and the way from an item to its bits.
pub const FORMAT_VERSION: u8 = 1;
pub const FORMAT_VERSION_TEXT: &[u8] = &[b'0' + FORMAT_VERSION];

pub(super) trait Encode {
    fn write(&self, out: &mut Vec<u8>);
}

impl Encode for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }
}

impl Encode for Shape {
    fn write(&self, out: &mut Vec<u8>) {
        self.capacity.write(out);
        self.blocks.write(out);
        out.extend([self.probes, self.bits]);
    }
}

impl Encode for Plan {
    fn write(&self, out: &mut Vec<u8>) {
        self.seed.write(out);
        self.spec.rate().to_bits().write(out);
        out.extend(self.spec.expansion().to_le_bytes());
        self.first.write(out);
    }
}

impl<M> Encode for Bloom<M> {
    fn write(&self, out: &mut Vec<u8>) {
        Plan { seed: self.seed, spec: self.spec, first: self.layers[0].shape }.write(out);
        out.push((self.layers.len() - 1) as u8);
        self.layers[1..].iter().for_each(|layer| layer.shape.write(out));
        self.layers.iter().for_each(|layer| layer.count.write(out));
    }
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N], FilterError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(FilterError::Corrupt("cut short"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn u64(&mut self) -> Result<u64, FilterError> {
        self.take().map(u64::from_le_bytes)
    }

    pub fn shape(&mut self) -> Result<Shape, FilterError> {
        let (capacity, blocks, [probes, bits]) = (self.u64()?, self.u64()?, self.take()?);
        let valid = (1..=Spec::MAX_CAPACITY).contains(&capacity)
            && (1..=Shape::MAX_BLOCKS).contains(&blocks)
            && (1..=Shape::MAX_PROBES).contains(&probes)
            && (1..=Shape::MAX_BITS).contains(&bits);
        valid
            .then_some(Shape { capacity, blocks, probes, bits })
            .ok_or(FilterError::Corrupt("layer out of range"))
    }

    pub fn plan(&mut self) -> Result<Plan, FilterError> {
        let (seed, rate, expansion) =
            (self.u64()?, f64::from_bits(self.u64()?), u16::from_le_bytes(self.take()?));
        let first = self.shape()?;
        Ok(Plan { seed, spec: Spec::new(rate, first.capacity, expansion.into())?, first })
    }

    fn bloom<M: Chunk>(&mut self) -> Result<Bloom<M>, FilterError> {
        let (plan, [later]) = (self.plan()?, self.take()?);
        if usize::from(later) >= Shape::MAX_LAYERS {
            return Err(FilterError::Corrupt("too many layers"));
        }
        let mut layers = vec![Layer::hollow(0, plan.first)];
        for depth in 1..=later.into() {
            layers.push(Layer::hollow(depth, self.shape()?));
        }
        for layer in &mut layers {
            layer.count = self.u64()?;
            if layer.count > layer.shape.capacity {
                return Err(FilterError::Corrupt("a layer holds more than its capacity"));
            }
        }
        Ok(Bloom { seed: plan.seed, spec: plan.spec, layers })
    }

    pub fn finish(self) -> Result<(), FilterError> {
        if self.0.is_empty() { Ok(()) } else { Err(FilterError::Corrupt("bytes left over")) }
    }
}

impl<M: Chunk> Filter<M> {
    pub fn header(&self) -> Vec<u8> {
        let mut out = vec![self.blooms().count() as u8];
        self.blooms().for_each(|bloom| bloom.write(&mut out));
        out
    }

    /// The chunks that the filter has, in stored order.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.layers().flat_map(|layer| &layer.chunks).map(|chunk| chunk.blocks().as_flattened())
    }

    pub fn chunk_count(&self) -> u64 {
        self.layers().map(|layer| layer.chunks.len() as u64).sum()
    }

    /// Offers each of the filter's allocations to `mover`.
    pub fn relocate(&mut self, mover: &impl Mover<M>) {
        for bloom in [&mut self.live].into_iter().chain(&mut self.next) {
            mover.list(&mut bloom.layers);
        }
        for layer in self.layers_mut() {
            mover.list(&mut layer.chunks);
            layer.chunks.iter_mut().for_each(|chunk| mover.chunk(chunk));
        }
    }

    /// An untrusted filter that waits for its chunks.
    pub fn from_header(header: &[u8]) -> Result<Self, FilterError> {
        let mut reader = Reader(header);
        let (live, next) = match reader.take()? {
            [1] => (reader.bloom()?, None),
            [2] => (reader.bloom()?, Some(reader.bloom()?)),
            _ => return Err(FilterError::Corrupt("wrong number of sides")),
        };
        reader.finish()?;
        Ok(Self { live, next, whole: false, standing: Standing::untrusted(Distrust::Restored) })
    }

    /// Takes the first chunk that is missing.
    pub fn push_chunk(&mut self, chunk: &[u8]) -> Result<(), FilterError> {
        let layer = self.layers_mut().find(|layer| layer.next_chunk_blocks() > 0);
        let layer = layer.ok_or(FilterError::Corrupt("too many chunks"))?;
        if chunk.len() != layer.next_chunk_blocks() * BLOCK_BYTES {
            return Err(FilterError::Corrupt("a chunk has the wrong length"));
        }
        layer.push_chunk()?.copy_from_slice(chunk);
        let whole = self.layers().all(|layer| layer.next_chunk_blocks() == 0);
        self.whole = whole;
        Ok(())
    }

    /// The same bits, untrusted, and without those of a rebuild that nobody could commit there.
    pub fn copy(&self) -> Result<Self, FilterError> {
        let mut header = vec![1];
        self.live.write(&mut header);
        let mut copy = Self::from_header(&header)?;
        let chunks = self.live.layers.iter().map(|layer| layer.chunks.len()).sum();
        self.chunks().take(chunks).try_for_each(|chunk| copy.push_chunk(chunk))?;
        copy.standing.distrust(Distrust::Copied);
        Ok(copy)
    }

    fn layers(&self) -> impl Iterator<Item = &Layer<M>> {
        self.blooms().flat_map(|bloom| &bloom.layers)
    }

    fn layers_mut(&mut self) -> impl Iterator<Item = &mut Layer<M>> {
        [&mut self.live].into_iter().chain(&mut self.next).flat_map(|bloom| &mut bloom.layers)
    }
}
