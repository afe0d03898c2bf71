//! How a command is declared. Its arity, key positions, ACL rules and `COMMAND DOCS` all follow from this.

use super::Handler;

#[derive(Clone, Copy)]
pub struct Command {
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub access: Access,
    /// Whether it takes constant time, and so is in the ACL category `fast` rather than `slow`.
    pub fast: bool,
    pub params: &'static [Param],
    pub handler: Handler,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Served by replicas and remembered by client tracking.
    Read,
    /// It may write, but is let in even while writes are refused, so it must judge that itself.
    Lock,
    /// A write that is let in when memory is full.
    Write,
    /// A write that is refused when memory is full.
    Grow,
    /// It touches no key, and is for those who may write.
    Keyless,
    Admin,
}

/// What a command does with a key, which decides the permission that it needs.
#[derive(Clone, Copy)]
pub enum KeyUse {
    Read,
    /// Changes the key and reveals nothing of its value.
    Update,
    ReadAndUpdate,
}

#[derive(Clone, Copy)]
pub struct Param {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    /// The word that introduces it.
    pub(super) word: Option<&'static str>,
    pub(super) optional: bool,
    pub(super) repeated: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// When it is repeated, the parameter before it says how many there are, and in a cluster
    /// the handler must check every key but the first.
    Key(KeyUse),
    Text,
    Integer,
    Number,
    /// The word alone.
    Flag,
    Group(&'static [Param]),
}

impl Param {
    const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, word: None, optional: false, repeated: false }
    }

    pub const fn key(name: &'static str, usage: KeyUse) -> Self {
        Self::new(name, Kind::Key(usage))
    }

    pub const fn text(name: &'static str) -> Self {
        Self::new(name, Kind::Text)
    }

    pub const fn integer(name: &'static str) -> Self {
        Self::new(name, Kind::Integer)
    }

    pub const fn number(name: &'static str) -> Self {
        Self::new(name, Kind::Number)
    }

    pub const fn group(name: &'static str, params: &'static [Self]) -> Self {
        Self::new(name, Kind::Group(params))
    }

    /// An option with no value.
    pub const fn flag(word: &'static str) -> Self {
        Self::new(word, Kind::Flag).option(word)
    }

    /// The value of the option `word`.
    pub const fn option(self, word: &'static str) -> Self {
        self.after(word).optional()
    }

    pub const fn after(self, word: &'static str) -> Self {
        Self { word: Some(word), ..self }
    }

    pub const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { repeated: true, ..self }
    }

    /// The fewest arguments that it takes.
    fn fewest(&self) -> usize {
        match self.kind {
            _ if self.optional => 0,
            Kind::Flag => 1,
            Kind::Group(params) => {
                usize::from(self.word.is_some()) + params.iter().map(Self::fewest).sum::<usize>()
            }
            _ => usize::from(self.word.is_some()) + 1,
        }
    }
}

impl Command {
    /// As the server counts it: with the name, and negative for "at least".
    pub(super) fn arity(&self) -> i32 {
        let fewest = 1 + self.params.iter().map(Param::fewest).sum::<usize>() as i32;
        if self.params.iter().any(|param| param.optional || param.repeated) { -fewest } else { fewest }
    }

    /// Each key parameter with its place among the arguments. Keys come before anything of varying length.
    pub(super) fn keys(&self) -> impl Iterator<Item = (i32, &Param, KeyUse)> {
        self.params.iter().zip(1..).filter_map(|(param, place)| match param.kind {
            Kind::Key(usage) => Some((place, param, usage)),
            _ => None,
        })
    }
}
