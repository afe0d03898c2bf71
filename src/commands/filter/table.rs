//! Every filter command, declared once.
//!
//! Adds are not `Grow`: one that the server refused for memory would never reach the module, and would leave
//! a trusted filter without its id. They check for room themselves when they need some.

use cacheshield_core::protocol::filter::{BeginOption, InsertOption, ReserveOption};

use super::{bloom, builds, describe, guard};
use crate::commands::table::{LOCK_KEY, READ_KEY, READ_OPTIONS, WRITE_KEY, with_read_options};
use crate::ffi::{Access, Command, Handler, KeyUse, Param};

const RATE: Param = Param::number("error_rate");
const CAPACITY: Param = Param::integer("capacity");
const EXPANSION: Param = Param::integer("expansion").option(ReserveOption::Expansion.word());
const NONSCALING: Param = Param::flag(ReserveOption::NonScaling.word());
const DURATION: Param = Param::text("duration");
const ITEM: Param = Param::text("item");

const PER_LAYER: &str = "O(L) for L layers";
const PER_ITEM: &str = "O(N*L) for N items and L layers";
const PER_BYTE: &str = "O(N) in the filter's size";

/// The commands that RedisBloom has too, under these names less `CACHE.`.
pub const ALIASED: &[Command] = &[
    Command {
        name: "CACHE.BF.RESERVE",
        summary: "Creates an empty Bloom filter, which is not trusted.",
        complexity: PER_BYTE,
        access: Access::Grow,
        fast: false,
        params: &[WRITE_KEY, RATE, CAPACITY, EXPANSION, NONSCALING],
        handler: Handler::new(bloom::reserve),
    },
    Command {
        name: "CACHE.BF.ADD",
        summary: "Adds an item to a filter, which it creates if need be.",
        complexity: PER_LAYER,
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, ITEM],
        handler: Handler::new(bloom::add),
    },
    Command {
        name: "CACHE.BF.MADD",
        summary: "Adds items to a filter, which it creates if need be.",
        complexity: PER_ITEM,
        access: Access::Write,
        fast: false,
        params: &[WRITE_KEY, ITEM.repeated()],
        handler: Handler::new(bloom::madd),
    },
    Command {
        name: "CACHE.BF.INSERT",
        summary: "Adds items to a filter, which it creates as told if need be.",
        complexity: PER_ITEM,
        access: Access::Write,
        fast: false,
        params: &[
            WRITE_KEY,
            CAPACITY.option(InsertOption::Capacity.word()),
            RATE.option(InsertOption::Rate.word()),
            EXPANSION,
            Param::flag(InsertOption::NoCreate.word()),
            NONSCALING,
            ITEM.after(InsertOption::Items.word()).repeated(),
        ],
        handler: Handler::new(bloom::insert),
    },
    Command {
        name: "CACHE.BF.EXISTS",
        summary: "Tells whether an item may have been added to a filter, trusted or not.",
        complexity: PER_LAYER,
        access: Access::Read,
        fast: true,
        params: &[READ_KEY, ITEM],
        handler: Handler::new(bloom::exists),
    },
    Command {
        name: "CACHE.BF.MEXISTS",
        summary: "Tells whether each item may have been added to a filter, trusted or not.",
        complexity: PER_ITEM,
        access: Access::Read,
        fast: false,
        params: &[READ_KEY, ITEM.repeated()],
        handler: Handler::new(bloom::mexists),
    },
    Command {
        name: "CACHE.BF.CARD",
        summary: "Returns how many items were new to a filter when they were added.",
        complexity: PER_LAYER,
        access: Access::Read,
        fast: true,
        params: &[READ_KEY],
        handler: Handler::new(describe::card),
    },
    Command {
        name: "CACHE.BF.INFO",
        summary: "Returns a filter's capacity, size, layers, items and expansion, or one of them.",
        complexity: PER_LAYER,
        access: Access::Read,
        fast: true,
        params: &[READ_KEY, Param::text("field").optional()],
        handler: Handler::new(describe::info),
    },
];

pub const GUARD_COMMANDS: &[Command] = &[
    Command {
        name: "CACHE.BF.BEGIN",
        summary: "Starts to build or rebuild a filter, and returns the build's token.",
        complexity: PER_BYTE,
        access: Access::Grow,
        fast: false,
        params: &[
            WRITE_KEY,
            RATE,
            CAPACITY,
            Param::flag(BeginOption::Yield.word()),
            DURATION.option(BeginOption::Timeout.word()),
            DURATION.option(BeginOption::Older.word()),
            Param::text("id").option(BeginOption::Inbox.word()),
        ],
        handler: Handler::new(builds::begin),
    },
    Command {
        name: "CACHE.BF.COMMIT",
        summary: "Puts a complete build in force and trusts it.",
        complexity: "O(1)",
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, Param::text("token")],
        handler: Handler::new(builds::commit),
    },
    Command {
        name: "CACHE.BF.ABORT",
        summary: "Gives up a build and frees its memory.",
        complexity: "O(1)",
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, Param::text("token")],
        handler: Handler::new(builds::abort),
    },
    Command {
        name: "CACHE.BF.TRUST",
        summary: "Vouches that a filter holds every id.",
        complexity: "O(1)",
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY],
        handler: Handler::new(builds::trust),
    },
    Command {
        name: "CACHE.BF.CHECK",
        summary: "Returns 0 for each item that a trusted filter rules out, and 1 for every other.",
        complexity: PER_ITEM,
        access: Access::Read,
        fast: false,
        params: &[READ_KEY, ITEM.repeated()],
        handler: Handler::new(guard::check),
    },
    Command {
        name: "CACHE.GETGUARD",
        summary: "Reads as CACHE.GETLOCK does, but asks a filter before it grants a miss.",
        complexity: PER_LAYER,
        access: Access::Lock,
        fast: true,
        params: &with_read_options::<{ 3 + READ_OPTIONS }>(&[
            LOCK_KEY,
            Param::key("filter", KeyUse::Read),
            ITEM,
        ]),
        handler: Handler::new(guard::getguard),
    },
    Command {
        name: "CACHE.BF.APPLY",
        summary: "Internal: changes a filter as a primary decided it.",
        complexity: "O(N) in the size of the change",
        access: Access::Write,
        fast: false,
        params: &[
            WRITE_KEY,
            Param::integer("version"),
            Param::text("change"),
            Param::text("data").optional().repeated(),
        ],
        handler: Handler::new(bloom::apply),
    },
];
