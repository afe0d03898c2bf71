//! Builds on a virtual clock: when one is wanted, what voids it, and what is left afterwards.

use cacheshield_core::cache::{Cache, Caller};
use cacheshield_core::filter::{
    Allowance, Build, BuildToken, Distrust, Filter, Guard, Heap, Journal, Plan, Present, Screened, Spec,
    SweepSchedule, TrustEpochs,
};
use cacheshield_core::request::KeyRef;
use cacheshield_core::time::{Instant, Span};

use crate::at;

fn ms(ms: u64) -> Present<'static> {
    at(TrustEpochs::new().of(0), Instant::from_millis(ms))
}

fn plan(capacity: u64) -> Plan {
    Spec::new(1e-9, capacity, 2).unwrap().plan(1)
}

fn build_until(ms: u64) -> Build {
    Build { token: BuildToken::draw(&mut rand::rng()), deadline: Instant::from_millis(ms), inbox: None }
}

fn first_build(capacity: u64, build: Build) -> Filter<Heap> {
    Filter::first_build(plan(capacity), build, ms(0).epoch, Allowance::UNLIMITED, &mut Journal::default())
        .unwrap()
}

fn begin(filter: &mut Filter<Heap>, build: Build) {
    let journal = &mut Journal::default();
    filter.review(ms(0), journal).unwrap().begin(plan(5000), build, Allowance::UNLIMITED, journal).unwrap();
}

fn commit(filter: &mut Filter<Heap>, build: Build, present: Present) -> bool {
    let journal = &mut Journal::default();
    filter.review(present, journal).unwrap().commit(build.token.text(), journal)
}

fn ids(count: u32) -> Vec<[u8; 4]> {
    (0..count).map(u32::to_le_bytes).collect()
}

/// Answers how many were new.
fn add(filter: &mut Filter<Heap>, ids: &[[u8; 4]], allowance: Allowance) -> usize {
    let (journal, mut new) = (&mut Journal::default(), 0);
    let items = ids.iter().map(|id| &id[..]);
    let filter = filter.review(ms(0), journal).unwrap();
    filter.add(items, || allowance, journal, |is_new| new += usize::from(is_new)).unwrap();
    new
}

fn screen(filter: &Filter<Heap>, ids: &[[u8; 4]]) -> Screened {
    Guard::new(Some(filter), ms(0).epoch).screen(ids.iter().map(|id| &id[..]), |_| {})
}

fn swept(filter: &mut Filter<Heap>, present: Present) -> Journal<Heap> {
    let mut journal = Journal::default();
    filter.sweep(present, &mut journal);
    journal
}

#[test]
fn older_counts_from_the_commit() {
    let build = build_until(1000);
    let mut filter = first_build(10, build);
    let wants = |filter: &mut Filter<Heap>, now, older| {
        filter.review(ms(now), &mut Journal::default()).unwrap().wants_build(false, Some(older))
    };
    assert!(wants(&mut filter, 0, Span::FOREVER));
    assert_eq!(filter.standing.age(ms(100)), None);
    assert!(commit(&mut filter, build, ms(500)));
    assert_eq!(filter.standing.age(ms(700)), Some(Span::from_millis(200)));
    let second = Span::from_secs(1);
    for (now, older, wanted) in [
        (500, Span::ZERO, true),
        (400, second, false),
        (1499, second, false),
        (1500, second, true),
        (1 << 60, Span::FOREVER, false),
    ] {
        assert_eq!(wants(&mut filter, now, older), wanted, "at {now} ms");
    }
}

#[test]
fn a_stray_filter_takes_no_memory_from_its_first_build() {
    let mut filter =
        Filter::create(Spec::default().plan(1), Allowance::UNLIMITED, &mut Journal::default()).unwrap();
    let build = build_until(1000);
    begin(&mut filter, build);
    let before = filter.memory();
    add(&mut filter, &ids(5000), Allowance::UNLIMITED);
    assert_eq!(filter.memory(), before);
    assert_eq!(add(&mut filter, &ids(5000), Allowance::UNLIMITED), 0);
    assert!(commit(&mut filter, build, ms(0)));
    assert_eq!(screen(&filter, &ids(5100)), Screened { rejected: 100, bypassed: 0 });
}

