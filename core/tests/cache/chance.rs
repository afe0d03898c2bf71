//! The draws: early refresh and jitter follow their formulas.

use cacheshield_core::look::Look;
use cacheshield_core::request::Read;

use crate::host::Host;

const DRAWS: u32 = 100_000;

fn refresh_rate(host: &mut Host, beta: f64) -> f64 {
    let (stored, read) = (host.stored("k"), Read { beta, ..Read::default() });
    let chosen =
        (0..DRAWS).filter(|_| matches!(host.cache.look(&stored, &read, host.now), Look::Refresh(..)));
    chosen.count() as f64 / f64::from(DRAWS)
}

#[test]
fn early_refresh_fires_at_the_formulas_rate_for_measured_loads() {
    for (load_ms, beta) in [(5, 1), (100, 1), (2000, 1), (100, 3)] {
        for (multiple, expected) in [(1, 0.368), (2, 0.135), (3, 0.050)] {
            let mut host = Host::new(load_ms + multiple);
            let token = host.read(1, "k", "").token.unwrap();
            host.pass(load_ms);
            host.setj("k", "v", &format!("60 JITTER 0 TOKEN {token}"));
            host.pass(60_000 - multiple * load_ms * beta);
            let rate = refresh_rate(&mut host, beta as f64);
            assert!((rate - expected).abs() < 0.006, "{rate} at {multiple} times {load_ms} ms");
        }
    }
}

#[test]
fn a_slow_load_is_not_refreshed_in_the_first_half_of_its_freshness() {
    let mut host = Host::new(1);
    host.setj("k", "v", "1 JITTER 0 DELTA 1h");
    host.pass(499);
    assert_eq!(refresh_rate(&mut host, f64::MAX), 0.0);
    host.pass(1);
    assert!(refresh_rate(&mut host, 1.0) > 0.99);
}

#[test]
fn a_plain_string_is_paced_by_the_setting_and_some_values_never_refresh() {
    let mut host = Host::new(1);
    host.setj("k", "v", "100ms JITTER 0");
    assert!((refresh_rate(&mut host, 1.0) - 0.368).abs() < 0.006);
    assert_eq!(refresh_rate(&mut host, 0.0), 0.0);
    host.setj("k", "v", "FOREVER");
    assert_eq!(refresh_rate(&mut host, f64::MAX), 0.0);
    host.setnull("k", "1ms");
    assert_eq!(refresh_rate(&mut host, f64::MAX), 0.0);
}

#[test]
fn jitter_is_uniform_over_its_whole_range() {
    for options in ["90ms", "90ms JITTER 9ms", "90ms JITTER 10%"] {
        let (mut host, mut counts) = (Host::new(1), [0u32; 10]);
        for _ in 0..DRAWS / 5 {
            counts[usize::try_from(host.setj("k", "v", options) - 90).unwrap()] += 1;
        }
        assert!(counts.iter().all(|count| count.abs_diff(DRAWS / 50) < 180), "{options}: {counts:?}");
    }
}
