// Command bench times a hit and a herd beside other libraries, and prints a Markdown table.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

const (
	hitRounds, hitsPerRound = 1000, 50
	herdRounds              = 7
	processes               = 4
	coldKeys, callersPerKey = 100, 2
	loadTime                = 200 * time.Millisecond
)

var sample = product{7, "Desk lamp", 19.5, []string{"light", "office", "sale"}, strings.Repeat("A good lamp. ", 16)}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (c contender) check(key string, load loader) {
	if got := must(c.get(context.Background(), key, load)); got.Description != sample.Description {
		log.Fatalf("%s returned %v", c.name, got)
	}
}

func main() {
	logging.Disable()
	all := contenders(os.Args[1])
	if len(os.Args) > 2 {
		joinHerds(all)
		return
	}
	hits := timeHits(all)
	loads, times := timeHerds(all)
	fmt.Println("| | hit, µs | hit, times bare | herd: loads | herd: last answer, ms |\n| --- | ---: | ---: | ---: | ---: |")
	for i, c := range all {
		ratios := make([]float64, hitRounds)
		for round := range ratios {
			ratios[round] = hits[i][round] / hits[0][round]
		}
		fmt.Printf("| %s | %.1f | %.2f | %d | %d |\n", c.name, median(hits[i]), median(ratios), median(loads[i]), median(times[i]).Milliseconds())
	}
}

// timeHits returns the microseconds of a hit, by contender and round.
func timeHits(all []contender) [][]float64 {
	micros := make([][]float64, len(all))
	load := func(context.Context) (product, error) { return sample, nil }
	for round := range hitRounds {
		for turn := range all {
			i := (round + turn) % len(all)
			key := fmt.Sprint("hit:", i)
			all[i].check(key, load)
			began := time.Now()
			for range hitsPerRound {
				all[i].check(key, load)
			}
			micros[i] = append(micros[i], time.Since(began).Seconds()*1e6/hitsPerRound)
		}
	}
	return micros
}

// timeHerds tells every process at once to begin, and waits for all of them. Round 0 only opens connections.
func timeHerds(all []contender) (loads [][]int, times [][]time.Duration) {
	var orders []io.Writer
	var reports []io.Reader
	for range processes {
		member := exec.Command(must(os.Executable()), os.Args[1], "member")
		member.Stderr = os.Stderr
		order := must(member.StdinPipe())
		orders, reports = append(orders, order), append(reports, must(member.StdoutPipe()))
		must(0, member.Start())
		defer func() { must(0, cmp.Or(order.Close(), member.Wait())) }()
	}
	loads, times = make([][]int, len(all)), make([][]time.Duration, len(all))
	for round := range herdRounds + 1 {
		for i := range all {
			began, total := time.Now(), 0
			must(fmt.Fprintln(io.MultiWriter(orders...), i, round))
			for _, report := range reports {
				var count int
				must(fmt.Fscanln(report, &count))
				total += count
			}
			if round > 0 {
				loads[i], times[i] = append(loads[i], total), append(times[i], time.Since(began))
			}
		}
	}
	return loads, times
}

func joinHerds(all []contender) {
	for {
		var i, round int
		if _, err := fmt.Scanln(&i, &round); err != nil {
			return
		}
		var loads atomic.Int64
		load := func(context.Context) (product, error) {
			loads.Add(1)
			time.Sleep(loadTime)
			return sample, nil
		}
		var wg sync.WaitGroup
		for caller := range coldKeys * callersPerKey {
			wg.Go(func() { all[i].check(fmt.Sprintf("herd:%d:%d:%d", i, round, caller%coldKeys), load) })
		}
		wg.Wait()
		fmt.Println(loads.Load())
	}
}
