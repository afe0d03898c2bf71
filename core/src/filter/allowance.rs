//! How much memory a filter may take.

use super::FilterError;

/// No server keeps a key and its expiry in less.
const LEAST_KEY_BYTES: u64 = 32;

/// The limits on a filter at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The largest filter allowed.
    pub cap: u64,
    pub maxmemory: u64,
    /// What is left under `maxmemory`.
    pub free: u64,
    /// What the server is sure to be able to free by evicting keys.
    pub evictable: u64,
    /// What all filters and rebuilds hold already.
    pub filters: u64,
}

impl Allowance {
    /// For replicas and replay, which follow a decision already made.
    pub const UNLIMITED: Self =
        Self { cap: u64::MAX, maxmemory: u64::MAX, free: u64::MAX, evictable: 0, filters: 0 };

    /// Whether a filter of `held` bytes may take `more`.
    ///
    /// A cache that evicts is always full, so free memory alone would never let a filter be built or grow
    /// there. It may displace up to half of what can be evicted, but only while it stays within a quarter of
    /// `maxmemory`, and all filters together within half, which leaves one such filter room for its rebuild.
    pub fn admit(&self, held: u64, more: u64) -> Result<(), FilterError> {
        let bytes = held.saturating_add(more);
        let displaced = more.saturating_sub(self.free);
        let modest = displaced <= self.evictable / 2
            && bytes <= self.maxmemory / 4
            && self.filters.saturating_add(more) <= self.maxmemory / 2;
        if bytes > self.cap {
            Err(FilterError::TooLarge { bytes, cap: self.cap })
        } else if displaced > 0 && !modest {
            Err(FilterError::NoRoom { bytes: more })
        } else {
            Ok(())
        }
    }

    /// The allowance once filters have given back this many bytes.
    pub(super) fn after_freeing(self, bytes: u64) -> Self {
        Self { free: self.free.saturating_add(bytes), filters: self.filters.saturating_sub(bytes), ..self }
    }
}

/// Which keys a server evicts.
#[derive(Clone, Copy, Debug)]
pub enum Eviction {
    Never,
    AnyKey,
    ExpiringKeys(KeyCounts),
}

/// The keys of all databases.
#[derive(Clone, Copy, Debug)]
pub struct KeyCounts {
    pub all: u64,
    pub expiring: u64,
    pub filters: u64,
}

impl Eviction {
    /// The least that it can free, when the keys other than filters hold `data` bytes.
    ///
    /// A server doesn't know how its memory is split between keys with an expiry and keys without, and a
    /// single one without may hold nearly all of it. Filters are taken to have none.
    pub fn sure_to_free(self, data: u64) -> u64 {
        match self {
            Self::Never => 0,
            Self::AnyKey => data,
            Self::ExpiringKeys(keys) if keys.expiring > 0 && keys.expiring + keys.filters >= keys.all => data,
            Self::ExpiringKeys(keys) => data.min(keys.expiring * LEAST_KEY_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_counts_what_is_already_held() {
        let allowance = Allowance { cap: 100, ..Allowance::UNLIMITED };
        assert_eq!(allowance.admit(60, 40), Ok(()));
        assert_eq!(allowance.admit(60, 41), Err(FilterError::TooLarge { bytes: 101, cap: 100 }));
    }

    #[test]
    fn only_a_modest_filter_may_displace_other_keys() {
        let strict = Allowance { maxmemory: 1000, free: 10, ..Allowance::UNLIMITED };
        assert_eq!(strict.admit(500, 10), Ok(()));
        assert_eq!(strict.admit(0, 11), Err(FilterError::NoRoom { bytes: 11 }));
        let evicting = Allowance { evictable: 900, ..strict };
        assert_eq!(evicting.admit(50, 200), Ok(()));
        assert_eq!(evicting.admit(51, 200), Err(FilterError::NoRoom { bytes: 200 }));
        assert_eq!(Allowance { filters: 300, ..evicting }.admit(0, 200), Ok(()));
        assert!(Allowance { filters: 301, ..evicting }.admit(0, 200).is_err());
        assert_eq!(Allowance { evictable: 380, ..evicting }.admit(0, 200), Ok(()));
        assert!(Allowance { evictable: 379, ..evicting }.admit(0, 200).is_err());
    }

    #[test]
    fn one_key_with_no_expiry_may_hold_nearly_everything() {
        let sure = |all, expiring, filters| {
            Eviction::ExpiringKeys(KeyCounts { all, expiring, filters }).sure_to_free(1 << 20)
        };
        assert_eq!([sure(100, 100, 0), sure(102, 100, 2)], [1 << 20; 2]);
        assert_eq!([sure(101, 100, 0), sure(103, 100, 2)], [100 * LEAST_KEY_BYTES; 2]);
        assert_eq!(sure(2, 0, 2), 0);
    }
}
