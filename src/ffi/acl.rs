//! Checks names that aren't a command's keys against the caller's key patterns.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::{Context, OK, OwnedString};

impl Context<'_> {
    /// The first of `names` that the caller may not give `command` as its key.
    ///
    /// The server names the user of a connection only. For a script, or another module, it is asked to run
    /// `command`, which must refuse two empty arguments after its key.
    pub fn first_denied<'n>(&mut self, command: &CStr, names: &[&'n [u8]]) -> Option<&'n [u8]> {
        if names.is_empty() {
            return None;
        }
        let (mut names, nothing) = (names.iter().copied(), OwnedString::new(b""));
        // SAFETY: the context is valid. The user and its name are null, or ours to free, and outlive their uses.
        unsafe {
            let name = api!(RedisModule_GetClientUserNameById)(self.raw, self.client_id());
            if name.is_null() {
                return names.find(|name| {
                    self.denies(command, &[OwnedString::new(name).arg(), nothing.arg(), nothing.arg()])
                });
            }
            let user = api!(RedisModule_GetModuleUserFromUserName)(name);
            api!(RedisModule_FreeString)(null_mut(), name);
            if user.is_null() {
                return names.next();
            }
            let command = OwnedString::new(command.to_bytes());
            let denied = names.find(|name| {
                let key = OwnedString::new(name);
                let mut words = [&command, &key, &nothing, &nothing].map(|word| word.arg().raw());
                api!(RedisModule_ACLCheckCommandPermissions)(user, words.as_mut_ptr(), 4) != OK
            });
            api!(RedisModule_FreeModuleUser)(user);
            denied
        }
    }
}
