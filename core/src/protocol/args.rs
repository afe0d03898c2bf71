//! A cursor over a command's arguments.

use crate::error::{Error, Quoted, Result};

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

    /// The format version of an internal command, which must be `known`.
    pub fn version(&mut self, known: &[u8]) -> Result<()> {
        let given = self.bytes("version")?;
        if given == known { Ok(()) } else { Err(Error::UnknownVersion(Quoted::new(given))) }
    }

    /// The next `count` arguments, if there are that many.
    pub fn take(&mut self, count: usize) -> Option<&'a [A]> {
        self.0.split_off(..count)
    }

    /// Reads the rest as options: each of `words` (at most 64) once at most, in any case and order.
    /// `each` gets the word as `words` spells it, and reads the values that belong to it.
    #[inline]
    pub fn options(
        mut self,
        words: &[&'static str],
        mut each: impl FnMut(&'static str, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut seen = 0u64;
        while let Some(given) = self.0.split_off_first() {
            let given = given.as_ref();
            let index = position(words, given).ok_or_else(|| Error::UnknownOption(Quoted::new(given)))?;
            if seen & (1 << index) != 0 {
                return Err(Error::RepeatedOption(words[index]));
            }
            seen |= 1 << index;
            each(words[index], &mut self)?;
        }
        Ok(())
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> Result<()> {
        self.options(&[], |_, _| Ok(()))
    }
}

/// Which of `words` is `given`, in any case.
#[inline]
pub fn position(words: &[&str], given: &[u8]) -> Option<usize> {
    words.iter().position(|word| word.as_bytes().eq_ignore_ascii_case(given))
}
