//! Zeroed cache lines from the server's allocator, which may refuse.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Defrag;
use super::prefetch::{LINE, prefetch};

/// How many lines exist. They are freed on other threads too.
static HELD: AtomicU64 = AtomicU64::new(0);

/// The allocator promises no alignment to speak of, so the allocation has a line to spare.
#[derive(Debug)]
pub struct Lines {
    /// Aligned, and followed by `len` initialised lines.
    start: NonNull<[u8; LINE]>,
    len: u32,
    /// From the start of the allocation to `start`.
    padding: u8,
}

// SAFETY: it owns plain bytes, and the server's allocator works on any thread.
unsafe impl Send for Lines {}

impl Lines {
    /// The bytes of all that exist.
    pub fn total_bytes() -> u64 {
        HELD.load(Ordering::Relaxed) * LINE as u64
    }

    pub fn try_zeroed(len: usize) -> Option<Self> {
        let (bytes, len) = (len.checked_add(1)?.checked_mul(LINE)?, u32::try_from(len).ok()?);
        // SAFETY: either way the allocation has `bytes` zeroed bytes, a line more than `len` needs.
        unsafe {
            let base = match optional_api!(RedisModule_TryCalloc) {
                // Fresh pages are zero already, and cost nothing until they are written.
                Some(calloc) => NonNull::new(calloc(1, bytes))?,
                // Redis 7.0 aborts when `Calloc` fails, and zeroing a large filter by hand would stall it for
                // seconds. So it is asked only for memory that it has just been able to give.
                None => {
                    api!(RedisModule_Free)(NonNull::new(api!(RedisModule_TryAlloc)(bytes))?.as_ptr());
                    NonNull::new(api!(RedisModule_Calloc)(1, bytes))?
                }
            };
            HELD.fetch_add(len.into(), Ordering::Relaxed);
            Some(Self::within(base, len))
        }
    }

    /// # Safety
    /// `base` must be an allocation of the server's, with `len + 1` initialised lines, that nobody else owns.
    unsafe fn within(base: NonNull<c_void>, len: u32) -> Self {
        let padding = base.addr().get().wrapping_neg() % LINE;
        // SAFETY: the padding is less than the spare line.
        Self { start: unsafe { base.byte_add(padding) }.cast(), len, padding: padding as u8 }
    }

    fn base(&self) -> *mut c_void {
        self.start.as_ptr().wrapping_byte_sub(self.padding.into()).cast()
    }

    #[inline]
    pub fn as_slice(&self) -> &[[u8; LINE]] {
        // SAFETY: `start` is followed by `len` initialised lines that we own.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }

    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [[u8; LINE]] {
        // SAFETY: as in `as_slice`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len as usize) }
    }

    pub fn defragment(&mut self, defrag: &Defrag) {
        // SAFETY: the allocation is ours. Once moved, it holds the lines at the old padding, and both the old
        // and the new padding leave room for them. The old allocation is gone, so it must not be dropped.
        unsafe {
            if let Some(base) = defrag.relocate(self.base()) {
                let moved = Self::within(base, self.len);
                moved.start.copy_from(base.byte_add(self.padding.into()).cast(), self.len as usize);
                std::mem::forget(std::mem::replace(self, moved));
            }
        }
    }

    /// Starts to bring a line into the processor's cache.
    #[inline(always)]
    pub fn prefetch(line: &[u8; LINE]) {
        prefetch(line.as_ptr());
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        HELD.fetch_sub(self.len.into(), Ordering::Relaxed);
        // SAFETY: the allocation is ours, and is freed once.
        unsafe { api!(RedisModule_Free)(self.base()) }
    }
}
