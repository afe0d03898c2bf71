//! The filter without a server: its accuracy, its format, and promise-keeping under random histories.

mod accuracy;
mod builds;
mod format;
mod histories;

use cacheshield_core::filter::{Allowance, Bloom, FilterError, Heap, Present, TrustEpoch};
use cacheshield_core::time::Instant;

/// A moment at which every inbox is open.
fn at(epoch: TrustEpoch, now: Instant) -> Present<'static> {
    Present { epoch, now, is_open: &|_| true }
}

/// Adds items, growing as needed.
fn fill<T: AsRef<[u8]>>(bloom: &mut Bloom<Heap>, items: impl Iterator<Item = T>) -> Result<(), FilterError> {
    items.into_iter().try_for_each(|item| {
        bloom.add_each(
            [item.as_ref()].into_iter(),
            |bloom| bloom.grow(Allowance::UNLIMITED).map(drop),
            |_| {},
        )
    })
}
