package wire

import (
	"errors"
	"fmt"
)

// The first byte of each message on a link's socket.
const (
	MessageHello   = 1
	MessageWake    = 2
	MessageSegment = 3
	MessageBye     = 4
	MessageRegion  = 5
	MessageBell    = 6
)

// MaxMessageBytes is the size of the longest message on a link's socket.
const MaxMessageBytes = 1024

const (
	version      = 1 // both the oldest and the newest that this build speaks
	helloBytes   = 16
	segmentBytes = 8
	regionBytes  = 16
)

// Features is a set of the protocol's optional parts. A link has those that both ends offer.
type Features uint64

const (
	// FeatureUrge allows [KindUrge].
	FeatureUrge Features = 1
	// FeatureErrorResponses allows a decoupled model's reply to have a status and not be final.
	FeatureErrorResponses Features = 4
	// FeatureExpect allows [KindExpect].
	FeatureExpect Features = 8
	// FeatureBell allows [MessageBell].
	FeatureBell Features = 16
	// FeatureQueue allows all of docs/queue-protocol.md.
	FeatureQueue Features = 32
	// FeatureQuietReleases lets a release put off its wake. An end that offers the feature reads
	// its rings while it waits for memory.
	FeatureQuietReleases Features = 64
	// FeatureTopic makes the link one from a publisher to a subscriber, as in docs/topic-protocol.md.
	FeatureTopic Features = 128
)

// Hello is the first message that each end sends.
type Hello struct {
	Row      int // the link's, in the sender's counters
	Features Features
}

// Bytes returns the message.
func (h Hello) Bytes() []byte {
	message := []byte{MessageHello, 0}
	message = le.AppendUint16(message, version)
	message = le.AppendUint16(message, version)
	message = le.AppendUint16(message, uint16(h.Row))
	return le.AppendUint64(message, uint64(h.Features))
}

// ParseHello fails unless the sender speaks this build's version.
func ParseHello(message []byte) (Hello, error) {
	if len(message) < helloBytes || message[0] != MessageHello {
		return Hello{}, errors.New("the first message is not a hello")
	}
	if oldest, newest := le.Uint16(message[2:]), le.Uint16(message[4:]); version < oldest || version > newest {
		return Hello{}, fmt.Errorf("the peer speaks versions %d to %d, this build speaks %d", oldest, newest, version)
	}
	return Hello{Row: int(le.Uint16(message[6:])), Features: Features(le.Uint64(message[8:]))}, nil
}

// SegmentMessage returns the message that goes with a segment's descriptor.
func SegmentMessage(id uint32) []byte { return le.AppendUint32([]byte{MessageSegment, 0, 0, 0}, id) }

// RegionMessage returns the message that goes with a region's descriptor.
func RegionMessage(id uint32, sizeBytes int) []byte {
	return le.AppendUint64(le.AppendUint32([]byte{MessageRegion, 0, 0, 0}, id), uint64(sizeBytes))
}

// ParseSegmentID reports false unless message announces a segment or a region.
func ParseSegmentID(message []byte) (id uint32, ok bool) {
	if len(message) < segmentBytes || message[0] != MessageSegment && message[0] != MessageRegion {
		return 0, false
	}
	return le.Uint32(message[4:]), true
}

// ParseRegionSize reports false if a region's message is too short to state a size.
func ParseRegionSize(message []byte) (sizeBytes int, ok bool) {
	if len(message) < regionBytes {
		return 0, false
	}
	return int(le.Uint64(message[8:])), true
}

// ByeMessage returns the message that tells the peer why the link ends.
func ByeMessage(why string) []byte {
	message := append([]byte{MessageBye}, why...)
	return message[:min(len(message), MaxMessageBytes)]
}
