//! Waiting for a condition rather than for a length of time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before the rig calls it stuck. Generous, because test machines are noisy.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `condition` holds. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Polls until `probe` gives a value, and returns it. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn eventually_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}
