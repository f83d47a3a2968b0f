package door

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// Pass is what one request holds of the door's limits, until [Pass.Leave]. A Pass is for one
// goroutine at a time.
type Pass struct {
	Client   *admission.Client
	Ordinary admission.Ticket // for the request's bytes in ordinary memory, until [Pass.DropBuffers]

	door          *Door
	late          bool // the request arrived after the door began to drain
	place, shared admission.Ticket
	buffers       []*Buffer
	foreseen      *backend.Model  // that the request is likely to go to, or nil
	begun         backend.Request // on that handle, and still empty
}

// NewPass returns a pass that holds nothing yet. model names the share that the request is counted in.
func (d *Door) NewPass(client *admission.Client, model string) *Pass {
	d.requests.Add(1)
	return &Pass{
		door: d, Client: client, late: d.draining.Load(),
		place: d.places.Ticket(client, model), Ordinary: d.ordinary.Ticket(client, model), shared: d.shared.Ticket(client, model),
	}
}

// Enter counts an inference against --max-requests.
func (p *Pass) Enter(ctx context.Context) error {
	err := p.place.Enter(ctx)
	if errors.Is(err, admission.ErrFull) {
		return fault.New(codes.Unavailable, "the daemon has %d requests under way, which is its --max-requests", p.door.MaxRequests)
	}
	return err
}

// Foresee has a model that is asleep wake while the rest of its request is read. Foresee
// never waits, and holds no model: the request finds its model when the request is whole.
func (p *Pass) Foresee(model, version string) {
	p.foreseen = p.door.models.openHandle(model, version)
	if p.foreseen != nil {
		p.begun = p.foreseen.NewRequest()
	}
}

// newRequest returns the request that [Pass.Foresee] has begun, if that request is for the handle.
func (p *Pass) newRequest(handle *backend.Model) backend.Request {
	if handle != p.foreseen {
		return handle.NewRequest()
	}
	p.foreseen = nil
	return p.begun
}

// DropBuffers ends the life of all that [Pass.Gather] and [Pass.NewBuffer] have returned.
func (p *Pass) DropBuffers() {
	for _, b := range p.buffers {
		b.free()
	}
	p.buffers = nil
	p.Ordinary.Release()
}

// Leave gives back all that the pass holds. Call Leave once.
func (p *Pass) Leave() {
	p.begun.Release()
	p.DropBuffers()
	p.shared.Release()
	p.place.Release()
	p.door.requests.Add(-1)
}

// NewBuffer returns an empty buffer. The caller counts the buffer's bytes in [Pass.Ordinary].
func (p *Pass) NewBuffer() *Buffer {
	b := new(Buffer)
	p.buffers = append(p.buffers, b)
	return b
}

// Gather reads to the end, waiting for ordinary memory as the bytes arrive. size is what is expected, or -1.
func (p *Pass) Gather(ctx context.Context, from io.Reader, size int64) ([]byte, error) {
	defer p.Ordinary.Settle()
	b := p.NewBuffer()
	for {
		have := int64(len(b.Data))
		piece := min(max(have, SmallBytes), MostPieceBytes)
		if have <= size {
			piece = min(piece, size-have+1) // one more, to meet the end
		}
		if err := p.admitPiece(ctx, have, piece, size); err != nil {
			return nil, err
		}
		if err := b.Grow(int(piece)); err != nil {
			return nil, err
		}
		for end := int(have + piece); len(b.Data) < end; {
			n, err := from.Read(b.Data[len(b.Data):end])
			b.Data = b.Data[:len(b.Data)+n]
			if err == io.EOF {
				return b.Data, nil
			} else if err != nil {
				return nil, err
			}
		}
	}
}

// admitPiece waits for room for the next piece of a body. The first piece is free, so
// a client that sends nothing reserves nothing.
func (p *Pass) admitPiece(ctx context.Context, have, piece, size int64) (err error) {
	switch {
	case have == 0:
		return nil
	case have == SmallBytes && size >= have:
		err = p.Ordinary.Reserve(ctx, size-have+1)
	case have == MostPieceBytes && size < 0: // the body may be of any size, so few such bodies should grow at once
		err = p.Ordinary.Reserve(ctx, min(p.door.MaxHTTPBytes, p.door.ordinary.Limit()/2))
	}
	if err != nil {
		return err
	}
	return p.Ordinary.Use(ctx, piece)
}
