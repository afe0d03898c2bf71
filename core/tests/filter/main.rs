//! The filter without a server: its accuracy, its format, and promise-keeping under random histories.

mod accuracy;
mod format;
mod histories;

use cacheshield_core::filter::{Bloom, FilterError, Heap, Room};

/// Adds items, growing as needed.
fn fill<T: AsRef<[u8]>>(bloom: &mut Bloom<Heap>, items: impl Iterator<Item = T>) -> Result<(), FilterError> {
    items.into_iter().try_for_each(|item| {
        bloom.add_each([item.as_ref()].into_iter(), |bloom| bloom.grow(Room::UNLIMITED).map(drop), |_| {})
    })
}
