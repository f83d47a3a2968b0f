package wire

import (
	"cmp"
	"iter"
	"math"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// Extensions follow a record's tensors. A reader skips a type that it does not
// know; of two with the same meaning, the later stands. The zero value is empty.
type Extensions struct{ bytes []byte }

// The types of extension.
const (
	extensionDeadline  = 1
	extensionRequestID = 2
	extensionParameter = 3
	extensionError     = 4
	extensionTiming    = 5
	extensionQueued    = 6
	extensionNames     = 7
	extensionWindow    = 8

	extensionHeaderBytes = 8
	maxExtensionBytes    = 64 << 10 // of the parameters and id that a user adds
	windowBytes          = 4
	maxWindow            = 4096
	queuedBytes          = 16
	maxErrorBytes        = 16 << 10
)

// The types of a parameter's value.
const (
	parameterBool   = 1
	parameterInt    = 2
	parameterUint   = 3
	parameterFloat  = 4
	parameterString = 5

	parameterHeaderBytes = 16
)

// ExtensionBytes returns the extensions as a record holds them.
func (e *Extensions) ExtensionBytes() []byte { return e.bytes }

// HasExtensions reports whether there are any.
func (e *Extensions) HasExtensions() bool { return len(e.bytes) > 0 }

// Reset removes all extensions, and keeps their memory.
func (e *Extensions) Reset() { e.bytes = e.bytes[:0] }

// ParseExtensions checks the end of a record, whose length is a multiple of 8, and takes a copy.
func (e *Extensions) ParseExtensions(in []byte) error {
	err := checkExtensions(in)
	if err == nil {
		e.bytes = append(e.bytes[:0], in...)
	}
	return err
}

// extend adds an extension and returns its zeroed body.
func (e *Extensions) extend(kind uint32, sizeBytes int) []byte {
	e.bytes = le.AppendUint32(le.AppendUint32(e.bytes, kind), uint32(sizeBytes))
	start := len(e.bytes)
	e.bytes = append(e.bytes, make([]byte, Align8(sizeBytes))...)
	return e.bytes[start:][:sizeBytes]
}

func (e *Extensions) checkRoom(what, name string, sizeBytes int) error {
	if total := len(e.bytes) + extensionHeaderBytes + sizeBytes; total > maxExtensionBytes {
		return fault.New(codes.ResourceExhausted, "%s %.100q brings the parameters to %d bytes, the limit is %d; send it as a BYTES tensor",
			what, name, total, maxExtensionBytes)
	}
	return nil
}

// checkExtensions makes the extensions safe to read.
func checkExtensions(rest []byte) error {
	for len(rest) > 0 {
		kind, size := le.Uint32(rest), int(le.Uint32(rest[4:]))
		rest = rest[extensionHeaderBytes:]
		if size > len(rest) {
			return Violation("extension %d states %d bytes, with %d left in the record", kind, size, len(rest))
		}
		if kind == extensionDeadline && size < 8 || kind == extensionTiming && size < 24 ||
			kind == extensionParameter && (size < parameterHeaderBytes || int(le.Uint32(rest[4:])) > size-parameterHeaderBytes) {
			return Violation("extension %d is too short at %d bytes", kind, size)
		}
		if !hasValidText(kind, rest[:size]) {
			return Violation("extension %d has text that is not UTF-8", kind)
		}
		rest = rest[Align8(size):]
	}
	return nil
}

func hasValidText(kind uint32, body []byte) bool {
	if kind != extensionParameter {
		return kind != extensionRequestID && kind != extensionError || utf8.Valid(body)
	}
	valueType, keyEnd := le.Uint32(body), parameterHeaderBytes+int(le.Uint32(body[4:]))
	return valueType < parameterBool || valueType > parameterString ||
		utf8.Valid(body[parameterHeaderBytes:keyEnd]) && (valueType != parameterString || utf8.Valid(body[keyEnd:]))
}

// each yields the body of every extension of a type.
func (e *Extensions) each(kind uint32) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := e.bytes; len(rest) > 0; {
			size := int(le.Uint32(rest[4:]))
			if le.Uint32(rest) == kind && !yield(rest[extensionHeaderBytes:][:size]) {
				return
			}
			rest = rest[extensionHeaderBytes+Align8(size):]
		}
	}
}

func (e *Extensions) last(kind uint32) (body []byte) {
	for body = range e.each(kind) { //nolint:revive // the loop keeps the last
	}
	return body
}

// SetDeadline states when the caller gives up. One that is centuries away is left out.
func (e *Extensions) SetDeadline(deadline time.Time) {
	if deadline.Before(time.Unix(0, math.MaxInt64)) {
		le.PutUint64(e.extend(extensionDeadline, 8), uint64(deadline.UnixNano()))
	}
}

// Window returns the credit that a call starts with.
func (e *Extensions) Window() int64 {
	if body := e.last(extensionWindow); len(body) >= windowBytes {
		if responses := le.Uint32(body); responses > 0 && responses <= maxWindow {
			return int64(responses)
		}
	}
	return Window
}

// Deadline returns the zero time if there is none.
func (e *Extensions) Deadline() time.Time {
	if body := e.last(extensionDeadline); body != nil {
		return time.Unix(0, int64(le.Uint64(body)))
	}
	return time.Time{}
}

// Timing is what a stub says about the execution that answered a call.
type Timing struct {
	// Busy is how long the model had worked on it when it answered.
	Busy time.Duration
	// BatchCalls is the number of calls that it served. BatchRows is the sum of their
	// batch sizes, or 0 if the model has no batch dimension.
	BatchCalls, BatchRows int
	// BatchDelay is how long the call was in a queue that forms batches.
	BatchDelay time.Duration
}

