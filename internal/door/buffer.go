package door

import (
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// mostHeapBytes is the largest buffer that is left to Go's collector.
const mostHeapBytes = 256 << 10

// buffer is bytes that grow. A large one is an anonymous mapping, which grows with no
// copy, costs only the pages that are written, and is gone as soon as it is freed.
type buffer struct {
	data    []byte
	mapping []byte // nil while data is on the heap
}

// grow makes room for more bytes after data, which may move.
func (b *buffer) grow(more int) error {
	need := len(b.data) + more
	if need <= max(cap(b.data), mostHeapBytes) {
		b.data = slices.Grow(b.data, more)
		return nil
	}
	var mapping []byte
	var err error
	if b.mapping == nil {
		mapping, err = unix.Mmap(-1, 0, 2*need, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		copy(mapping, b.data)
	} else {
		mapping, err = unix.Mremap(b.mapping, 2*need, unix.MREMAP_MAYMOVE)
	}
	if err != nil {
		return fault.New(codes.Unavailable, "no room for %d bytes of ordinary memory: %w", need, err)
	}
	b.data, b.mapping = mapping[:len(b.data)], mapping
	return nil
}

func (b *buffer) free() {
	if b.mapping != nil {
		_ = unix.Munmap(b.mapping) // it fails only for what is not a mapping
	}
	*b = buffer{}
}
