package stub

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/retry"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// quietWait is how long the daemon may be away before the log says so.
const quietWait = time.Second

// stayRegistered offers this instance to one daemon after another. It returns nil
// when ctx ends, or a daemon's refusal.
func (s *server) stayRegistered(ctx context.Context) error {
	id := newID()
	for pace := retry.Start(); pace.Wait(ctx); {
		err := s.register(ctx, id)
		if code := fault.Code(err); ctx.Err() == nil && (code == codes.InvalidArgument || code == codes.AlreadyExists || code == codes.PermissionDenied) {
			return fault.From(err)
		}
	}
	return nil
}

// newID returns a random id that is not zero.
func newID() uint64 { return rand.Uint64() | 1 }

// register obeys a daemon's commands until its stream ends, or ctx does. A stub that has sequences
// then retires, and obeys until the control channel is closed.
func (s *server) register(ctx context.Context, id uint64) error {
	notice := time.AfterFunc(quietWait, func() { s.log.Info("waiting for the daemon", "reason", s.control.Unreachable()) })
	err := s.control.WaitReady(ctx, "")
	notice.Stop()
	if err != nil {
		return err
	}
	ticket, err := s.control.Deposit(s.endpoint.Table.File())
	if err != nil {
		s.log.Warn("cannot register", "reason", err)
		return err
	}
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopCancelling := context.AfterFunc(ctx, cancel)
	stream, err := s.control.Register(streamCtx)
	stopCancelling()
	if err != nil {
		cancel()
		return err
	}
	var sending sync.Mutex
	send := func(message *controlpb.StubMessage) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(message) // Recv has the reason for any failure
	}
	send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Registration{
		Registration: &controlpb.Registration{InstanceId: id, Model: s.model.Proto(), CountersTicket: ticket},
	}})
	ended := make(chan error, 1)
	s.setRegistered(true)
	s.retirement.Go(func() {
		defer cancel()
		err := s.obeyAll(stream, send)
		s.setRegistered(false)
		ended <- err
	})
	select {
	case err = <-ended:
		return err
	case <-ctx.Done():
	}
	if s.sequences != nil {
		send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Retirement{Retirement: new(controlpb.Retirement)}})
		return nil
	}
	cancel()
	return <-ended
}

func (s *server) setRegistered(registered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.registered = registered
	s.noteIfDrained()
}

func (s *server) obeyAll(stream controlpb.Control_RegisterClient, send func(*controlpb.StubMessage)) error {
	for {
		command, err := stream.Recv()
		if err != nil {
			return err
		}
		send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Result{Result: s.obey(command)}})
	}
}

func (s *server) obey(command *controlpb.StubCommand) *controlpb.CommandResult {
	result := &controlpb.CommandResult{CommandId: command.GetCommandId()}
	var err error
	switch c := command.GetCommand().(type) {
	case *controlpb.StubCommand_AcceptLink:
		result.Id, err = s.acceptLink(c.AcceptLink)
	case *controlpb.StubCommand_AddPlan:
		result.Id, err = s.addPlan(c.AddPlan)
	default:
		err = fault.New(codes.Unimplemented, "the stub does not know this command")
	}
	if err != nil {
		result.Code, result.Message = uint32(fault.Code(err)), strings.ToValidUTF8(err.Error(), "\uFFFD")
	}
	return result
}