// SetTiming answers [FlagTimed].
func (e *Extensions) SetTiming(t Timing) {
	body := e.extend(extensionTiming, 24)
	le.PutUint64(body, uint64(t.Busy))
	le.PutUint32(body[8:], uint32(t.BatchCalls))
	le.PutUint32(body[12:], uint32(t.BatchRows))
	le.PutUint64(body[16:], uint64(t.BatchDelay))
}

// Timing returns zeros if there is none.
func (e *Extensions) Timing() Timing {
	if body := e.last(extensionTiming); body != nil {
		return Timing{time.Duration(le.Uint64(body)), int(le.Uint32(body[8:])), int(le.Uint32(body[12:])), time.Duration(le.Uint64(body[16:]))}
	}
	return Timing{}
}

// SetQueued states how long a call has waited in its handle, and how much longer it may wait, or 0 for any time.
func (e *Extensions) SetQueued(waited, left time.Duration) {
	body := e.last(extensionQueued)
	if body == nil {
		body = e.extend(extensionQueued, queuedBytes)
	}
	le.PutUint64(body, uint64(waited))
	le.PutUint64(body[8:], uint64(left))
}

// Waited returns how long a call has waited in its handle.
func (e *Extensions) Waited() time.Duration {
	if body := e.last(extensionQueued); len(body) >= queuedBytes {
		return max(time.Duration(le.Uint64(body)), 0)
	}
	return 0
}

// SetNames adds the names of a message's tensors, each of which has at most 255 bytes.
func (e *Extensions) SetNames(count int, name func(i int) string) error {
	size := count
	for i := range count {
		size += len(name(i))
	}
	if total := len(e.bytes) + extensionHeaderBytes + size; total > maxExtensionBytes {
		return fault.New(codes.ResourceExhausted, "the message's names and parameters take %d bytes, the limit is %d", total, maxExtensionBytes)
	}
	body := e.extend(extensionNames, size)[:0]
	for i := range count {
		body = append(append(body, byte(len(name(i)))), name(i)...)
	}
	return nil
}

// Names returns the body of [Extensions.SetNames], unchecked.
func (e *Extensions) Names() []byte { return e.last(extensionNames) }

// SetRequestID adds the caller's own name for a call.
func (e *Extensions) SetRequestID(id string) error {
	if !utf8.ValidString(id) {
		return fault.New(codes.InvalidArgument, "request id %.100q is not UTF-8", id)
	}
	err := e.checkRoom("request id", id, len(id))
	if err == nil {
		copy(e.extend(extensionRequestID, len(id)), id)
	}
	return err
}

// RequestID returns "" if there is none.
func (e *Extensions) RequestID() string { return string(e.last(extensionRequestID)) }

// SetErrorText adds a failed call's message, cut to a bounded length.
func (e *Extensions) SetErrorText(text string) {
	if len(text) > maxErrorBytes {
		text = text[:maxErrorBytes] + "..."
	}
	text = strings.ToValidUTF8(text, "\uFFFD")
	copy(e.extend(extensionError, len(text)), text)
}

// ErrorText returns "" if there is none.
func (e *Extensions) ErrorText() string { return string(e.last(extensionError)) }

// SetParam adds a parameter whose value is a bool, an integer, a float or a string.
func (e *Extensions) SetParam(key string, value any) error {
	var kind uint32
	var number uint64
	var text string
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool:
		kind = parameterBool
		if v.Bool() {
			number = 1
		}
	case v.CanInt():
		kind, number = parameterInt, uint64(v.Int())
	case v.CanUint():
		kind, number = parameterUint, v.Uint()
	case v.CanFloat():
		kind, number = parameterFloat, math.Float64bits(v.Float())
	case v.Kind() == reflect.String:
		kind, text = parameterString, v.String()
	default:
		return fault.New(codes.InvalidArgument, "parameter %.100q has type %v; it must be a bool, an integer, a float or a string",
			key, reflect.TypeOf(value))
	}
	if !utf8.ValidString(key) || !utf8.ValidString(text) {
		return fault.New(codes.InvalidArgument, "parameter %.100q is not UTF-8; send binary data as a BYTES tensor", key)
	}
	size := parameterHeaderBytes + len(key) + len(text)
	if err := e.checkRoom("parameter", key, size); err != nil {
		return err
	}
	body := e.extend(extensionParameter, size)
	le.PutUint32(body, kind)
	le.PutUint32(body[4:], uint32(len(key)))
	le.PutUint64(body[8:], number)
	copy(body[parameterHeaderBytes+copy(body[parameterHeaderBytes:], key):], text)
	return nil
}

// Params decodes the parameters as bool, int64, uint64, float64 and string
// values. It returns nil if there are none.
func (e *Extensions) Params() (params map[string]any) {
	for body := range e.each(extensionParameter) {
		value := paramValue(body)
		if value == nil {
			continue
		}
		if params == nil {
			params = map[string]any{}
		}
		params[string(paramKey(body))] = value
	}
	return params
}

// Param returns one of [Extensions.Params], or nil.
func (e *Extensions) Param(key string) (value any) {
	for body := range e.each(extensionParameter) {
		if string(paramKey(body)) == key {
			value = cmp.Or(paramValue(body), value)
		}
	}
	return value
}

func paramKey(body []byte) []byte { return body[parameterHeaderBytes:][:le.Uint32(body[4:])] }

// paramValue returns nil for an unknown type.
func paramValue(body []byte) any {
	number := le.Uint64(body[8:])
	switch le.Uint32(body) {
	case parameterBool:
		return number != 0
	case parameterInt:
		return int64(number)
	case parameterUint:
		return number
	case parameterFloat:
		return math.Float64frombits(number)
	case parameterString:
		return string(body[parameterHeaderBytes+len(paramKey(body)):])
	}
	return nil
}
