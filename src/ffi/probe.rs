//! Questions that the server answers only by running a command.

use std::ffi::CStr;
use std::io::ErrorKind;

use super::{Arg, Context, OwnedString, builtin};

impl Context<'_> {
    /// Whether this node would serve `keys`, which share a slot, rather than redirect the client.
    pub fn serves(&mut self, keys: &[Arg]) -> bool {
        self.call(builtin::EXISTS, c"v", keys, |_| ()).is_ok()
    }

    /// Whether the server would refuse a write to `key` for memory. It runs a write of no bytes to find out.
    pub fn lacks_memory_to_write(&mut self, key: Arg) -> bool {
        let (offset, nothing) = (OwnedString::new(b"0"), OwnedString::new(b""));
        self.call(builtin::SETRANGE, c"Mv", &[key, offset.arg(), nothing.arg()], |_| ())
            == Err(ErrorKind::StorageFull)
    }

    /// The value of one of the server's settings. There is none where `CONFIG` is renamed.
    pub fn setting(&mut self, name: &str) -> Option<String> {
        let (get, name) = (OwnedString::new(b"GET"), OwnedString::new(name.as_bytes()));
        let last_line = |reply: &[u8]| String::from_utf8_lossy(reply).lines().last().map(str::to_owned);
        self.call(c"CONFIG", c"v", &[get.arg(), name.arg()], last_line).ok()?
    }

    /// The reply to `CLUSTER SLOTS`, as text. It is empty where `CLUSTER` is renamed.
    pub(super) fn slot_table(&mut self) -> String {
        let text = |reply: &[u8]| String::from_utf8_lossy(reply).into_owned();
        self.call(c"CLUSTER", c"v", &[OwnedString::new(b"SLOTS").arg()], text).unwrap_or_default()
    }

    /// Whether the caller's ACL forbids the command. If it doesn't, the command runs.
    ///
    /// The API's own permission checks start from the user's name, and asking for that crashes a server
    /// when the caller is another module, which has no user.
    pub fn denies(&mut self, command: &CStr, args: &[Arg]) -> bool {
        self.call(command, c"Cv", args, |_| ()) == Err(ErrorKind::PermissionDenied)
    }

    /// Whether the caller may read the server's own logs of other users' commands. The second is asked
    /// only where the first is renamed.
    pub fn is_admin(&mut self) -> bool {
        let mut answers = [(c"SLOWLOG", b"GET"), (c"ACL", b"LOG")].into_iter().map(|(command, word)| {
            self.call(command, c"Cv", &[OwnedString::new(word).arg(), OwnedString::new(b"0").arg()], |_| ())
        });
        answers.find(|answer| *answer != Err(ErrorKind::NotFound)) == Some(Ok(()))
    }

    /// Those of `clients` that have a reply in their buffer, or are still blocked for one. It finds none
    /// where `CLIENT` is renamed.
    pub fn with_unread_replies(&mut self, clients: &[u64]) -> Vec<u64> {
        let words = [OwnedString::new(b"LIST"), OwnedString::new(b"ID")].into_iter();
        let words: Vec<_> =
            words.chain(clients.iter().map(|&id| OwnedString::from_integer(id.cast_signed()))).collect();
        let args: Vec<_> = words.iter().map(OwnedString::arg).collect();
        let unread = |line: &str| {
            let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name));
            (field("omem=")? != "0" || field("flags=")?.contains('b')).then(|| field("id=")?.parse().ok())?
        };
        let list = |text: &[u8]| String::from_utf8_lossy(text).lines().filter_map(unread).collect();
        self.call(c"CLIENT", c"v", &args, list).unwrap_or_default()
    }

    /// Whether the server has `command`, which must need an argument, so that it doesn't run.
    pub(super) fn knows(&mut self, command: &CStr) -> bool {
        self.call(command, c"v", &[], |_| ()) != Err(ErrorKind::NotFound)
    }

    /// An error is why the server didn't run the command. `read` gets its reply, in RESP2.
    fn call<R>(
        &mut self,
        command: &CStr,
        format: &CStr,
        args: &[Arg],
        read: impl FnOnce(&[u8]) -> R,
    ) -> Result<R, ErrorKind> {
        // SAFETY: the only argument in each format is "v", an array and its length. The reply's text lives until
        // the reply is freed, once.
        unsafe {
            let reply = api!(RedisModule_Call)(
                self.raw,
                command.as_ptr(),
                format.as_ptr(),
                args.as_ptr(),
                args.len(),
            );
            if reply.is_null() {
                return Err(std::io::Error::last_os_error().kind());
            }
            let mut len = 0;
            let text = api!(RedisModule_CallReplyProto)(reply, &mut len);
            let result =
                read(if text.is_null() { &[] } else { std::slice::from_raw_parts(text.cast(), len) });
            api!(RedisModule_FreeCallReply)(reply);
            Ok(result)
        }
    }
}
