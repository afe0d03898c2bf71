//! The filter type: how the server saves, copies, moves and frees a filter.
//!
//! An RDB holds the header, the number of chunks and the chunks. A rewritten AOF holds a `Load` and a
//! `Chunk` for each. The layouts are those of [`cacheshield_core::filter`].

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;

use cacheshield_core::filter::{
    self, Block, Chunk, Distrust, FORMAT_VERSION, FORMAT_VERSION_TEXT, FilterChange, Mover,
};
use cacheshield_core::request::KeyRef;
use lazy_static::lazy_static;

use super::state::SCHEDULE;
use crate::ffi::{Context, Defrag, Digest, Lines, Loader, Lock, Native, Registration, Rewriter, Saver};

/// The command that changes a filter on replicas and in the AOF.
pub const APPLY: &CStr = c"CACHE.BF.APPLY";

/// Freeing this much takes about as long as handing it to another thread.
const LARGE: usize = 1 << 20;

pub type NativeFilter = filter::Filter<Lines>;
type NativeBloom = filter::Bloom<Lines>;

/// Filters are freed on other threads too.
static FILTERS: AtomicU64 = AtomicU64::new(0);

/// How many filters the server holds.
pub(super) fn filters() -> u64 {
    FILTERS.load(Ordering::Relaxed)
}

/// Frees bits that a key has let go of, off the main thread if that would take long.
#[cold]
pub(super) fn free(retired: Vec<NativeBloom>) {
    lazy_static! {
        /// One thread for good: Valkey adds up a counter for each that ever freed memory, in every command.
        static ref FREER: Sender<Vec<NativeBloom>> = {
            let (sender, receiver) = mpsc::channel();
            let freer = thread::Builder::new().name("cacheshield-free".into());
            freer.spawn(move || receiver.into_iter().for_each(drop)).ok();
            sender
        };
    }
    if retired.iter().map(NativeBloom::memory).sum::<usize>() >= LARGE {
        // If no thread could be had, they come back in the error, and are freed here.
        FREER.send(retired).ok();
    }
}

impl Chunk for Lines {
    fn zeroed(blocks: usize) -> Option<Self> {
        Self::try_zeroed(blocks)
    }

    #[inline]
    fn blocks(&self) -> &[Block] {
        self.as_slice()
    }

    #[inline]
    fn blocks_mut(&mut self) -> &mut [Block] {
        self.as_mut_slice()
    }

    #[inline(always)]
    fn prefetch(block: &Block) {
        Lines::prefetch(block);
    }
}

impl Mover<Lines> for Defrag {
    fn list<T>(&self, list: &mut Vec<T>) {
        self.vec(list);
    }

    fn chunk(&self, chunk: &mut Lines) {
        chunk.defragment(self);
    }
}

impl Native for NativeFilter {
    type Owned = Box<Self>;
    const NAME: &'static CStr = c"cshield-f";
    const VERSION: u8 = FORMAT_VERSION;

    #[inline]
    fn registration() -> &'static Registration {
        static REGISTRATION: Registration = Registration::new();
        &REGISTRATION
    }

    fn load(_: Lock, _: u8, input: &mut Loader) -> Option<Box<Self>> {
        let mut filter = input.bytes(Self::from_header)?.ok()?;
        for _ in 0..input.bytes(|count| count.try_into().map(u64::from_le_bytes).ok())?? {
            input.bytes(|chunk| filter.push_chunk(chunk))?.ok()?;
        }
        Some(Box::new(filter))
    }

    fn save(_: Lock, filter: &Self, out: &mut Saver) {
        out.bytes(&filter.header());
        out.bytes(&filter.chunk_count().to_le_bytes());
        filter.chunks().for_each(|chunk| out.bytes(chunk));
    }

    fn rewrite(_: Lock, filter: &Self, key: &[u8], out: &mut Rewriter) {
        let mut emit = |change: FilterChange, data: &[u8]| {
            out.command(APPLY, &[key, FORMAT_VERSION_TEXT, &change.encode(), data])
        };
        emit(FilterChange::Load, &filter.header());
        filter.chunks().zip(0..).for_each(|(chunk, index)| emit(FilterChange::Chunk(index), chunk));
    }

    fn digest(_: Lock, filter: &Self, out: &mut Digest) {
        out.bytes(&filter.header());
        filter.chunks().for_each(|chunk| out.bytes(chunk));
    }

    fn copy(filter: &Self) -> Option<Box<Self>> {
        filter.copy().ok().map(Box::new)
    }

    /// If the value lives on, it does so under another name.
    fn unlinked(ctx: &Context, db: u32, name: &[u8], filter: &mut Self) {
        SCHEDULE.with(ctx.lock(), |schedule| schedule.set(KeyRef { db, name }, None));
        filter.standing.distrust(Distrust::Moved);
    }

    fn extra_size(filter: &Self) -> usize {
        filter.memory()
    }

    fn free_effort(filter: &Self) -> usize {
        1 + filter.memory() / (LARGE / 64)
    }

    fn defragment(filter: &mut Self, defrag: &Defrag) {
        filter.relocate(defrag);
    }

    fn adopted(_: &Self) {
        FILTERS.fetch_add(1, Ordering::Relaxed);
    }

    fn freed(_: &Self) {
        FILTERS.fetch_sub(1, Ordering::Relaxed);
    }
}
