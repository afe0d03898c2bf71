//! What the fuzz targets share.

/// Runs `body`, and fails if it ever holds more memory than `input` justifies.
pub fn within_budget(input: &[u8], body: impl FnOnce()) {
    let held = allocation_counter::measure(body).bytes_max;
    assert!(held <= 4 * input.len() as u64 + 32 * 1024, "{held} bytes for an input of {}", input.len());
}
