//! Active defragmentation: the server moves an allocation out of a sparsely used page.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, take};
use std::ptr::NonNull;

use redis_module::raw::RedisModuleDefragCtx;

/// Valid for one callback, and only ever lent out.
pub struct Defrag(*mut RedisModuleDefragCtx);

impl Defrag {
    /// # Safety
    /// `raw` must be valid for as long as this lives.
    pub(super) unsafe fn new(raw: *mut RedisModuleDefragCtx) -> Self {
        Self(raw)
    }

    /// Answers the allocation's new place, if the server copied it there and freed the old one.
    ///
    /// # Safety
    /// `allocation` must be the start of an allocation of the server's, which the caller owns.
    pub(super) unsafe fn relocate(&self, allocation: *mut c_void) -> Option<NonNull<c_void>> {
        // SAFETY: the context is valid, and the caller vouches for the allocation.
        NonNull::new(unsafe { api!(RedisModule_DefragAlloc)(self.0, allocation) })
    }

    pub fn vec<T>(&self, vec: &mut Vec<T>) {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 8) };
        // SAFETY: the global allocator is the server's, so a buffer with capacity is a whole allocation, and
        // Rust values may be moved by copying. The old buffer is gone, so it must not be dropped.
        unsafe {
            if vec.capacity() > 0
                && let Some(moved) = self.relocate(vec.as_mut_ptr().cast())
            {
                let old = ManuallyDrop::new(take(vec));
                *vec = Vec::from_raw_parts(moved.as_ptr().cast(), old.len(), old.capacity());
            }
        }
    }
}
