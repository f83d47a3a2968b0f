package door

import (
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// mostHeapBytes is the largest buffer that is left to Go's collector.
const mostHeapBytes = 256 << 10

// Buffer is bytes that grow, and that last until their pass drops its buffers. A large buffer
// is an anonymous mapping, which grows with no copy, costs only the pages that are written, and
// goes back to the system as soon as the buffer is freed.
type Buffer struct {
	Data    []byte
	mapping []byte // nil while Data is on the heap
}

// Grow makes room for more bytes after Data, which may move.
func (b *Buffer) Grow(more int) error {
	need := len(b.Data) + more
	if need <= max(cap(b.Data), mostHeapBytes) {
		b.Data = slices.Grow(b.Data, more)
		return nil
	}
	var mapping []byte
	var err error
	if b.mapping == nil {
		mapping, err = unix.Mmap(-1, 0, 2*need, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		copy(mapping, b.Data)
	} else {
		mapping, err = unix.Mremap(b.mapping, 2*need, unix.MREMAP_MAYMOVE)
	}
	if err != nil {
		return fault.New(codes.Unavailable, "no room for %d bytes of ordinary memory: %w", need, err)
	}
	b.Data, b.mapping = mapping[:len(b.Data)], mapping
	return nil
}

func (b *Buffer) free() {
	if b.mapping != nil {
		_ = unix.Munmap(b.mapping) // Munmap fails only for what is not a mapping
	}
	*b = Buffer{}
}
