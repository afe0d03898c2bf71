package cacheshield_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
)

func TestALoaderThatPanicsOrExitsLeavesNoLease(t *testing.T) {
	s := newScene(t, cacheshield.Backoff(time.Minute))
	for key, each := range map[string]struct {
		end       func()
		recovered any
	}{"panic": {func() { panic("boom") }, "boom"}, "exit": {runtime.Goexit, nil}} {
		recovered := make(chan any)
		go func() {
			defer func() { recovered <- recover() }()
			_, _ = cacheshield.GetOrLoad(s.ctx, s.Shield, key, func(context.Context) (int, error) { each.end(); return 0, nil })
		}()
		s.equal(<-recovered, each.recovered)
		s.equal(s.ask("CACHE.GETLOCK", key), "failed")
	}
}

func TestABackgroundLoadKeepsTheCallersValuesButNotItsCancellation(t *testing.T) {
	type tenant struct{}
	s := newScene(t, cacheshield.Background(0))
	s.storeStale("k", "old")
	ctx, cancel := context.WithCancel(context.WithValue(s.ctx, tenant{}, "acme"))
	value, err := cacheshield.GetOrLoad(ctx, s.Shield, "k", func(behind context.Context) (string, error) {
		<-ctx.Done()
		return behind.Value(tenant{}).(string), behind.Err()
	})
	cancel()
	s.ok(err)
	s.equal(value, "old")
	s.eventually("the fill", func() bool { return s.ask("CACHE.GET", "k") == "hit" })
	s.equal(s.get("k", "unused"), "acme")
}

func TestABackgroundPanicEndsNeitherTheProcessNorTheOldValue(t *testing.T) {
	s := newScene(t, cacheshield.Background(time.Hour), cacheshield.Backoff(0))
	s.storeStale("k", "old")
	value, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "k", func(context.Context) (string, error) { panic("boom") })
	s.ok(err)
	s.equal(value, "old")
	s.equal(s.get("k", "new"), "new")
}

func TestAMissGivesWhatAHitWould(t *testing.T) {
	type row struct {
		ID     int64
		Secret string `json:"-"`
	}
	s := newScene(t)
	for range 2 {
		value, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "k", returns(row{1<<62 + 1, "hidden"}))
		s.ok(err)
		s.equal(value, row{ID: 1<<62 + 1})
	}
	s.equal(s.get("k", "another type"), "another type")
}

func TestEachValueOfABatchAndEachAbsenceHasItsOwnTags(t *testing.T) {
	s := newScene(t)
	load := func(context.Context, []string) (map[string]int, error) { return map[string]int{"a": 1, "b": 2}, nil }
	tags := cacheshield.TagsFunc(func(key string, n int, found bool) []string { return []string{fmt.Sprint(key, " ", n, found)} })
	values, err := cacheshield.GetMany(s.ctx, s.Shield, []string{"a", "b", "c"}, load, tags, cacheshield.Tags("all"))
	s.ok(err)
	s.equal(fmt.Sprint(values), "map[a:1 b:2]")
	s.equal(s.ask("CACHE.GET", "c"), "null")
	s.ok(s.InvalidateTags(s.ctx, []string{"a 1 true", "c 0 false"}))
	s.equal([3]any{s.ask("CACHE.GET", "a"), s.ask("CACHE.GET", "b"), s.ask("CACHE.GET", "c")}, [3]any{"miss", "hit", "miss"})
	s.ok(s.InvalidateTags(s.ctx, []string{"all"}))
	s.equal(s.ask("CACHE.GET", "b"), "miss")
}

func TestAContextThatOutlivesItsLoaderIsAnOrdinaryOne(t *testing.T) {
	s := newScene(t)
	var kept context.Context
	_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "k", func(ctx context.Context) (string, error) {
		kept = context.WithoutCancel(ctx)
		return "first", nil
	})
	s.ok(err)
	s.ctx = kept
	s.equal(s.get("k", "second"), "first")
}

func TestAnInvalidationGoesAheadAfterItsRequestIsCancelled(t *testing.T) {
	s := newScene(t)
	s.get("k", "old")
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	existed, err := s.Invalidate(ctx, "k")
	s.ok(err)
	s.equal(existed, true)
}

