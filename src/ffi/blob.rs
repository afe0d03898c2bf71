//! Bytes in one allocation behind a thin pointer, which is all that a key has room for.
//!
//! The allocation starts with the length as a `u16`. `u16::MAX` there means that a `usize` follows with it.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, slice_from_raw_parts_mut};

use super::datatype::Pointer;

const LONG: u16 = u16::MAX;

pub struct Blob(NonNull<u8>);

impl Blob {
    pub fn concat(head: &[u8], tail: &[u8]) -> Self {
        let len = head.len() + tail.len();
        let short = u16::try_from(len).unwrap_or(LONG);
        let (short_bytes, long_bytes) = (short.to_ne_bytes(), len.to_ne_bytes());
        let parts = [&short_bytes[..], if short == LONG { &long_bytes[..] } else { &[] }, head, tail];
        // SAFETY: the allocation is as long as the parts that are copied into it, one after another.
        unsafe {
            let start = api!(RedisModule_Alloc)(parts.iter().map(|part| part.len()).sum()).cast::<u8>();
            let start = NonNull::new(start).expect("the server aborts rather than return no memory");
            let mut end = start;
            for part in parts {
                end.as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len());
                end = end.add(part.len());
            }
            Self(start)
        }
    }
}

// SAFETY: the pointer is a whole allocation of the server's, and holds no pointer into itself.
unsafe impl Pointer for Blob {
    type Target = [u8];

    fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).0.as_ptr().cast()
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: it came from `into_raw`.
        Self(unsafe { NonNull::new_unchecked(raw.cast()) })
    }

    #[inline]
    unsafe fn target(raw: *mut c_void) -> *mut [u8] {
        // SAFETY: `concat` wrote the length in this way, and that many bytes after it.
        unsafe {
            let rest = raw.cast::<u16>().add(1);
            match raw.cast::<u16>().read_unaligned() {
                LONG => {
                    let long = rest.cast::<usize>();
                    slice_from_raw_parts_mut(long.add(1).cast(), long.read_unaligned())
                }
                short => slice_from_raw_parts_mut(rest.cast(), short.into()),
            }
        }
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the server's allocator works on any thread.
        unsafe { api!(RedisModule_Free)(self.0.as_ptr().cast()) }
    }
}
