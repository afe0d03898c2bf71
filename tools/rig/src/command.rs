//! The ways to write a command.

use redis::{Cmd, ToRedisArgs};

/// Something that can be sent to a server.
///
/// - Text is split at white space: `"CACHE.GETLOCK k LEASE 5s"`, or a `format!` of the like.
/// - A tuple starts with such text, and the rest is sent as it is: `("CACHE.SETJ k", b"a \0 b", 60)`.
///   A slice or `Vec` of arguments in a tuple is spread.
/// - A [`redis::Cmd`] is sent as it is.
pub trait Command {
    fn into_cmd(self) -> Cmd;
}

impl Command for Cmd {
    fn into_cmd(self) -> Cmd {
        self
    }
}

impl Command for &Cmd {
    fn into_cmd(self) -> Cmd {
        self.clone()
    }
}

impl Command for &str {
    fn into_cmd(self) -> Cmd {
        let mut cmd = Cmd::new();
        for word in self.split_whitespace() {
            cmd.arg(word);
        }
        cmd
    }
}

impl Command for &String {
    fn into_cmd(self) -> Cmd {
        self.as_str().into_cmd()
    }
}

impl Command for String {
    fn into_cmd(self) -> Cmd {
        self.as_str().into_cmd()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Words: AsRef<str>, $first: ToRedisArgs, $($rest: ToRedisArgs),*> Command
            for (Words, $first, $($rest),*)
        {
            #[expect(non_snake_case, reason = "each value is named after its type")]
            fn into_cmd(self) -> Cmd {
                let (words, $first, $($rest),*) = self;
                let mut cmd = words.as_ref().into_cmd();
                cmd.arg($first)$(.arg($rest))*;
                cmd
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L);

/// The start of a command, for a failure message.
pub(crate) fn describe(cmd: &Cmd) -> String {
    let words = cmd.args_iter().take(16).map(|arg| match arg {
        redis::Arg::Simple(bytes) => bytes[..bytes.len().min(80)].escape_ascii().to_string(),
        _ => "?".to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}
