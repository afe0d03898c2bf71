//! The commands. A handler parses all of its arguments before it opens a key, so an error changes nothing.

mod batch;
mod describe;
mod edit;
mod filter;
mod inbox;
mod read;
mod table;
mod tags;
mod write;

use crate::ffi::{Command, Setup};

const ACL_CATEGORY: &str = "cacheshield";

/// With `aliases`, the commands that RedisBloom has too are also registered under its names.
pub fn register(setup: &Setup, aliases: bool) -> Result<(), String> {
    let category = setup.acl_category(ACL_CATEGORY).then_some(ACL_CATEGORY);
    for command in [table::COMMANDS, filter::ALIASED, filter::GUARD_COMMANDS].into_iter().flatten() {
        setup.command(command, category)?;
    }
    filter::ALIASED.iter().filter(|_| aliases).try_for_each(|command| {
        let alias = Command { name: command.name.trim_start_matches("CACHE."), ..*command };
        setup
            .command(&alias, category)
            .map_err(|error| format!("{error} Beside RedisBloom, leave bf-aliases off."))
    })
}
