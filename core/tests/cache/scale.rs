//! Events that touch the whole book are spread over many steps, and are safe in the meantime.

use cacheshield_core::reply::State::Miss;
use cacheshield_core::time::Span;

use crate::host::Host;

const LEASES: usize = 20_000;

fn crowded(options: &str) -> (Host, Vec<String>) {
    let mut host = Host::new(1);
    let tokens = (0..LEASES).map(|key| host.token(1, &key.to_string(), options)).collect();
    (host, tokens)
}

#[test]
fn a_connections_leases_end_a_few_at_a_time() {
    let (mut host, _) = crowded("AUTORELEASE");
    host.cache.disconnected(1, host.now);
    assert!(host.cache.leases() > LEASES - 100);
    host.tick();
    assert!(host.cache.is_idle());
}

#[test]
fn a_lease_that_ended_with_many_others_is_taken_over_at_once() {
    let (mut host, _) = crowded("LEASE 1s");
    host.now = host.now + Span::from_secs(1);
    assert_eq!(host.peek(&(LEASES - 1).to_string()).0, Miss);
    assert!(host.cache.leases() > LEASES - 100);
}

#[test]
fn a_swap_voids_every_token_before_the_sweep_has_come() {
    let (mut host, tokens) = crowded("");
    host.cache.keys_changed(cacheshield_core::cache::Scope::Database(0), host.now);
    assert!(host.cache.leases() > LEASES - 100);
    let later = host.token(2, "0", "");
    for (key, token) in tokens.iter().enumerate().step_by(200) {
        assert_eq!(host.setj(&key.to_string(), "old", &format!("60 TOKEN {token}")), 0);
    }
    host.tick();
    assert_eq!(host.cache.leases(), 1);
    assert!(host.setj("0", "new", &format!("60 TOKEN {later}")) > 0);
}

#[test]
fn holds_outlast_their_keys_up_to_a_share_of_memory() {
    let mut host = Host::new(1);
    host.cache.memory_limit = 100 << 10;
    for key in 0..200 {
        host.invalidate(&key.to_string(), "HOLD 1s");
        host.del(&key.to_string());
    }
    assert_eq!([host.setj("99", "v", "60 JITTER 0"), host.setj("100", "v", "60 JITTER 0")], [1000, 60_000]);
    host.pass(1000);
    assert!(host.cache.is_idle());
}
