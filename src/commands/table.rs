//! Every cache command, declared once.
//!
//! Reads that can grant a lease write, since a grant leaves a marker. They are not declared as writes, so that
//! hits are served whenever `GET` would be.

use cacheshield_core::protocol::cache::ReadOption;

use super::{batch, describe, edit, inbox, read, tags, write};
use crate::ffi::{Access, Command, Handler, KeyUse, Param};

pub const READ_KEY: Param = Param::key("key", KeyUse::Read);
pub const LOCK_KEY: Param = Param::key("key", KeyUse::ReadAndUpdate);
pub const WRITE_KEY: Param = Param::key("key", KeyUse::Update);

const DURATION: Param = Param::text("duration");
const JITTER: Param = Param::text("range").option("JITTER");
const STALE: Param = DURATION.option("STALE");
const TOKEN: Param = Param::text("token");
const TAG: Param = Param::text("tag").repeated();
const TAGS: Param = Param::group("tags", &[Param::integer("count"), TAG]).option("TAGS");
const ID: Param = Param::text("id");
const TICKET: Param = Param::integer("ticket");

pub const READ_OPTIONS: usize = ReadOption::ALL.len();
const LOCKING_READ: &[Param] = &with_read_options::<{ 1 + READ_OPTIONS }>(&[LOCK_KEY]);
const CONSTANT: &str = "O(1)";
const PER_WAITER: &str = "O(1), plus O(1) for each waiter that it answers";

