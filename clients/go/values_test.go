package cacheshield_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"testing"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
)

func TestABatchThatFailsAsMissingIsNotAbsenceToAnOuterLoader(t *testing.T) {
	for _, failure := range []error{cacheshield.ErrNotFound, sql.ErrNoRows} {
		s := newScene(t, cacheshield.Missing(sql.ErrNoRows))
		_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "outer", func(ctx context.Context) (map[string]int, error) {
			return cacheshield.GetMany(ctx, s.Shield, []string{"a", "b"}, func(context.Context, []string) (map[string]int, error) {
				return nil, failure
			})
		})
		s.equal(err != nil && !errors.Is(err, cacheshield.ErrNotFound), true)
		s.equal(s.ask("CACHE.GET", "outer"), "miss")
	}
}

func TestAbsenceMatchesEveryMissingErrorOnAMissAndOnAHit(t *testing.T) {
	s := newScene(t, cacheshield.Missing(sql.ErrNoRows))
	load := func(context.Context) (int, error) { return 0, sql.ErrNoRows }
	for range 2 {
		_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "k", load, cacheshield.Missing(io.EOF))
		s.fails(err, cacheshield.ErrNotFound, `"k"`)
		s.fails(err, sql.ErrNoRows, `"k"`)
	}
}

func TestANilPointerIsAbsenceButANilSliceIsAValue(t *testing.T) {
	s := newScene(t)
	_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "pointer", returns[*int](nil))
	s.fails(err, cacheshield.ErrNotFound, "pointer")
	_, err = cacheshield.GetOrLoad(s.ctx, s.Shield, "slice", returns[[]int](nil))
	s.ok(err)
	s.equal([2]any{s.ask("CACHE.GET", "pointer"), s.ask("CACHE.GET", "slice")}, [2]any{"null", "hit"})
}

func TestTagsAddUp(t *testing.T) {
	computed := func(tag string) cacheshield.Option {
		return cacheshield.TagsFunc(func(string, any, bool) []string { return []string{tag} })
	}
	s := newScene(t, cacheshield.Tags("a"), computed("b"))
	for _, tag := range []string{"a", "b", "c", "d", "e"} {
		s.equal(s.get("k", tag, cacheshield.Tags("c"), cacheshield.Tags("d"), computed("e")), tag)
		s.ok(s.InvalidateTags(s.ctx, []string{tag}))
		s.equal(s.ask("CACHE.GET", "k"), "miss")
	}
}

func TestAValueThatJSONWouldChangeIsRefused(t *testing.T) {
	s := newScene(t)
	for word, value := range map[string]any{"9007199254740993": int64(1<<53 + 1), "UTF-8": "a\xffb"} {
		_, err := cacheshield.GetOrLoad(s.ctx, s.Shield, "bad"+word, returns(map[string]any{"field": value}))
		s.fails(err, cacheshield.ErrInvalid, word)
		s.equal(s.ask("CACHE.GET", "bad"+word), "miss")
	}
	// As an any, this comes back with its fields in another order, and nothing lost.
	s.ok(cacheshield.Set[any](s.ctx, s.Shield, "reordered", struct{ Z, Y, X any }{1 << 53, 0.1 + 1e-17, "\ufffd \\ufffd"}))
	s.ok(cacheshield.Set(s.ctx, s.Shield, "raw", json.RawMessage(`["\ufffd", 9007199254740993]`)))
}

func TestJSONIsStoredAsPlainCompactText(t *testing.T) {
	s := newScene(t)
	s.ok(cacheshield.Set(s.ctx, s.Shield, "k", map[string]any{"a": "é😀", "b": []any{0, nil, false}}))
	reply, err := s.rdb.Do(s.ctx, "CACHE.GET", s.prefix+"k").Slice()
	s.ok(err)
	s.equal(reply[1], `{"a":"é😀","b":[0,null,false]}`)
}