#[test]
fn an_old_filter_that_cannot_grow_loses_its_trust_but_not_its_rebuild() {
    let (old, new) = (build_until(1000), build_until(1000));
    let mut filter = first_build(10, old);
    assert!(commit(&mut filter, old, ms(0)));
    begin(&mut filter, new);
    assert_eq!(add(&mut filter, &ids(5000), Allowance { free: 0, ..Allowance::UNLIMITED }), 5000);
    assert_eq!(filter.standing.trust(ms(0).epoch), Err(Distrust::AddFailed));
    assert_eq!(screen(&filter, &ids(5100)), Screened { rejected: 0, bypassed: 5100 });
    assert!(commit(&mut filter, new, ms(0)));
    assert_eq!(screen(&filter, &ids(5100)), Screened { rejected: 100, bypassed: 0 });
}

#[test]
fn a_sweep_deletes_a_first_build_only_if_nobody_can_have_used_it() {
    let build = build_until(1000);
    let mut filter = first_build(10, build);
    assert_eq!(filter.sweep_due(Instant::PAST), Some(build.deadline));
    assert!(swept(&mut filter, ms(999)).is_empty());
    assert!(swept(&mut filter, ms(1000)).delete_key);

    let (mut committed, mut renamed) = (first_build(10, build), first_build(10, build));
    assert!(commit(&mut committed, build, ms(0)));
    renamed.standing.distrust(Distrust::Moved);
    let mut epochs = TrustEpochs::new();
    epochs.role_changed();
    let promoted_again = at(epochs.of(0), build.deadline);
    for (mut filter, present) in
        [(committed, ms(1000)), (renamed, ms(1000)), (first_build(10, build), promoted_again)]
    {
        assert!(swept(&mut filter, present).is_empty());
        assert_eq!(filter.sweep_due(present.now), None);
    }
}

#[test]
fn a_rebuild_is_swept_once_its_inbox_has_closed() {
    let (mut cache, name) = (Cache::new(&mut rand::rng()), b"0123456789abcdef");
    cache
        .listen(
            cacheshield_core::request::Listen { inbox: name, copies: None },
            Caller { client: 1, can_block: true },
            Instant::PAST,
        )
        .unwrap();
    let (old, new) = (build_until(1), Build { inbox: cache.inbox(name), ..build_until(60_000) });
    let mut filter = first_build(10, old);
    assert!(commit(&mut filter, old, ms(0)));
    begin(&mut filter, new);
    assert_eq!(filter.sweep_due(Instant::PAST), Some(Instant::from_millis(1000)));
    assert!(swept(&mut filter, Present { is_open: &|inbox| cache.is_open(inbox), ..ms(1000) }).is_empty());

    cache.disconnected(1, Instant::from_millis(1500));
    let journal = swept(&mut filter, Present { is_open: &|inbox| cache.is_open(inbox), ..ms(2000) });
    assert_eq!((journal.retired.len(), journal.delete_key), (1, false));
    assert!(!commit(&mut filter, new, ms(2000)));
    assert_eq!(screen(&filter, &ids(10)), Screened { rejected: 10, bypassed: 0 });
}

#[test]
fn the_schedule_holds_one_time_for_each_key() {
    let mut schedule = SweepSchedule::new();
    let key = |db, name| KeyRef { db, name };
    for (db, name, due) in
        [(0, b"a", 10), (0, b"b", 20), (0, b"a", 30), (1, b"a", 40), (2, b"a", 50), (3, b"a", 5)]
    {
        schedule.set(key(db, name), Some(Instant::from_millis(due)));
    }
    schedule.set(key(0, b"b"), None);
    schedule.forget(|key| key.db == 3);
    assert_eq!(schedule.take_due(Instant::from_millis(29)), None);
    assert_eq!(schedule.take_due(Instant::from_millis(30)), Some((0, b"a".to_vec())));
    schedule.swapped(1, 7);
    assert_eq!(schedule.take_due(Instant::PAST), Some((7, b"a".to_vec())));
    assert_eq!(schedule.next_due(), Some(Instant::from_millis(50)));
    schedule.role_changed();
    assert_eq!(schedule.take_due(Instant::PAST), Some((2, b"a".to_vec())));
    assert_eq!(schedule.next_due(), None);
}
