package door

import (
	"io"

	"github.com/tensorduct/tensorduct/internal/door/regions"
	"github.com/tensorduct/tensorduct/tensor"
)

// Request is an inference request as it came, by either protocol.
type Request struct {
	Model, Version, ID string
	Params             Params
	Inputs             []Input
	Outputs            []Output
	Delivery           Delivery
	Pass               *Pass
	// Header returns one of the client's headers by its name in lower case, or "".
	Header func(name string) string

	// Describe, if not nil, fills in the inputs that follow from the model's declaration.
	Describe func(*Declaration) error
	// Spool, if not nil, takes the payloads that are still to arrive into ordinary memory.
	Spool func() error
	// Finish, if not nil, checks that the payloads were all that the client sent, and frees the payloads.
	Finish func() error
}

// Delivery is how a request's replies reach the client.
type Delivery int

// The deliveries.
const (
	Unary    Delivery = iota // as the one answer to an HTTP request or an RPC
	Streamed                 // on a stream, at once
	Queued                   // on a stream, after the replies to earlier requests
)

// Input is one input of a request.
type Input struct {
	tensor.Tensor // with a name and a shape, and the rest once validated
	DataTypeName  string
	Params        Params
	Payload       Payload // nil if none came with the request

	sizeBytes int64
	span      regions.Span
}

// Output is one output that a request asks for.
type Output struct {
	Name   string
	Params Params

	classes int64
	span    regions.Span
}

// Payload is a tensor's data in one of the protocol's forms.
type Payload interface {
	// Measure makes the checks that need no memory, and returns the tensor's byte length.
	Measure(t *tensor.Tensor) (int64, error)
	// Fill writes every byte of t's data, in this host's order. Raw bytes come in rawOrder.
	Fill(t tensor.Tensor, rawOrder tensor.ByteOrder) error
}

// RawPayload is bytes that are copied once, from the transport into shared memory.
type RawPayload struct {
	Source    io.Reader
	SizeBytes int64
}

// Measure implements [Payload].
func (p RawPayload) Measure(*tensor.Tensor) (int64, error) { return p.SizeBytes, nil }

// Fill implements [Payload].
func (p RawPayload) Fill(t tensor.Tensor, rawOrder tensor.ByteOrder) error {
	if n, err := io.ReadFull(p.Source, t.Data); err != nil {
		return Invalid("its data ends after %d of %d bytes: %w", n, len(t.Data), err)
	}
	t.Order = rawOrder
	t.ConvertOrder(tensor.NativeOrder)
	return nil
}

// CheckCount holds a payload that comes as a list of elements to the tensor's shape.
func CheckCount(t *tensor.Tensor, count int64) error {
	want, err := t.Shape.Elements()
	if err == nil && want != count {
		return Invalid("it has %d elements, but shape %s has %d", count, t.Shape, want)
	}
	return err
}
