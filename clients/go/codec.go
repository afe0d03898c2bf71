package cacheshield

import "encoding/json"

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

func decode[T any](codec Codec, data []byte) (any, error) {
	value := new(T)
	return value, codec.Unmarshal(data, value)
}

func encode[T any](codec Codec, pointer any) ([]byte, error) {
	// Marshalers with pointer receivers are found only through a pointer.
	if _, isJSON := codec.(JSON); isJSON {
		return codec.Marshal(pointer)
	}
	return codec.Marshal(*pointer.(*T))
}
