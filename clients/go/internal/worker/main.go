// Command worker makes the calls that a scenario asks for, as JSON lines. See clients/tests/apps.py.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"sync"

	cacheshield "cacheshield.invalid/cacheshield.git/clients/go"
	"github.com/redis/go-redis/v9/logging"
)

type message map[string]any

func (m message) has(name string) bool     { _, ok := m[name]; return ok }
func (m message) text(name string) string  { s, _ := m[name].(string); return s }
func (m message) number(name string) int   { n, _ := m[name].(float64); return int(n) }
func (m message) part(name string) message { p, _ := m[name].(map[string]any); return p }

var (
	output  sync.Mutex
	cancels sync.Map // By call id.
)

func say(m message) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(m); err != nil {
		log.Fatal(err)
	}
}

func main() {
	logging.Disable()
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, math.MaxInt32)
	for lines.Scan() {
		obey(parse(lines.Bytes()))
	}
}

// parse also reads the two values that Python writes and JSON lacks.
func parse(line []byte) (order message) {
	var special any
	for word, number := range map[string]float64{"[NaN]": math.NaN(), "[Infinity]": math.Inf(1)} {
		if bytes.Contains(line, []byte(word)) {
			line, special = bytes.Replace(line, []byte(word), []byte("0"), 1), []any{number}
		}
	}
	if err := json.Unmarshal(line, &order); err != nil {
		log.Fatal(err)
	}
	if special != nil {
		order["returns"] = special
	}
	return order
}

func obey(order message) {
	switch {
	case order.has("load"):
		running, _ := loads.Load(order.number("load"))
		running.(*load).obey(order)
	case order["op"] == "cancel":
		cancel, _ := cancels.Load(order.number("call"))
		cancel.(context.CancelFunc)()
	default:
		start(context.Background(), order)
	}
}

func start(ctx context.Context, call message) {
	ctx, cancel := context.WithCancel(ctx)
	cancels.Store(call.number("id"), cancel)
	if call.has("tenant") {
		ctx = context.WithValue(ctx, tenantKey{}, call["tenant"])
	}
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				say(message{"answer": call["id"], "error": nameOf(cause), "message": fmt.Sprint(cause)})
			}
		}()
		value, err := perform(ctx, call)
		if err != nil {
			panic(err)
		}
		say(message{"answer": call["id"], "value": value})
	}()
}

var errorNames = []struct {
	err  error
	name string
}{
	{cacheshield.ErrLimitFull, "LimitFullError"},
	{cacheshield.ErrOriginFailed, "OriginFailedError"},
	{cacheshield.ErrRecursiveLoad, "RecursiveLoadError"},
	{cacheshield.ErrUnavailable, "UnavailableError"},
	{cacheshield.ErrModuleMissing, "ModuleMissingError"},
	{cacheshield.ErrInvalid, "BadInput"},
	{context.DeadlineExceeded, "ShieldTimeoutError"},
	{context.Canceled, "Cancelled"},
	{errUntypable, "BadInput"},
	{errLoader, "LoaderError"},
	{errNoRow, "NotFound"},
}

func nameOf(cause any) string {
	err, isError := cause.(error)
	if !isError {
		return "Panic"
	}
	for _, each := range errorNames {
		if errors.Is(err, each.err) {
			return each.name
		}
	}
	return "ShieldError"
}
