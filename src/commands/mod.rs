//! The commands. A handler parses all of its arguments before it opens a key, so an error changes nothing.

mod describe;
mod read;
mod table;
mod write;

use crate::ffi::Setup;

const ACL_CATEGORY: &str = "cacheshield";

pub fn register(setup: &Setup) -> Result<(), String> {
    let category = setup.acl_category(ACL_CATEGORY).then_some(ACL_CATEGORY);
    table::COMMANDS.iter().try_for_each(|command| setup.command(command, category))
}
