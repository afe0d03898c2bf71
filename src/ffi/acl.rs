//! Checks names that aren't a command's keys against the caller's key patterns.

use std::ffi::CStr;
use std::ptr::null_mut;

use redis_module::raw;

use super::{Context, OK, OwnedString};

impl Context<'_> {
    /// The first of `names` that the caller may not write as a key.
    ///
    /// The server names the user of a connection only. For a script, or another module, it is asked to run
    /// `command`, which must write its first argument and refuse an empty second one.
    pub fn first_unwritable<'n>(&mut self, names: &[&'n [u8]], command: &CStr) -> Option<&'n [u8]> {
        if names.is_empty() {
            return None;
        }
        let mut names = names.iter().copied();
        // SAFETY: the context is valid. The user and its name are null, or ours to free, and outlive their uses.
        unsafe {
            let name = api!(RedisModule_GetClientUserNameById)(self.raw, self.client_id());
            if name.is_null() {
                let nothing = OwnedString::new(b"");
                return names
                    .find(|name| self.denies(command, &[OwnedString::new(name).arg(), nothing.arg()]));
            }
            let user = api!(RedisModule_GetModuleUserFromUserName)(name);
            api!(RedisModule_FreeString)(null_mut(), name);
            if user.is_null() {
                return names.next();
            }
            let access = raw::REDISMODULE_CMD_KEY_UPDATE.cast_signed();
            let check = api!(RedisModule_ACLCheckKeyPermissions);
            let denied = names.find(|name| check(user, OwnedString::new(name).arg().raw(), access) != OK);
            api!(RedisModule_FreeModuleUser)(user);
            denied
        }
    }
}
