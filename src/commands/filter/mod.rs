//! The filter commands.

mod bloom;
mod builds;
mod describe;
mod guard;
mod table;

pub use describe::describe;
pub use table::{ALIASED, GUARD_COMMANDS};

use crate::ffi::Arg;

#[inline]
fn bytes<'a>(items: &'a [Arg]) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
    items.iter().map(|item| item.bytes())
}
