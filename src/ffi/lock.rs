//! State that is shared between callbacks, under the server's own lock.

use std::cell::RefCell;
use std::marker::PhantomData;

/// Proof that this thread holds the server's global lock.
#[derive(Clone, Copy)]
pub struct Lock<'a>(PhantomData<&'a *const ()>);

impl Lock<'_> {
    /// # Safety
    /// The server must hold its lock for this thread for as long as the proof lives.
    pub(super) unsafe fn assume() -> Self {
        Self(PhantomData)
    }
}

pub struct Locked<T>(RefCell<T>);

// SAFETY: the cell is reached only with a `Lock`, which one thread has at a time.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `body` must not open or change a key: the server would call back in, and find the state in use.
    #[inline(always)]
    pub fn with<R>(&self, _: Lock, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }
}
