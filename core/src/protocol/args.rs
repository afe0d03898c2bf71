//! A cursor over a command's arguments.

use crate::error::{Error, Quoted, Result};

/// An option's name.
pub trait Word: Copy {
    fn word(self) -> &'static str;
}

/// Declares a command's options as an enum, so that whatever handles them is checked to handle all.
macro_rules! words {
    ($(#[$about:meta])* $visibility:vis enum $name:ident { $($variant:ident = $word:literal),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name { $($variant),* }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            pub const fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),* }
            }
        }

        impl $crate::protocol::args::Word for $name {
            #[inline]
            fn word(self) -> &'static str {
                self.word()
            }
        }
    };
}
pub(crate) use words;

/// The arguments that are still unread. `A` is whatever the host keeps an argument in.
pub struct Args<'a, A>(&'a [A]);

impl<'a, A: AsRef<[u8]>> Args<'a, A> {
    #[inline]
    pub fn new(args: &'a [A]) -> Self {
        Self(args)
    }

    #[inline]
    pub fn rest(&self) -> &'a [A] {
        self.0
    }

    /// The next argument, which an error calls `name`.
    #[inline]
    pub fn next(&mut self, name: &'static str) -> Result<&'a A> {
        match self.0.split_off_first() {
            Some(arg) => Ok(arg),
            None => Err(Error::Missing(name)),
        }
    }

    #[inline]
    pub fn bytes(&mut self, name: &'static str) -> Result<&'a [u8]> {
        self.next(name).map(AsRef::as_ref)
    }

    /// The value that follows the option `word`.
    #[inline]
    pub fn value(&mut self, word: &'static str) -> Result<&'a [u8]> {
        self.bytes(word).map_err(|_| Error::MissingValue(word))
    }

    /// The format version of an internal command, which must be one of those `known`.
    pub fn version(&mut self, known: &[&[u8]]) -> Result<&'a [u8]> {
        let given = self.bytes("version")?;
        if known.contains(&given) { Ok(given) } else { Err(Error::UnknownVersion(Quoted::new(given))) }
    }

    /// The next `count` arguments, if there are that many.
    pub fn take(&mut self, count: usize) -> Option<&'a [A]> {
        self.0.split_off(..count)
    }

    /// Reads the rest as options: each of `words` (at most 64) once at most, in any case and order.
    /// `each` reads the values that belong to its word.
    #[inline]
    pub fn options<W: Word>(
        mut self,
        words: &[W],
        mut each: impl FnMut(W, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut seen = 0u64;
        while let Some(given) = self.0.split_off_first() {
            let given = given.as_ref();
            let index = position(words, given).ok_or_else(|| Error::UnknownOption(Quoted::new(given)))?;
            if seen & (1 << index) != 0 {
                return Err(Error::RepeatedOption(words[index].word()));
            }
            seen |= 1 << index;
            each(words[index], &mut self)?;
        }
        Ok(())
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> Result<()> {
        self.0.first().map_or(Ok(()), |given| Err(Error::UnknownOption(Quoted::new(given.as_ref()))))
    }
}

/// Which of `words` is `given`, in any case.
#[inline]
pub fn position<W: Word>(words: &[W], given: &[u8]) -> Option<usize> {
    words.iter().position(|word| word.word().as_bytes().eq_ignore_ascii_case(given))
}
