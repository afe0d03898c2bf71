package cacheshield

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

// A Codec turns values into bytes and back. Unmarshal is given a pointer to the call's type.
type Codec interface {
	Marshal(value any) ([]byte, error)
	Unmarshal(data []byte, into any) error
}

// JSON is the default codec. The packages for other languages read and write the same entries.
type JSON struct{}

// Marshal calls [json.Marshal].
func (JSON) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

// Unmarshal calls [json.Unmarshal].
func (JSON) Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into) }

// A valueType handles the values of a call's type, which are held as pointers to it.
type valueType interface {
	encode(codec Codec, pointer any) ([]byte, error)
	decode(codec Codec, data []byte) (any, error)
}

type typeOf[T any] struct{}

func (typeOf[T]) decode(codec Codec, data []byte) (any, error) {
	value := new(T)
	return value, codec.Unmarshal(data, value)
}

func (typeOf[T]) encode(codec Codec, pointer any) ([]byte, error) {
	// Marshalers with pointer receivers are found only through a pointer.
	if _, isJSON := codec.(JSON); isJSON {
		return codec.Marshal(pointer)
	}
	return codec.Marshal(*pointer.(*T))
}

// fragile matches what encoding/json may change without an error: a long number, and its mark for a byte that isn't UTF-8.
var fragile = regexp.MustCompile(`\d{16,}|\\ufffd`)

// checkJSON returns an error if a value that was encoded as data has come back changed.
func checkJSON(data []byte, decoded any) error {
	again, err := json.Marshal(decoded)
	if err != nil || bytes.Equal(data, again) {
		return err
	}
	kept := map[string]bool{}
	for _, part := range fragile.FindAll(again, -1) {
		kept[string(part)] = true
	}
	for _, part := range fragile.FindAll(data, -1) {
		switch {
		case kept[string(part)]:
		case part[0] == '\\':
			return errors.New("a string that isn't UTF-8 would come back changed; make it a []byte")
		default:
			return fmt.Errorf("%s would come back rounded to a float64; give it a field of an integer type", part)
		}
	}
	return nil
}
