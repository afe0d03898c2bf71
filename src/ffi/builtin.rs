//! The server's own commands that the module replicates or runs. It finds them by name, so
//! `rename-command` hides them from it.

use std::ffi::CStr;

use itertools::Itertools;

use super::Context;

macro_rules! commands {
    ($($name:ident = $text:literal),*) => {
        $(pub const $name: &CStr = $text;)*
        const ALL: &[&CStr] = &[$($name),*];
    };
}

commands!(
    DEL = c"DEL",
    EXISTS = c"EXISTS",
    PERSIST = c"PERSIST",
    PEXPIREAT = c"PEXPIREAT",
    SET = c"SET",
    SETRANGE = c"SETRANGE"
);

/// Names can't change once the server has started, so a check at load holds for good.
pub(super) fn check(ctx: &mut Context) -> Result<(), String> {
    let hidden = ALL.iter().filter(|name| !ctx.knows(name)).map(|name| name.to_string_lossy()).join(", ");
    if hidden.is_empty() {
        return Ok(());
    }
    Err(format!(
        "the module needs commands that rename-command has hidden: {hidden}. \
         Give them their names back, and keep clients from them with an ACL."
    ))
}
