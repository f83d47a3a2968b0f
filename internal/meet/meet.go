// Package meet is how two processes come to have a link: through the daemon, one watches and dials, and the
// other registers and accepts. Backends and publishers are the first kind, and stubs and subscribers the second.
package meet

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

// dialTimeout bounds one attempt to link to an instance, which may be stopped.
const dialTimeout = 10 * time.Second

// Party is one process's side of all its meetings. No method needs a lock.
type Party struct {
	Control  *control.Client
	Endpoint *link.Endpoint
	Features wire.Features // that its links offer
}

// Link is a link that is ready for [link.Link.Start]. Its row is to be closed after its end.
type Link struct {
	*link.Link
	Row counters.Row
	ID  uint64
	PID int32 // the peer's
}

// NewID returns a random id that is not zero.
func NewID() uint64 { return rand.Uint64() | 1 }

// Watch waits for the daemon, and passes on its events until its stream or ctx ends.
func (p Party) Watch(ctx context.Context, request *controlpb.WatchRequest, onEvent func(*controlpb.WatchEvent)) error {
	if err := p.Control.WaitReady(ctx, ""); err != nil {
		return err
	}
	ticket, err := p.Control.Deposit(p.Endpoint.Table.File())
	if err != nil {
		return err
	}
	request.CountersTicket = ticket
	stream, err := p.Control.Watch(ctx, request)
	for err == nil {
		var event *controlpb.WatchEvent
		event, err = stream.Recv()
		if err == nil {
			onEvent(event)
		}
	}
	return err
}

// Dial links to an instance, and returns what the instance declares.
func (p Party) Dial(ctx context.Context, instance uint64) (l Link, declared *controlpb.Model, err error) {
	table := p.Endpoint.Table
	row, err := table.OpenRow()
	if err != nil {
		return Link{}, nil, err
	}
	defer func() {
		if err != nil {
			table.CloseRow(row)
		}
	}()
	ours, theirs, err := shm.SocketPair()
	if err != nil {
		return Link{}, nil, err
	}
	ticket, err := p.Control.Deposit(theirs)
	_ = theirs.Close()
	if err != nil {
		return Link{}, nil, errors.Join(err, ours.Close())
	}
	offered, err := p.Endpoint.Offer(ours, row, p.Features)
	if err != nil {
		return Link{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	answer, err := p.Control.OpenLink(ctx, &controlpb.OpenLinkRequest{InstanceId: instance, SocketTicket: ticket})
	if err != nil {
		offered.Discard()
		return Link{}, nil, err
	}
	if err := offered.Accept(); err != nil {
		return Link{}, nil, err
	}
	return named(offered, row, answer.GetLinkId(), answer.GetStubPid()), answer.GetModel(), nil
}

// Accept completes the handshake that a dialling process has begun.
func (p Party) Accept(command *controlpb.AcceptLink) (Link, error) {
	socket, err := p.Control.Claim(command.GetSocketTicket())
	if err != nil {
		return Link{}, err
	}
	row, err := p.Endpoint.Table.OpenRow()
	if err != nil {
		_ = socket.Close()
		return Link{}, fault.With(codes.ResourceExhausted, err)
	}
	offered, err := p.Endpoint.Offer(socket, row, p.Features)
	if err == nil {
		err = offered.Accept()
	}
	if err != nil {
		p.Endpoint.Table.CloseRow(row)
		return Link{}, err
	}
	return named(offered, row, NewID(), command.GetBackendPid()), nil
}

func named(l *link.Link, row counters.Row, id uint64, pid int32) Link {
	row.PeerPID.Store(uint64(pid))
	row.LinkID.Store(id)
	return Link{l, row, id, pid}
}