pub const COMMANDS: &[Command] = &[
    Command {
        name: "CACHE.GETLOCK",
        summary: "Returns a key's value, or gives one caller the lease to load it.",
        complexity: CONSTANT,
        access: Access::Lock,
        fast: true,
        params: LOCKING_READ,
        handler: Handler::new(read::getlock),
    },
    Command {
        name: "CACHE.XFETCH",
        summary: "Reads as CACHE.GETLOCK does, and picks one caller to refresh a value before it expires.",
        complexity: CONSTANT,
        access: Access::Lock,
        fast: true,
        params: LOCKING_READ,
        handler: Handler::new(read::xfetch),
    },
    Command {
        name: "CACHE.MGETLOCK",
        summary: "Reads several keys, each as CACHE.GETLOCK does.",
        complexity: "O(N) for N keys",
        access: Access::Lock,
        fast: false,
        params: &with_read_options::<{ 2 + READ_OPTIONS }>(&[Param::integer("numkeys"), LOCK_KEY.repeated()]),
        handler: Handler::new(batch::mgetlock),
    },
    Command {
        name: "CACHE.GET",
        summary: "Returns a key's value without taking a lease.",
        complexity: CONSTANT,
        access: Access::Read,
        fast: true,
        params: &[READ_KEY, Param::flag("FRESH")],
        handler: Handler::new(read::get),
    },
    Command {
        name: "CACHE.INBOX",
        summary: "Opens an inbox on this connection, or returns the answers that have arrived in it.",
        complexity: "O(N) for N answers",
        access: Access::Keyless,
        fast: false,
        params: &[ID, DURATION.option("COPIES")],
        handler: Handler::new(inbox::inbox),
    },
    Command {
        name: "CACHE.WITHDRAW",
        summary: "Ends the waits and leases of an inbox's tickets.",
        complexity: "O(N) for N tickets",
        access: Access::Keyless,
        fast: false,
        params: &[ID, TICKET, Param::integer("count").optional()],
        handler: Handler::new(inbox::withdraw),
    },
    Command {
        name: "CACHE.SETJ",
        summary: "Stores a value with a jittered ttl, and hands it to the key's waiters.",
        complexity: PER_WAITER,
        access: Access::Grow,
        fast: true,
        params: &[
            WRITE_KEY,
            Param::text("value"),
            Param::text("ttl"),
            JITTER,
            STALE,
            DURATION.option("DELTA"),
            TOKEN.option("TOKEN"),
            TAGS,
            Param::flag("NX"),
        ],
        handler: Handler::new(write::setj),
    },
    Command {
        name: "CACHE.SETNULL",
        summary: "Records that the origin has nothing for a key, and tells the key's waiters.",
        complexity: PER_WAITER,
        access: Access::Grow,
        fast: true,
        params: &[WRITE_KEY, Param::text("ttl").optional(), JITTER, TOKEN.option("TOKEN"), TAGS],
        handler: Handler::new(write::setnull),
    },
    Command {
        name: "CACHE.EXPIRE",
        summary: "Gives a fresh value a new ttl, with no jitter and no stale window.",
        complexity: CONSTANT,
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, Param::text("ttl")],
        handler: Handler::new(edit::expire),
    },
    Command {
        name: "CACHE.INCRBY",
        summary: "Adds to a fresh value that is a whole number, and keeps its ttl and its tags.",
        complexity: CONSTANT,
        access: Access::Grow,
        fast: true,
        params: &[LOCK_KEY, Param::integer("increment")],
        handler: Handler::new(edit::incrby),
    },
    Command {
        name: "CACHE.RELEASE",
        summary: "Gives up a lease, and with BACKOFF reports that its load failed.",
        complexity: PER_WAITER,
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, TOKEN, DURATION.option("BACKOFF"), DURATION.option("PASS")],
        handler: Handler::new(write::release),
    },
    Command {
        name: "CACHE.EXTEND",
        summary: "Moves the end of a lease.",
        complexity: CONSTANT,
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, TOKEN, DURATION],
        handler: Handler::new(write::extend),
    },
    Command {
        name: "CACHE.INVALIDATE",
        summary: "Drops a key's value or makes it stale, and voids its tokens.",
        complexity: CONSTANT,
        access: Access::Write,
        fast: true,
        params: &[WRITE_KEY, STALE, DURATION.option("HOLD"), Param::text("value").option("IFEQ")],
        handler: Handler::new(write::invalidate),
    },
    Command {
        name: "CACHE.INVALIDATETAGS",
        summary: "Invalidates every entry and every load that has any of the tags.",
        complexity: "O(N) for N tags",
        access: Access::Write,
        fast: true,
        params: &[Param::integer("count"), TAG, STALE, DURATION.option("HOLD"), ID.option("COPIES")],
        handler: Handler::new(tags::invalidate),
    },
    Command {
        name: "CACHE.INFO",
        summary: "Describes an entry or a filter.",
        complexity: CONSTANT,
        access: Access::Read,
        fast: true,
        params: &[READ_KEY],
        handler: Handler::new(describe::info),
    },
    Command {
        name: "CACHE.LOADS",
        summary: "Lists the oldest loads that are running, or the latest that were slow or failed.",
        complexity: "O(N) for N loads listed",
        access: Access::Admin,
        fast: false,
        params: &[Param::text("kind"), Param::integer("count").option("COUNT")],
        handler: Handler::new(describe::loads),
    },
    Command {
        name: "CACHE.RESETSTAT",
        summary: "Resets the counters of INFO cacheshield.",
        complexity: "O(N) for N limits in use",
        access: Access::Admin,
        fast: false,
        params: &[],
        handler: Handler::new(describe::resetstat),
    },
    Command {
        name: "CACHE.APPLY",
        summary: "Internal: stores an entry as a primary decided it.",
        complexity: CONSTANT,
        access: Access::Grow,
        fast: false,
        params: &[
            WRITE_KEY,
            Param::integer("version"),
            Param::text("header"),
            Param::text("value").optional(),
        ],
        handler: Handler::new(write::apply),
    },
    Command {
        name: "CACHE.APPLYTAGS",
        summary: "Internal: invalidates tags as a primary did.",
        complexity: "O(N) for N tags",
        access: Access::Write,
        fast: false,
        params: &[Param::integer("version"), Param::text("record")],
        handler: Handler::new(tags::apply),
    },
];

/// The parameters of a read that can grant a lease: `first`, and then every option.
pub const fn with_read_options<const N: usize>(first: &[Param]) -> [Param; N] {
    const LIMIT: Param = Param::group("limit", &[Param::text("name"), Param::integer("n")]);
    const INBOX: Param = Param::group("inbox", &[ID, TICKET]);
    assert!(N == first.len() + READ_OPTIONS);
    let (mut params, mut index) = ([DURATION; N], 0);
    params.split_at_mut(first.len()).0.copy_from_slice(first);
    while index < READ_OPTIONS {
        let option = ReadOption::ALL[index];
        params[first.len() + index] = match option {
            ReadOption::Lease | ReadOption::Wait | ReadOption::Deadline => DURATION,
            ReadOption::Fresh
            | ReadOption::Refresh
            | ReadOption::Autorelease
            | ReadOption::Queue
            | ReadOption::Keep
            | ReadOption::Brief => Param::flag(option.word()),
            ReadOption::Beta => Param::number("beta"),
            ReadOption::Limit => LIMIT,
            ReadOption::OneLoad => ID,
            ReadOption::Inbox => INBOX,
        }
        .option(option.word());
        index += 1;
    }
    params
}
