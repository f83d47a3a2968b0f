package link

import (
	"encoding/binary"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// Kind says what a record is.
type Kind uint8

// The kinds of record, with the meaning of a header's Arg and ID.
const (
	KindCall    Kind = 1 // Arg: plan. ID: call. Tensors and extensions follow.
	KindReply   Kind = 2 // Arg: status code. ID: call. Tensors and extensions follow.
	KindCancel  Kind = 3 // ID: call
	KindCredit  Kind = 4 // Arg: more responses allowed. ID: call.
	KindForget  Kind = 5 // Arg: plan
	KindDrain   Kind = 6 // the stub asks for no new calls
	kindRelease Kind = 7 // ID: lease
	kindUnmap   Kind = 8 // Arg: segment

	firstSkippableKind Kind = 128 // a reader passes over these if it does not know them

	// KindUrge asks that a call is not held back for memory. ID: call, or 0 for all. It needs [FeatureUrge].
	KindUrge Kind = 128
)

// Flags of a header.
const (
	FlagTimed    = 1 // call: the response is to have a timing
	FlagFinal    = 1 // reply: the call's last
	FlagResponse = 2 // reply: it holds a response, perhaps one with no tensors
	flagAbandon  = 1 // release: a process that is out of reach may still hold the block
)

// Limits of the protocol.
const (
	// MaxCalls is the most calls in flight on a link. The low 16 bits of a call's
	// id are its slot, which is below MaxCalls and free again after the final reply.
	MaxCalls = 1024
	// Window is the number of non-final responses that a call may send with no credit.
	Window = 16
	// MaxPlans is the most plans that a stub holds for a link.
	MaxPlans = 1024

	maxSegments = 1024
	maxLeases   = 1 << 20
)

const headerBytes = 16

var le = binary.LittleEndian

// Header starts every record, with a count of tensors. The compiler keeps a struct
// of four fields in registers; a fifth costs a tenth of a call.
type Header struct {
	Kind  Kind
	Flags uint8
	Arg   uint32
	ID    uint64
}

// Slot returns the slot of the call that a header names. It may be out of range.
func (h Header) Slot() int { return int(uint16(h.ID)) }

func (h Header) encode(record []byte, tensors int) {
	le.PutUint64(record, uint64(h.Kind)|uint64(h.Flags)<<8|uint64(tensors)<<16|uint64(h.Arg)<<32)
	le.PutUint64(record[8:], h.ID)
}

func decodeHeader(record []byte) (h Header, tensors int) {
	first := le.Uint64(record)
	return Header{Kind(first), uint8(first >> 8), uint32(first >> 32), le.Uint64(record[8:])}, int(uint16(first >> 16))
}

// Violation returns the error that ends a link whose peer broke the protocol.
func Violation(format string, args ...any) error {
	return fault.New(codes.Internal, "protocol violation: "+format, args...)
}

func align8(n int) int { return (n + 7) &^ 7 }
