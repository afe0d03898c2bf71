package cacheshield

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
)

const (
	tagsPerCommand = 10_000
	// The primaries of this many keys are asked first, and their replies name the rest.
	seedKeys = 16
)

type nodeSet map[*node]bool

// keepCommon leaves the nodes that are in both sets. A nil set stands for all nodes.
func (s nodeSet) keepCommon(other nodeSet) nodeSet {
	if s == nil {
		return other
	}
	if other != nil {
		maps.DeleteFunc(s, func(n *node, _ bool) bool { return !other[n] })
	}
	return s
}

func (s *Shield) appendTags(args []any, tags []string) []any {
	args = append(args, len(tags))
	for _, tag := range tags {
		args = append(args, s.prefix+tag)
	}
	return args
}

// sendTags invalidates tags everywhere. With an error, it returns the primaries that got them all.
func (s *Shield) sendTags(ctx context.Context, how manner, tags []string, inv invalidation) (nodeSet, error) {
	// In the first round, an entry on one shard can be rebuilt from one that another has yet to drop.
	rounds := 1
	if s.servers.cluster != nil {
		rounds = 2
	}
	for range rounds {
		var reached nodeSet
		var failure error
		for chunk := range slices.Chunk(tags, tagsPerCommand) {
			args := append(s.appendTags([]any{"CACHE.INVALIDATETAGS"}, chunk), inv.args()...)
			got, err := s.servers.broadcast(ctx, how, args)
			if err != nil && !errors.Is(err, ErrUnavailable) {
				return nil, err
			}
			reached, failure = reached.keepCommon(got), cmp.Or(failure, err)
		}
		if failure != nil {
			return reached, failure
		}
	}
	return nil, nil
}

// broadcast sends CACHE.INVALIDATETAGS to every primary that any primary knows of.
func (s *servers) broadcast(ctx context.Context, how manner, args []any) (nodeSet, error) {
	reached, answered := nodeSet{}, map[string]bool{}
	named, asked := map[string]*node{}, map[*node]*request{}
	var wave []*request
	ask := func(n *node) {
		if asked[n] == nil {
			asked[n] = &request{node: n, args: args}
			wave = append(wave, asked[n])
		}
	}
	for i := range seedKeys {
		n, err := s.primary(ctx, strconv.Itoa(i))
		if err != nil {
			return reached, err
		}
		ask(n)
	}
	var failure error
	for len(wave) > 0 {
		s.send(ctx, how, wave)
		if err := refusal(wave); err != nil {
			return reached, err
		}
		for _, r := range wave {
			if r.err != nil {
				failure = r.err
				continue
			}
			reached[r.node], answered[text(item(r.reply, 0))] = true, true
			for _, other := range list(item(r.reply, 1)) {
				if s.cluster == nil {
					return reached, invalid("the server is one shard of a cluster, so tags need a cluster client")
				}
				named[text(item(other, 0))] = s.neighbour(r.node, text(item(other, 1)), strconv.FormatInt(number(item(other, 2)), 10))
			}
		}
		wave = nil
		for id, n := range named {
			if !answered[id] {
				ask(n)
			}
		}
	}
	if len(reached) == 0 {
		return reached, failure
	}
	// A node that failed matters only if it is still a primary.
	for id, n := range named {
		if !answered[id] {
			return reached, cmp.Or(asked[n].err, unavailable(n.addr, errors.New("another node has its address")))
		}
	}
	return reached, nil
}
