package door

import (
	"fmt"
	"io"
	"math"

	"github.com/tensorduct/tensorduct/tensor"
)

// request is an inference request as it came, from either door.
type request struct {
	model, version, id string
	params             params
	inputs             []input
	outputs            []output
	streaming          bool
	queued             bool // its reply must wait for earlier ones on its stream
	pass               *pass

	// Any of these may be nil. describe fills in inputs that follow from the model. spool takes
	// payloads that are still to arrive into ordinary memory. finish checks that the payloads
	// were all that the client sent, and frees them.
	describe func(*declaration) error
	spool    func() error
	finish   func() error
}

type input struct {
	tensor.Tensor // with a name and a shape, and the rest once validated
	datatype      string
	params        params
	payload       payload // nil if none came with the request

	sizeBytes int64
	span      span
}

type output struct {
	name   string
	params params

	classes int64
	span    span
}

// payload is a tensor's data in one of the protocol's forms.
type payload interface {
	// measure checks all that it can with no memory, and returns the tensor's byte length.
	measure(t *tensor.Tensor) (int64, error)
	// fill writes every byte of t's data, in this host's order. Raw bytes come in rawOrder.
	fill(t tensor.Tensor, rawOrder tensor.ByteOrder) error
}

// rawPayload is bytes that are copied once, from the transport into shared memory.
type rawPayload struct {
	source    io.Reader
	sizeBytes int64
}

func (p rawPayload) measure(*tensor.Tensor) (int64, error) { return p.sizeBytes, nil }

func (p rawPayload) fill(t tensor.Tensor, rawOrder tensor.ByteOrder) error {
	if n, err := io.ReadFull(p.source, t.Data); err != nil {
		return invalid("its data ends after %d of %d bytes: %w", n, len(t.Data), err)
	}
	t.Order = rawOrder
	t.ConvertOrder(tensor.NativeOrder)
	return nil
}

// checkCount holds a payload that comes as a list of elements to the tensor's shape.
func checkCount(t *tensor.Tensor, count int64) error {
	want, err := t.Shape.Elements()
	if err == nil && want != count {
		return invalid("it has %d elements, but shape %s has %d", count, t.Shape, want)
	}
	return err
}

// params holds bool, int64, uint64, float64 and string values.
type params map[string]any

// param returns the zero value for a key that is not there.
func param[T bool | string](p params, key string) (T, error) {
	value, ok := p[key].(T)
	if !ok && p[key] != nil {
		return value, invalid("parameter %q is %.100q, but must be a %T", key, fmt.Sprint(p[key]), value)
	}
	return value, nil
}

// count returns -1 for a key that is not there.
func (p params) count(key string) (int64, error) {
	switch value := p[key].(type) {
	case nil:
		return -1, nil
	case int64:
		if value >= 0 {
			return value, nil
		}
	case uint64:
		if value <= math.MaxInt64 {
			return int64(value), nil
		}
	}
	return 0, invalid("parameter %q is %.100q, but must be an integer that is not negative", key, fmt.Sprint(p[key]))
}
