package grpcdoor

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// piecePool has buffers of one size. The buffers are not cleared, since their users fill them at once.
type piecePool struct {
	sizeBytes int
	free      sync.Pool
}

func (p *piecePool) Get(length int) *[]byte {
	buffer, ok := p.free.Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, p.sizeBytes))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

func (p *piecePool) Put(buffer *[]byte) { p.free.Put(buffer) }

// framePool is gRPC's own pool, except for the buffers of full frames.
type framePool struct{ frames piecePool }

const frameBytes = 16 << 10

func (p *framePool) Get(length int) *[]byte {
	if length <= frameBytes/2 || length > frameBytes {
		return mem.DefaultBufferPool().Get(length)
	}
	return p.frames.Get(length)
}

func (p *framePool) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		p.frames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
