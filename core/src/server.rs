//! Which servers the module runs on.

const NEEDED: &str = "the module needs Redis 7.0.6 or later, or Valkey";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("{NEEDED}, and this server is older than 7.0")]
    TooOld,
    #[error(
        "{NEEDED}: this is 7.0.{0}, whose module API selects the wrong database in client events, \
         which can crash the server"
    )]
    Faulty(u8),
}

/// `version` is `0x00MMmmpp`, which the oldest servers don't tell. Valkey gives that of Redis 7.2.
pub fn check_version(version: Option<u32>) -> Result<(), Unsupported> {
    match version.unwrap_or(0).to_be_bytes() {
        [_, ..7, _, _] => Err(Unsupported::TooOld),
        [_, 7, 0, patch @ ..6] => Err(Unsupported::Faulty(patch)),
        _ => Ok(()),
    }
}
