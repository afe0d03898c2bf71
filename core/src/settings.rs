//! The defaults and caps that an operator can set, each declared once.

use crate::error::Result;
use crate::jitter::Jitter;
use crate::protocol::values::{self, Duration};
use crate::time::Span;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub lease: Span,
    pub jitter: Jitter,
    pub null_ttl: Span,
    pub delta: Span,
    pub slow_load: Span,
    pub max_negative_entries: u64,
    pub max_tag_memory: u64,
    pub max_copy_memory: u64,
    pub max_filter_size: u64,
    pub build_timeout: Span,
}

/// One `CONFIG` parameter, named without the module's prefix.
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
}

pub enum Kind {
    /// Text that `set` parses; it changes nothing when it fails.
    Text { default: &'static str, set: fn(&mut Settings, &[u8]) -> Result<()> },
    /// A whole number, which the server parses.
    Count { default: u64, field: fn(&mut Settings) -> &mut u64 },
    /// A size, which the server parses with its units (`512mb`).
    Bytes { default: u64, field: fn(&mut Settings) -> &mut u64 },
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "lease",
        kind: Kind::Text {
            default: "10s",
            set: |settings, text| Duration::LEASE.parse("lease", text).map(|span| settings.lease = span),
        },
    },
    Setting {
        name: "jitter",
        kind: Kind::Text {
            default: "10%",
            set: |settings, text| values::jitter("jitter", text).map(|jitter| settings.jitter = jitter),
        },
    },
    Setting {
        name: "null-ttl",
        kind: Kind::Text {
            default: "30s",
            set: |settings, text| {
                Duration::NULL_TTL.parse("null-ttl", text).map(|span| settings.null_ttl = span)
            },
        },
    },
    Setting {
        name: "delta",
        kind: Kind::Text {
            default: "100ms",
            set: |settings, text| Duration::ANY.parse("delta", text).map(|span| settings.delta = span),
        },
    },
    Setting {
        name: "slow-load",
        kind: Kind::Text {
            default: "1s",
            set: |settings, text| {
                Duration::POSITIVE.parse("slow-load", text).map(|span| settings.slow_load = span)
            },
        },
    },
    Setting {
        name: "max-negative-entries",
        kind: Kind::Count { default: 1_000_000, field: |settings| &mut settings.max_negative_entries },
    },
    Setting {
        name: "max-tag-memory",
        kind: Kind::Bytes { default: 48 << 20, field: |settings| &mut settings.max_tag_memory },
    },
    Setting {
        name: "max-copy-memory",
        kind: Kind::Bytes { default: 64 << 20, field: |settings| &mut settings.max_copy_memory },
    },
    Setting {
        name: "max-filter-size",
        kind: Kind::Bytes { default: 512 << 20, field: |settings| &mut settings.max_filter_size },
    },
    Setting {
        name: "build-timeout",
        kind: Kind::Text {
            default: "1h",
            set: |settings, text| {
                Duration::POSITIVE.parse("build-timeout", text).map(|span| settings.build_timeout = span)
            },
        },
    },
];

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self {
            lease: Span::ZERO,
            jitter: Jitter::Fixed(Span::ZERO),
            null_ttl: Span::ZERO,
            delta: Span::ZERO,
            slow_load: Span::ZERO,
            max_negative_entries: 0,
            max_tag_memory: 0,
            max_copy_memory: 0,
            max_filter_size: 0,
            build_timeout: Span::ZERO,
        };
        for setting in SETTINGS {
            match setting.kind {
                Kind::Text { default, set } => {
                    set(&mut settings, default.as_bytes()).expect("the default is valid")
                }
                Kind::Count { default, field } | Kind::Bytes { default, field } => {
                    *field(&mut settings) = default
                }
            }
        }
        settings
    }
}
