//! The changes that replicas and the append-only file receive. Each carries its outcome (seeds and sizes), so
//! that applying it decides nothing. Clients can send them too, so each is checked, and none leaves trust behind.

use super::codec::{Encode, Reader};
use super::{Allowance, Chunk, Distrust, Filter, FilterError, Journal, Plan, Shape};

/// Which of a key's two Bloom filters is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Live,
    Next,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterChange {
    /// Replace the key's filter with an empty one.
    Create(Plan),
    /// Start a rebuild.
    Begin(Plan),
    /// Swap the rebuild in.
    Commit,
    /// Drop the rebuild.
    Abort,
    /// Append a layer.
    Grow(Side, Shape),
    /// Add the items that follow to both sides.
    Add,
    /// Replace the key's filter with the one whose header follows; its chunks come next.
    Load,
    /// Take the chunk that follows, which is the one with this index.
    Chunk(u64),
}

impl FilterChange {
    pub fn encode(&self) -> Vec<u8> {
        let tagged = |tag: u8, record: &dyn Encode| {
            let mut out = vec![tag];
            record.write(&mut out);
            out
        };
        match self {
            Self::Create(plan) => tagged(b'c', plan),
            Self::Begin(plan) => tagged(b'b', plan),
            Self::Commit => vec![b's'],
            Self::Abort => vec![b'x'],
            Self::Grow(Side::Live, shape) => tagged(b'g', shape),
            Self::Grow(Side::Next, shape) => tagged(b'G', shape),
            Self::Add => vec![b'a'],
            Self::Load => vec![b'l'],
            Self::Chunk(index) => tagged(b'k', index),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FilterError> {
        let mut reader = Reader(bytes);
        let change = match reader.take()? {
            [b'c'] => Self::Create(reader.plan()?),
            [b'b'] => Self::Begin(reader.plan()?),
            [b's'] => Self::Commit,
            [b'x'] => Self::Abort,
            [b'g'] => Self::Grow(Side::Live, reader.shape()?),
            [b'G'] => Self::Grow(Side::Next, reader.shape()?),
            [b'a'] => Self::Add,
            [b'l'] => Self::Load,
            [b'k'] => Self::Chunk(reader.u64()?),
            _ => return Err(FilterError::Corrupt("unknown change")),
        };
        reader.finish().map(|()| change)
    }

    /// Applies the change, with the `data` that follows it, to a key's filter if it has one. Answers the filter
    /// that is to replace it, if any. The journal is not for replicating.
    pub fn apply<'a, M: Chunk>(
        self,
        filter: Option<&mut Filter<M>>,
        mut data: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        allowance: Allowance,
        journal: &mut Journal<M>,
    ) -> Result<Option<Filter<M>>, FilterError> {
        let expected = match self {
            Self::Add => data.len().max(1),
            Self::Load | Self::Chunk(_) => 1,
            _ => 0,
        };
        if data.len() != expected {
            return Err(FilterError::Corrupt("wrong number of arguments for this change"));
        }
        match (self, filter) {
            (Self::Create(plan), _) => {
                let mut filter = Filter::create(plan, allowance, journal)?;
                filter.standing.distrust(Distrust::Restored);
                Ok(Some(filter))
            }
            (Self::Load, _) => {
                let filter = Filter::from_header(data.next().unwrap_or_default())?;
                filter.blooms().try_for_each(|bloom| allowance.admit(0, bloom.bytes()))?;
                Ok(Some(filter))
            }
            (_, None) => Err(FilterError::NotFound),
            (_, Some(filter)) => {
                self.edit(filter, data, allowance, journal)?;
                filter.standing.distrust(Distrust::Restored);
                journal.trust_changed = true;
                Ok(None)
            }
        }
    }

    fn edit<'a, M: Chunk>(
        self,
        filter: &mut Filter<M>,
        mut data: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        allowance: Allowance,
        journal: &mut Journal<M>,
    ) -> Result<(), FilterError> {
        if let Self::Chunk(index) = self {
            if index != filter.chunk_count() {
                return Err(FilterError::Corrupt("chunk out of order"));
            }
            let chunk = data.next().unwrap_or_default();
            allowance.admit(0, chunk.len() as u64)?;
            return filter.push_chunk(chunk);
        }
        filter.live()?;
        match (self, &mut filter.next) {
            (Self::Begin(plan), _) => filter.start_side(Side::Next, plan, allowance, journal)?,
            (Self::Grow(Side::Live, shape), _) => filter.live.append(shape, allowance)?,
            (Self::Grow(Side::Next, shape), Some(next)) => next.append(shape, allowance)?,
            (Self::Commit, Some(_)) => filter.swap_in(journal),
            (Self::Abort, next @ Some(_)) => journal.retired.extend(next.take()),
            (Self::Add, next) => {
                // A primary sends layers ahead of the items that need them, and none for a side that it has
                // stopped growing. So what is past a side's capacity is left out of that side.
                for bloom in [&mut filter.live].into_iter().chain(next) {
                    bloom.add_each(data.clone(), |_| Err(FilterError::Full), |_| {}).ok();
                }
            }
            _ => return Err(FilterError::Corrupt("no rebuild is under way")),
        }
        Ok(())
    }
}
