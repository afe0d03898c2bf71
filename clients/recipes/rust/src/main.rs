//! Cacheshield's read loop on redis-rs.
//!
//! As a program it caches the output of a shell command: `cargo run -p recipe 127.0.0.1:6379 today date`

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use redis::{Connection, cmd};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Returns `key`'s value, or `None` if the origin has none. Of all the callers that miss it, in any
/// process, one runs `load`. The others wait for it until `deadline`.
fn get_or_load(
    redis: &mut Connection,
    key: &str,
    deadline: Instant,
    load: impl FnOnce() -> Result<Option<Vec<u8>>>,
) -> Result<Option<Vec<u8>>> {
    let left = || deadline.saturating_duration_since(Instant::now());
    loop {
        // This connection is ours alone, so it may block, for less than its read timeout.
        // Leave WAIT out on a `MultiplexedConnection`, where it would hold up every other caller.
        let wait = format!("{}ms", left().as_millis().min(1000));
        let mut read = cmd("CACHE.GETLOCK");
        read.arg(key).arg(&["LEASE", "10s", "WAIT", &wait, "AUTORELEASE"]);
        // A `Vec` first, since a tuple would reject elements that later versions add.
        let mut reply: Vec<redis::Value> = read.query(redis)?;
        reply.truncate(4);
        let (state, value, token, ms): (String, Option<Vec<u8>>, Option<String>, i64) =
            redis::from_redis_value(redis::Value::Array(reply))?;

        // Whoever gets a token loads, whatever the state.
        if let Some(token) = token {
            let loaded = load();
            settle(redis, key, &token, &loaded);
            return loaded.or_else(|error| value.map(Some).ok_or(error));
        }
        match state.as_str() {
            "hit" | "stale" | "null" => return Ok(value),
            "failed" => return Err("the origin failed a moment ago".into()),
            _ if left().is_zero() => return Err(format!("timed out waiting for {key}").into()),
            // "wait" or "busy": `ms` says when to ask again.
            _ => std::thread::sleep(left().min(Duration::from_millis(ms.try_into()?))),
        }
    }
}

/// Tells the server how a load ended. A refused fill (0) needs nothing: the key changed meanwhile.
fn settle(redis: &mut Connection, key: &str, token: &str, loaded: &Result<Option<Vec<u8>>>) {
    let sent = match loaded {
        Ok(Some(value)) => {
            cmd("CACHE.SETJ").arg(key).arg(value).arg(&["60s", "STALE", "5m", "TOKEN", token]).exec(redis)
        }
        Ok(None) => cmd("CACHE.SETNULL").arg(&[key, "30s", "TOKEN", token]).exec(redis),
        Err(_) => cmd("CACHE.RELEASE").arg(&[key, token, "BACKOFF", "2s"]).exec(redis),
    };
    // Out of memory, say. If the release fails too, the connection is gone and AUTORELEASE ends the lease.
    if let Err(error) = sent {
        eprintln!("{key} was not cached: {error}");
        let _ = cmd("CACHE.RELEASE").arg(&[key, token]).exec(redis);
    }
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let [_, address, key, command] = &args[..] else {
        return Err("usage: recipe HOST:PORT KEY COMMAND".into());
    };
    let mut redis = redis::Client::open(format!("redis://{address}"))?.get_connection()?;
    redis.set_read_timeout(Some(Duration::from_secs(5)))?;

    let value = get_or_load(&mut redis, key, Instant::now() + Duration::from_secs(5), || {
        let output = Command::new("sh").args(["-c", command]).output()?;
        if !output.status.success() {
            return Err(output.status.to_string().into());
        }
        Ok(Some(output.stdout).filter(|bytes| !bytes.is_empty()))
    })?;
    Ok(std::io::stdout().write_all(value.as_deref().unwrap_or(b"(not found)\n"))?)
}
