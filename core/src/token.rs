//! Tokens describe themselves, so that a key needs no list of the overrun tokens that may still fill it.
//!
//! A token is a grant's serial number, time and stamp, signed together with the identity of the key's record.
//! It is therefore worthless on another key, in another database, and to another process.

use base64_simd::{AsOut, URL_SAFE_NO_PAD};
use siphasher::sip::SipHasher13;

use crate::tags::Stamp;
use crate::time::Instant;

/// Numbers grants, waiters and records in the order in which they came.
pub(crate) type Serial = u64;

const TEXT: usize = 43;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub(crate) serial: Serial,
    pub(crate) granted_at: Instant,
    pub(crate) stamp: Stamp,
    signature: u64,
}

impl Token {
    pub fn to_text(&self) -> [u8; TEXT] {
        let words = [self.signature, self.serial, self.granted_at.millis(), self.stamp].map(u64::to_le_bytes);
        let mut text = [0; TEXT];
        _ = URL_SAFE_NO_PAD.encode(words.as_flattened(), text[..].as_out());
        text
    }
}

/// Holds the process's secret.
pub(crate) struct Signer(SipHasher13);

impl Signer {
    pub fn new(secret: &[u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(secret))
    }

    pub fn issue(&self, record: Serial, serial: Serial, granted_at: Instant, stamp: Stamp) -> Token {
        Token {
            serial,
            granted_at,
            stamp,
            signature: self.sign([record, serial, granted_at.millis(), stamp]),
        }
    }

    /// The token that `text` spells, if it was issued for `record`.
    pub fn verify(&self, record: Serial, text: &[u8]) -> Option<Token> {
        let mut words = [[0; 8]; 4];
        if text.len() != TEXT || URL_SAFE_NO_PAD.decode(text, words.as_flattened_mut().as_out()).is_err() {
            return None;
        }
        let [signature, serial, granted_at, stamp] = words.map(u64::from_le_bytes);
        let token = Token { serial, granted_at: Instant::from_millis(granted_at), stamp, signature };
        (signature == self.sign([record, serial, granted_at, stamp])).then_some(token)
    }

    fn sign(&self, words: [u64; 4]) -> u64 {
        self.0.hash(words.map(u64::to_le_bytes).as_flattened())
    }
}
