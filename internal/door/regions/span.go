package regions

import (
	"os"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// Span is a range of a region's file, which stays mapped until [Span.Release]. The zero Span
// stands for no region, and may be released and checked like any other.
type Span struct {
	region            *region
	offset, sizeBytes int64
}

// Held reports whether the span is a range of a region, and not the zero Span.
func (s Span) Held() bool { return s.region != nil }

// SizeBytes returns the span's length.
func (s Span) SizeBytes() int64 { return s.sizeBytes }

// Release ends a [Table.Hold].
func (s Span) Release() {
	if s.region != nil {
		s.region.release()
	}
}

// Check fails if the file no longer has the range.
func (s Span) Check() error {
	if s.region == nil {
		return nil
	}
	info, err := s.region.readOnly.File().Stat()
	if err == nil && info.Size() < s.offset+s.sizeBytes {
		return fault.New(codes.InvalidArgument, "shared-memory region %q was truncated to %d bytes", s.region.GetName(), info.Size())
	}
	return err
}

// Overlaps reports whether two spans share a byte of one file, even through different regions.
func (s Span) Overlaps(other Span) bool {
	return s.region != nil && other.region != nil && os.SameFile(s.region.info, other.region.info) &&
		s.offset < other.offset+other.sizeBytes && other.offset < s.offset+s.sizeBytes
}

// ReadOnly returns the span's bytes and the read-only segment that they lie in, for lending to
// a stub. Touch the bytes only under [shm.Guard].
func (s Span) ReadOnly() ([]byte, *shm.Segment) {
	return s.in(s.region.readOnly), s.region.readOnly
}

// CopyTo copies the span's elements, which are in the given order, to dst in this host's order.
func (s Span) CopyTo(dst []byte, dataType tensor.DataType, order tensor.ByteOrder) error {
	return transfer(dst, s.in(s.region.readOnly), dataType, order)
}

// CopyFrom copies elements in this host's order to the start of the span, in the given order.
// src must be no longer than the span.
func (s Span) CopyFrom(src []byte, dataType tensor.DataType, order tensor.ByteOrder) error {
	return transfer(s.in(s.region.writable)[:len(src)], src, dataType, order)
}

// in returns the range in one of the region's mappings.
func (s Span) in(mapping *shm.Segment) []byte {
	return mapping.Bytes()[s.offset:][:s.sizeBytes:s.sizeBytes]
}
