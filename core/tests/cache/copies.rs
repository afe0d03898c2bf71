//! Processes that keep copies by the rules of docs/inbox.md, beside writers that change keys in every way.

use std::collections::BTreeMap;

use cacheshield_core::reply::Notices;
use cacheshield_core::time::{Instant, Span};
use rand::prelude::*;

use crate::host::Host;

const READERS: [u64; 3] = [1, 2, 3];

#[derive(Default)]
struct Process {
    notices: u64,
    /// Each key's value, and when the copy runs out.
    copies: BTreeMap<String, (String, Instant)>,
}

fn start(seed: u64) -> Host {
    let mut host = Host::new(seed);
    host.copies = Some(Span::from_secs(1));
    READERS.into_iter().for_each(|reader| host.listen(reader).unwrap());
    host.notices.clear();
    host
}

impl Process {
    fn hear(&mut self, notices: &Notices) {
        if notices.count != self.notices + notices.keys.len() as u64 {
            self.copies.clear();
        }
        self.notices = notices.count;
        for key in &notices.keys {
            self.copies.remove(str::from_utf8(key).unwrap());
        }
    }
}

fn change(host: &mut Host, rng: &mut StdRng, key: &str, value: &str) {
    let tag = rng.random_range(0..6);
    match rng.random_range(0..40) {
        0..24 => _ = host.setj(key, value, &format!("90s TAGS 2 t{tag} t{}", tag / 2)),
        24..26 => _ = host.setnull(key, "1m"),
        26..28 => host.set(key, value, host.now + Span::from_secs(60)),
        28..30 => host.del(key),
        30..32 => _ = host.invalidate(key, ["", "STALE 1m"].choose(rng).unwrap()),
        32..35 => host.invalidate_tags(&format!("1 t{tag} {}", ["", "STALE 1m"].choose(rng).unwrap())),
        35 if rng.random_bool(0.2) => host.flush(),
        _ => host.pass(*[1, 300, 9000].choose(rng).unwrap()),
    }
}

#[test]
fn no_copy_differs_from_the_server_once_its_inbox_has_been_read() {
    let mut checked = 0;
    for seed in 0..60 {
        let (mut host, mut rng) = (start(seed), StdRng::seed_from_u64(seed));
        let budget = [2000, 1 << 20][seed as usize % 2];
        host.cache.settings.max_copy_memory = budget as u64;
        let mut processes: BTreeMap<_, _> = READERS.map(|reader| (reader, Process::default())).into();
        for step in 0..600 {
            let (key, &reader) = (format!("k{}", rng.random_range(0..16)), READERS.choose(&mut rng).unwrap());
            if rng.random_bool(0.3) {
                change(&mut host, &mut rng, &key, &step.to_string());
            } else if let Some((value, keep)) = host.keep(reader, &key, "") {
                assert!(keep.session.is_some());
                processes.get_mut(&reader).unwrap().copies.insert(key, (value, host.now + keep.time));
            }
            host.pass(1);
            host.notices
                .drain(..)
                .for_each(|(reader, notices)| processes.get_mut(&reader).unwrap().hear(&notices));
            assert!(host.cache.copy_memory() <= budget + 1000);
            let copies = processes.values().flat_map(|process| &process.copies);
            for (key, (value, _)) in copies.filter(|(_, (_, end))| *end > host.now).collect::<Vec<_>>() {
                assert_eq!(host.fresh(key).as_ref(), Some(value), "seed {seed}, step {step}, {key}");
                checked += 1;
            }
        }
        READERS.into_iter().for_each(|reader| host.cache.disconnected(reader, host.now));
        host.pass(700_000);
        assert!(host.cache.is_idle() && host.cache.copy_memory() == 0);
    }
    assert!(checked > 100_000, "{checked}");
}

#[test]
fn only_who_has_a_copy_hears_and_only_once() {
    let mut host = start(1);
    host.setj("k", "v", "1h TAGS 1 lamp");
    host.setj("other", "v", "1h STALE 1h");
    for (reader, key) in [(1, "k"), (1, "k"), (2, "other")] {
        host.keep(reader, key, "").unwrap();
    }
    host.token(9, "k", "REFRESH");
    host.pass(1);
    assert_eq!(host.notices, [], "a refresh's lease changes no value");
    host.invalidate_tags("1 lamp");
    host.del("k");
    host.pass(1);
    let heard: Vec<_> = host.notices.iter().map(|(reader, notices)| (*reader, notices.count)).collect();
    assert_eq!(heard, [(1, 1)]);
}

#[test]
fn a_copy_ends_in_time_for_an_early_refresh() {
    let mut host = start(1);
    host.setj("k", "v", "10s JITTER 0 DELTA 100ms");
    let mut life = |options| host.keep(1, "k", options).map(|(_, keep)| keep.time.millis());
    assert_eq!([life(""), life("BETA 1")], [Some(10_000), Some(9500)]);
    host.pass(9500);
    assert_eq!(host.keep(1, "k", "BETA 1"), None);
}

#[test]
fn a_tag_on_many_copies_and_a_reader_who_falls_behind_end_them_all() {
    let mut host = start(1);
    let name = |number| format!("{number:0200}");
    let copy_all = |host: &mut Host| {
        for number in 0..10_000 {
            host.setj(&name(number), "v", "1h TAGS 1 all");
            host.keep(1, &name(number), "").unwrap();
        }
    };
    copy_all(&mut host);
    host.invalidate_tags("1 all");
    host.pass(1);
    assert!(host.notices.drain(..).all(|(_, notices)| notices.count == 1 && notices.keys.is_empty()));

    host.setj("other", "v", "1h STALE 1h");
    host.keep(1, "other", "").unwrap();
    host.invalidate_tags("1 all");
    host.pass(1);
    assert_eq!((&host.notices[..], host.cache.copied_keys()), (&[][..], 1), "a repeat ends no other copy");

    copy_all(&mut host);
    (0..10_000).for_each(|number| host.del(&name(number)));
    host.pass(1);
    assert!(matches!(&host.notices[..], [(1, Notices { count: 10_001, keys, .. })] if keys.is_empty()));
}
