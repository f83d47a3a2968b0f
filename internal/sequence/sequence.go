// Package sequence reads how a call names its sequence. Handles and stubs share it, and so agree.
package sequence

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"strconv"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// The parameters of a call.
const (
	IDParam    = "sequence_id"
	StartParam = "sequence_start"
	EndParam   = "sequence_end"
)

const maxTextBytes = 128

// ID is a number or a text. The zero ID names no sequence.
type ID struct {
	Number uint64
	Text   string
}

// String tells 5 from "5".
func (id ID) String() string {
	if id.Text != "" {
		return strconv.Quote(id.Text)
	}
	return strconv.FormatUint(id.Number, 10)
}

// Key returns the word that a stub publishes for the sequence, which is never zero.
func (id ID) Key() uint64 {
	data := binary.LittleEndian.AppendUint64([]byte{1}, id.Number)
	if id.Text != "" {
		data = append([]byte{2}, id.Text...)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(data) // a hash never fails
	return hash.Sum64() | 1
}

// Mark is a call's place in its sequence.
type Mark struct {
	ID         ID
	Start, End bool
}

// Parse reads a call's parameters. With iterative, a call with no id starts a sequence of its own.
func Parse(model string, call *wire.Extensions, iterative bool) (mark Mark, err error) {
	mark.ID, err = parseID(call.Param(IDParam))
	if err != nil {
		return Mark{}, err
	}
	if mark.ID == (ID{}) && iterative {
		return Mark{Start: true}, nil
	}
	if mark.ID == (ID{}) {
		return Mark{}, fault.New(codes.InvalidArgument,
			"a request to model %q must specify a non-zero or non-empty correlation ID, as the parameter %q", model, IDParam)
	}
	mark.Start, err = parseFlag(call, StartParam)
	if err != nil {
		return Mark{}, err
	}
	mark.End, err = parseFlag(call, EndParam)
	return mark, err
}

func parseID(value any) (ID, error) {
	switch id := value.(type) {
	case nil:
		return ID{}, nil
	case uint64:
		return ID{Number: id}, nil
	case int64:
		return ID{Number: uint64(id)}, nil // gRPC clients have only a signed parameter for an id
	case string:
		if len(id) > maxTextBytes {
			return ID{}, fault.New(codes.Unimplemented, "parameter %q has %d bytes, and cannot be longer than %d characters", IDParam, len(id), maxTextBytes)
		}
		return ID{Text: id}, nil
	}
	return ID{}, fault.New(codes.InvalidArgument, "parameter %q is %v, but must be an integer or a string", IDParam, value)
}

func parseFlag(call *wire.Extensions, key string) (bool, error) {
	value := call.Param(key)
	flag, isBool := value.(bool)
	if value != nil && !isBool {
		return false, fault.New(codes.InvalidArgument, "parameter %q is %.100q, but must be a bool", key, fmt.Sprint(value))
	}
	return flag, nil
}

// ErrNotStarted is for a call whose sequence is not live.
func ErrNotStarted(model string, id ID) error {
	return fault.New(codes.InvalidArgument,
		"sequence %s of model %q has not started, or has ended or expired; a caller must specify the START flag on the first request of the sequence", id, model)
}