func TestManyGoroutinesLoadEachKeyOnceWithinTheLimit(t *testing.T) {
	s := newScene(t)
	var loads, running, excess atomic.Int64
	var wg sync.WaitGroup
	for i := range 500 {
		wg.Go(func() {
			value, err := cacheshield.GetOrLoad(s.ctx, s.Shield, fmt.Sprint(i%50), func(context.Context) (int, error) {
				defer running.Add(-1)
				if loads.Add(1); running.Add(1) > 4 {
					excess.Add(1)
				}
				time.Sleep(time.Millisecond)
				return i % 50, nil
			}, cacheshield.Limit(s.prefix, 4))
			if err != nil || value != i%50 {
				t.Error(value, err)
			}
		})
	}
	wg.Wait()
	s.equal([2]int64{loads.Load(), excess.Load()}, [2]int64{50, 0})
}

func TestAKeptFilterIsBuiltAgainAfterItsScanPanics(t *testing.T) {
	s := newScene(t)
	scans := 0
	scan := func(_ context.Context, add func(string) error) error {
		if scans++; scans == 1 {
			panic("boom")
		}
		return add("real")
	}
	s.ok(s.KeepFilter(cacheshield.Filter{Name: "ids", Capacity: 1000, Check: 10 * time.Millisecond, Scan: scan}))
	s.eventually("a build", func() bool {
		return fmt.Sprint(s.rdb.Do(s.ctx, "CACHE.BF.CHECK", s.prefix+"ids", "real", "fake").Val()) == "[1 0]"
	})
	_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "k", returns(1), cacheshield.Guard("ids", "fake"))
	s.fails(err, cacheshield.ErrNotFound, `"k"`)
}

func TestTheBridgeStoresOnlyWhatGetCanRead(t *testing.T) {
	s := newScene(t, cacheshield.Bridge(), cacheshield.Stale(time.Hour))
	s.ok(s.rdb.Set(s.ctx, s.prefix+"broken", "{", 0).Err())
	for _, key := range []string{"cold", "broken"} {
		s.equal(s.get(key, "first")+s.get(key, "second"), "firstfirst")
		s.equal(s.rdb.Get(s.ctx, s.prefix+key).Val(), `"first"`)
	}
	s.equal(s.get("tagged", "value", cacheshield.Tags("t")), "value")
	s.ok(s.SetNotFound(s.ctx, "broken"))
	s.storeStale("cold", "old")
	s.equal(s.rdb.Exists(s.ctx, s.prefix+"tagged", s.prefix+"broken", s.prefix+"cold").Val(), int64(0))
}

func TestTheBridgeLoadsDirectlyWhileAnInvalidationIsPending(t *testing.T) {
	var direct atomic.Int64
	s := newScene(t, cacheshield.Bridge(), cacheshield.OnEvent(func(e cacheshield.Event) {
		if e.Kind == cacheshield.EventDirectLoad {
			direct.Add(1)
		}
	}))
	s.ok(s.rdb.Close())
	s.fails(s.InvalidateTags(s.ctx, []string{"t"}), cacheshield.ErrUnavailable, "retried")
	s.equal(s.get("k", "value"), "value")
	s.equal(direct.Load(), int64(1))
	s.fails(s.Close(), cacheshield.ErrUnavailable, "lost")
}

func TestAnIDIsAddedAfterItsRequestHasTimedOut(t *testing.T) {
	s := newScene(t)
	scan := func(context.Context, func(string) error) error { return nil }
	_, err := s.RebuildFilter(s.ctx, cacheshield.Filter{Name: "ids", Capacity: 1000, Scan: scan})
	s.ok(err)
	ctx, cancel := context.WithTimeout(s.ctx, 0)
	defer cancel()
	s.ok(s.AddToFilter(ctx, "ids", "new"))
	s.equal(s.get("k", "value", cacheshield.Guard("ids", "new")), "value")
}

func TestAMissAfterHitsLoadsOnceAndFills(t *testing.T) {
	s := newScene(t)
	for _, key := range []string{"a", "b"} {
		s.equal(s.get(key, "first")+s.get(key, "second")+s.get(key, "third"), "firstfirstfirst")
	}
	s.ok(s.rdb.Set(s.ctx, s.prefix+"broken", "{", 0).Err())
	s.equal(s.get("broken", "first")+s.get("broken", "second"), "firstfirst")
	s.storeStale("a", "old")
	s.equal(s.get("a", "new"), "new")
}
