//! What the log of tag invalidations remembers, and what it costs.

use cacheshield_core::reply::State;

use crate::host::Host;

fn invalidate_others(host: &mut Host, others: std::ops::Range<u32>) {
    let others: Vec<_> = others.map(|number| format!("other:{number}")).collect();
    for some in others.chunks(1000) {
        host.invalidate_tags(&format!("{} {}", some.len(), some.join(" ")));
    }
}

#[test]
fn an_entry_that_is_read_outlives_the_log_and_an_unread_one_is_dropped() {
    let mut host = Host::new(1);
    host.cache.settings.max_tag_memory = 64 << 10;
    host.setj("read", "v", "1h TAGS 1 lamp");
    host.setj("unread", "v", "1h TAGS 1 lamp");
    assert_eq!(host.cache.tag_memory(), 0);
    for round in 0..50 {
        invalidate_others(&mut host, round * 2000..(round + 1) * 2000);
        assert_eq!(host.peek("read").0, State::Hit);
        assert!(host.cache.tag_memory() <= 68 << 10, "{}", host.cache.tag_memory());
    }
    assert_eq!((host.peek("unread").0, host.cache.stats.tag_drops_forgotten), (State::Miss, 1));
}

/// A promoted replica's entries are such: nobody has read them there.
#[test]
fn by_default_an_unread_entry_outlives_three_million_invalidations() {
    let mut host = Host::new(1);
    for key in 0..1000 {
        host.setj(&format!("k{key}"), "v", &format!("1h TAGS 2 a{key} b{key}"));
    }
    invalidate_others(&mut host, 0..3_000_000);
    let kept = (0..1000).filter(|key| host.peek(&format!("k{key}")).0 == State::Hit).count();
    assert!(kept >= 990 && host.cache.tag_memory() < 64_000_000, "{kept} in {}", host.cache.tag_memory());
}

#[test]
fn entries_from_a_file_are_doubted_until_the_node_has_synced() {
    let mut host = Host::new(1);
    host.setj("tagged", "v", "1h TAGS 1 lamp");
    host.setj("untagged", "v", "1h STALE 1h");
    host.cache.doubt_stamps();
    let serves = |host: &mut Host, key| host.stored(key).at(host.now).content != Default::default();
    assert_eq!([serves(&mut host, "tagged"), serves(&mut host, "untagged")], [false, true]);
    host.cache.synced();
    assert!(serves(&mut host, "tagged"));
}

#[test]
fn a_value_refused_for_its_tags_goes_only_to_who_came_before_its_grant() {
    let mut host = Host::new(1);
    let first = host.token(1, "k", "");
    for waiter in [2, 3] {
        assert_eq!(host.try_read(waiter, "k", "WAIT 1s"), None);
    }
    host.invalidate_tags("1 lamp");
    assert_eq!(host.setj("k", "old", &format!("1h TOKEN {first} TAGS 1 lamp")), 0);
    let second = host.answers[0].1.clone().unwrap().token.unwrap();
    assert_eq!(host.answered(), [(2, State::Miss)]);

    assert_eq!(host.try_read(4, "k", "WAIT 1s"), None);
    host.invalidate_tags("1 lamp");
    assert_eq!(host.setj("k", "newer", &format!("1h TOKEN {second} TAGS 1 lamp")), 0);
    assert_eq!(host.answered(), [(3, State::Hit), (4, State::Miss)]);
}
