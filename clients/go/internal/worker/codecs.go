package main

import (
	"fmt"
	"strings"
)

type shouting struct{}

func (shouting) Marshal(value any) ([]byte, error) {
	return []byte(strings.ToUpper(value.(string))), nil
}

func (shouting) Unmarshal(data []byte, into any) error {
	*into.(*any) = strings.ToLower(string(data))
	return nil
}

type versioned struct{ writes, reads string }

func (v versioned) Marshal(value any) ([]byte, error) {
	return fmt.Appendf(nil, "%s:%s", v.writes, value), nil
}

func (v versioned) Unmarshal(data []byte, into any) error {
	version, value, _ := strings.Cut(string(data), ":")
	if version != v.reads {
		return fmt.Errorf("unknown version %s", version)
	}
	*into.(*any) = value
	return nil
}
