//! The application: cache-aside with plain commands, or with the module.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::database::{HOT_QUERY_SECONDS, Origin, POOL};
use super::traffic::{HOT, HOT_EXPIRY, MASS_EXPIRY, PRODUCTS, row};
use crate::wire::Wire;

/// The plain design's negative entry.
const ABSENT: &str = "-";
const TTL_SECONDS: u32 = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Design {
    Plain,
    Module,
}

impl Design {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "GET and SET",
            Self::Module => "Cacheshield",
        }
    }
}

pub struct App<'a> {
    pub design: Design,
    pub origin: &'a Origin,
}

impl App<'_> {
    /// What the application does when it finds the cache empty: the module's design builds its filter.
    pub fn prepare(&self, cache: &mut Wire) -> Result<()> {
        if self.design == Design::Module {
            let token: String = cache.call(&format!("CACHE.BF.BEGIN ids 0.01 {}", PRODUCTS + 1))?;
            let ids: Vec<String> = self.origin.ids()?.iter().map(i32::to_string).collect();
            cache.run(&format!("CACHE.BF.MADD ids {}", ids.join(" ")))?;
            ensure!(
                cache.call::<bool>(&format!("CACHE.BF.COMMIT ids {token}"))?,
                "the filter's build was void"
            );
        }
        Ok(())
    }

    /// Leaves the cache as a warm-up would have, had it run almost one ttl ago. So the module's jitter is
    /// its default, a tenth of the whole ttl.
    pub fn warm(&self, cache: &mut Wire) -> Result<()> {
        let ids = (1..=PRODUCTS).chain([HOT]);
        for id in ids.clone() {
            let value = row(id).expect("these ids exist");
            let left = if id == HOT { HOT_EXPIRY } else { MASS_EXPIRY } * 1e3;
            cache.send(&match self.design {
                Design::Plain => format!("SET product:{id} {value} PX {left}"),
                Design::Module if id == HOT => {
                    format!("CACHE.SETJ product:{id} {value} {left}ms JITTER 0 STALE 30s DELTA {HOT_QUERY_SECONDS}s")
                }
                Design::Module => {
                    format!("CACHE.SETJ product:{id} {value} {left}ms JITTER {}s STALE 30s DELTA 10ms", TTL_SECONDS / 10)
                }
            })?;
        }
        ids.into_iter().try_for_each(|_| cache.receive().map(drop))
    }

    /// Answers one request, and checks the answer.
    pub fn serve(&self, cache: &mut Wire, id: i32) -> Result<()> {
        let answer = match self.design {
            Design::Plain => self.plain(cache, id)?,
            Design::Module => self.shielded(cache, id)?,
        };
        ensure!(answer == row(id), "product {id} came back as {answer:?}");
        Ok(())
    }

    fn plain(&self, cache: &mut Wire, id: i32) -> Result<Option<String>> {
        if let Some(cached) = cache.call::<Option<String>>(&format!("GET product:{id}"))? {
            return Ok(Some(cached).filter(|cached| cached != ABSENT));
        }
        let loaded = self.origin.product(id)?;
        cache.run(&format!("SET product:{id} {} EX {TTL_SECONDS}", loaded.as_deref().unwrap_or(ABSENT)))?;
        Ok(loaded)
    }

    /// The caller that gets a token loads before it answers, even if it was given a value too.
    fn shielded(&self, cache: &mut Wire, id: i32) -> Result<Option<String>> {
        let read = format!("CACHE.GETGUARD product:{id} ids {id} BETA 1 WAIT 5s LIMIT db {POOL}");
        loop {
            let (state, value, token, ms): (String, Option<String>, Option<String>, u64) =
                cache.call(&read)?;
            if let Some(token) = token {
                let loaded = self.origin.product(id)?;
                cache.run(&match &loaded {
                    Some(value) => {
                        format!("CACHE.SETJ product:{id} {value} {TTL_SECONDS} STALE 30s TOKEN {token}")
                    }
                    None => format!("CACHE.SETNULL product:{id} TOKEN {token}"),
                })?;
                return Ok(loaded);
            }
            match state.as_str() {
                "hit" | "stale" | "null" => return Ok(value),
                "wait" | "busy" => std::thread::sleep(Duration::from_millis(ms)),
                _ => bail!("product {id} is {state}"),
            }
        }
    }
}
