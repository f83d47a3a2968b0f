package grpcdoor

import (
	"context"

	"github.com/tensorduct/tensorduct/internal/door"
)

// arrivingContents is raw contents that end a unary call's message. They are left with the client
// until their tensor has shared memory, and then go straight there.
type arrivingContents struct {
	in      *incoming
	message *received
	early   *pieces // that have been read already
}

// leaveArriving decodes the fields before the raw contents. early is the part of the contents that has been read.
func (in *incoming) leaveArriving(m *received, fields, early []byte) {
	m.data = [][]byte{fields}
	m.err = m.decode()
	m.data = [][]byte{early}
	m.arriving = &arrivingContents{in: in, message: m, early: piecesOf(m.data)}
	m.raw = append(m.raw, door.RawPayload{Source: m.arriving, SizeBytes: int64(len(early) + in.left)})
}

func (a *arrivingContents) Read(into []byte) (int, error) {
	if a.early.left == 0 {
		return a.in.Read(into)
	}
	return a.early.Read(into[:min(len(into), a.early.left)])
}

// attach lets the message's request spool the contents, and check that the call ends with them.
func (a *arrivingContents) attach(ctx context.Context, r *door.Request) {
	r.Spool = func() error {
		err := a.in.readBlocks(ctx, a.message)
		a.early = piecesOf(a.message.data)
		return err
	}
	r.Finish = func() error {
		a.message.free()
		return a.in.expectEnd()
	}
}
