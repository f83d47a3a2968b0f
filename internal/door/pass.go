package door

import (
	"context"
	"errors"
	"io"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/fault"
)

const (
	// smallBytes is the size up to which a request waits for no memory: --max-requests bounds those.
	smallBytes = 16 << 10
	// mostPieceBytes is the most that is counted and read in one step.
	mostPieceBytes = 1 << 20
	// leastRequestShare keeps shares out of the way of a small --max-requests.
	leastRequestShare = 64
	// calmTime after the last large request, the memory that Go has kept goes back to the system.
	calmTime = 2 * time.Second
)

// limits are what the doors' requests share. A request takes from the pools in the order
// of these fields, and a reply waits for none, so no wait is circular.
type limits struct {
	places   *admission.Pool // --max-requests
	ordinary *admission.Pool // bodies, messages and encoded replies
	shared   *admission.Pool // inputs
	watch    *admission.Watch
	calm     *time.Timer
}

func newLimits(o Options) limits {
	bytes := func(name string, limit int) *admission.Pool {
		return admission.NewPool(admission.Rules{Name: name, Limit: int64(limit), Oversize: true, Patience: o.AdmissionTimeout})
	}
	l := limits{
		places:   admission.NewPool(admission.Rules{Limit: o.MaxRequests, LeastShare: leastRequestShare}),
		ordinary: bytes("ordinary memory for requests", o.Memory.DoorBytes),
		shared:   bytes("shared memory for inputs", o.Memory.BudgetBytes/2),
	}
	l.watch = admission.NewWatch(o.TransferTimeout, o.Memory.Overdrawn, l.places, l.ordinary, l.shared)
	l.calm = time.AfterFunc(calmTime, func() {
		runtime.GC() // a sync.Pool lets go at the second collection
		debug.FreeOSMemory()
	})
	l.calm.Stop()
	return l
}

// pass is what one request holds of the limits, until [pass.leave]. It is for one goroutine at a time.
type pass struct {
	door   *Door
	client *admission.Client

	place, ordinary, shared admission.Ticket
	buffers                 []*buffer
}

// newPass takes nothing yet. model names the share that the request is counted in.
func (d *Door) newPass(client *admission.Client, model string) *pass {
	d.requests.Add(1)
	return &pass{
		door: d, client: client,
		place: d.places.Ticket(client, model), ordinary: d.ordinary.Ticket(client, model), shared: d.shared.Ticket(client, model),
	}
}

// enter counts an inference against --max-requests.
func (p *pass) enter(ctx context.Context) error {
	err := p.place.Enter(ctx)
	if errors.Is(err, admission.ErrFull) {
		return fault.New(codes.Unavailable, "the daemon has %d requests under way, which is its --max-requests", p.door.MaxRequests)
	}
	return err
}

// checkCrowding keeps the last connections for health checks, and for the models that have few requests.
func (d *Door) checkCrowding(model string) error {
	const few = 8
	if d.connections.Crowded() && d.places.Requests(model) > few {
		return errCrowded
	}
	return nil
}

var errCrowded = fault.New(codes.Unavailable, "the daemon has as many busy connections as its limit on descriptors allows; try again, or raise ulimit -n")

// dropBuffers ends the life of all that [pass.gather] has returned.
func (p *pass) dropBuffers() {
	for _, b := range p.buffers {
		b.free()
	}
	p.buffers = nil
	p.ordinary.Release()
}

func (p *pass) leave() {
	p.dropBuffers()
	p.shared.Release()
	p.place.Release()
	p.door.requests.Add(-1)
}

func (p *pass) newBuffer() *buffer {
	b := new(buffer)
	p.buffers = append(p.buffers, b)
	return b
}

// gather reads to the end, into ordinary memory that it waits for. size is what is expected, or -1.
func (p *pass) gather(ctx context.Context, from io.Reader, size int64) ([]byte, error) {
	defer p.ordinary.Settle()
	b := p.newBuffer()
	for {
		have := int64(len(b.data))
		piece := min(max(have, smallBytes), mostPieceBytes)
		if have <= size {
			piece = min(piece, size-have+1) // one more, to meet the end
		}
		if err := p.admitPiece(ctx, have, piece, size); err != nil {
			return nil, err
		}
		if err := b.grow(int(piece)); err != nil {
			return nil, err
		}
		for end := int(have + piece); len(b.data) < end; {
			n, err := from.Read(b.data[len(b.data):end])
			b.data = b.data[:len(b.data)+n]
			if err == io.EOF {
				return b.data, nil
			} else if err != nil {
				return nil, err
			}
		}
	}
}

// admitPiece waits for room for the next piece of a body. The first piece is free, so
// a client that sends nothing reserves nothing.
func (p *pass) admitPiece(ctx context.Context, have, piece, size int64) (err error) {
	switch {
	case have == 0:
		return nil
	case have == smallBytes && size >= have:
		err = p.ordinary.Reserve(ctx, size-have+1)
	case have == mostPieceBytes && size < 0: // it may be of any size, so few like it should grow at once
		err = p.ordinary.Reserve(ctx, min(p.door.MaxHTTPBytes, p.door.ordinary.Limit()/2))
	}
	if err != nil {
		return err
	}
	return p.ordinary.Use(ctx, piece)
}

// noteLarge has Go give its spare memory back once large requests and replies have stopped.
func (d *Door) noteLarge() { d.calm.Reset(calmTime) }
