// Package wire is the bytes of docs/format.md: records, their tensors and extensions, and
// the messages on a link's socket. It holds no state, and knows nothing of memory or waiting.
package wire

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
	KindRelease Kind = 7 // ID: lease
	KindUnmap   Kind = 8 // Arg: segment

	// FirstSkippableKind starts the kinds that a reader passes over if it does not know them.
	FirstSkippableKind Kind = 128

	// KindUrge asks that a call is not held back for memory. ID: call, or 0 for all. It needs [FeatureUrge].
	KindUrge Kind = 128
	// KindExpect says that a call is being made. Arg: nanoseconds until the call is likely to
	// be sent. It needs [FeatureExpect].
	KindExpect Kind = 129

	// These need [FeatureQueue].
	KindShare  Kind = 130 // Arg: 1 if the stub may hand calls back, 0 if no longer
	KindOffer  Kind = 131 // the backend holds calls
	KindInvite Kind = 132 // Arg: the stub's room
	KindAnswer Kind = 133 // Arg: calls sent for the invitation
	KindSeated Kind = 134 // ID: a call that has opened its sequence
	KindRecall Kind = 137 // the stub is to hand back the link's calls that wait for a fuller batch

	// These need [FeatureTopic]. A message is a [KindCall], whose Arg is the messages dropped before it.
	KindJoin Kind = 135 // ID: the publisher
	KindFull Kind = 136 // the publisher has a message, and no credit
)

// Feature returns the feature that a skippable kind needs, or none if the kind is unknown.
func (k Kind) Feature() Features {
	switch k {
	case KindUrge:
		return FeatureUrge
	case KindExpect:
		return FeatureExpect
	case KindShare, KindOffer, KindInvite, KindAnswer, KindSeated, KindRecall:
		return FeatureQueue
	case KindJoin, KindFull:
		return FeatureTopic
	}
	return 0
}

// Flags of a header.
const (
	FlagTimed      = 1 // call: the response is to have a timing
	FlagFinal      = 1 // reply: the call's last
	FlagResponse   = 2 // reply: it holds a response, perhaps one with no tensors
	FlagHandedBack = 4 // reply: the call has not started, and is the backend's again
	FlagAbandon    = 1 // release: a process that is out of reach may still hold the block
)

// Limits of the protocol.
const (
	// MaxCalls is the most calls in flight on a link. The low 16 bits of a call's
	// id are its slot, which is below MaxCalls and free again after the final reply.
	MaxCalls = 1024
	// Window is the number of non-final responses that a call may send with no credit.
	Window = 16
	// MaxDepth is the most messages that a subscriber may have unread from one publisher.
	MaxDepth = 1024
	// MaxPlans is the most plans that a stub holds for a link.
	MaxPlans = 1024
	// MaxSegments is the most segments that a receiver maps for a link.
	MaxSegments = 1024
)

// HeaderBytes is the size of a [Header] in a record.
const HeaderBytes = 16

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

// Put writes the header at the start of a record.
func (h Header) Put(record []byte, tensors int) {
	out := (*[HeaderBytes]byte)(record)
	le.PutUint64(out[:], uint64(h.Kind)|uint64(h.Flags)<<8|uint64(tensors)<<16|uint64(h.Arg)<<32)
	le.PutUint64(out[8:], h.ID)
}

// ParseHeader reads each word once, so the record may still be in the peer's ring.
func ParseHeader(record []byte) (h Header, tensors int) {
	in := (*[HeaderBytes]byte)(record)
	first := le.Uint64(in[:])
	return Header{Kind(first), uint8(first >> 8), uint32(first >> 32), le.Uint64(in[8:])}, int(uint16(first >> 16))
}

// Violation returns the error that ends a link whose peer broke the protocol.
func Violation(format string, args ...any) error {
	return fault.New(codes.Internal, "protocol violation: "+format, args...)
}

// Align8 rounds a size up to the alignment of every part of a record.
func Align8(sizeBytes int) int { return (sizeBytes + 7) &^ 7 }
