package frontdoor

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// stream is one ModelStreamInfer. Its requests are sent in their order and run side by
// side. Ordinary models answer in that order too; decoupled ones whenever they can.
type stream struct {
	door        *Door
	client      *client
	ctx         context.Context
	end         context.CancelCauseFunc
	endsOnError bool

	calls sync.WaitGroup
	room  chan struct{} // holds a token for each of those
	turn  chan struct{} // closed once the last answer that is in order has been sent

	mu  sync.Mutex
	rpc grpc.ServerStream
}

func (d *Door) grpcStream(_ any, rpc grpc.ServerStream) error {
	s := &stream{door: d, client: clientOf(rpc.Context()), rpc: rpc, room: make(chan struct{}, d.MaxRequests), turn: make(chan struct{})}
	s.client.enter()
	defer s.client.leave()
	s.endsOnError = slices.Contains(metadata.ValueFromIncomingContext(rpc.Context(), "triton_grpc_error"), "true")
	s.ctx, s.end = context.WithCancelCause(rpc.Context())
	defer s.end(nil)
	close(s.turn)
	messages := make(chan *received)
	go s.receive(messages)
	err := s.dispatch(messages)
	if s.calls.Wait(); s.ctx.Err() != nil {
		return brief(context.Cause(s.ctx))
	}
	return err
}

// receive runs apart from the handler, which may have to end while it waits.
func (s *stream) receive(messages chan<- *received) {
	defer close(messages)
	for {
		m := new(received)
		if err := s.rpc.RecvMsg(m); err != nil {
			if err != io.EOF { //nolint:errorlint // the mark is never wrapped
				s.end(err)
			}
			return
		}
		select {
		case messages <- m:
		case <-s.ctx.Done():
			m.free()
			return
		}
	}
}

func (s *stream) dispatch(messages <-chan *received) error {
	for {
		select {
		case s.room <- struct{}{}:
		case <-s.ctx.Done():
			return nil
		}
		select {
		case m, open := <-messages:
			if !open {
				return nil
			}
			s.start(m)
		case <-s.ctx.Done():
			return nil
		case <-s.door.closing:
			return fault.New(codes.Unavailable, "the daemon is stopping")
		}
	}
}

func (s *stream) start(m *received) {
	defer m.free()
	var c *call
	r, err := m.request()
	entered := false
	if err == nil {
		err = s.door.enter()
	}
	if err == nil {
		entered, r.streaming = true, true
		c, err = s.door.begin(s.ctx, r, m.arrived)
	}
	var previous, done chan struct{}
	if err != nil || !c.declared.Decoupled {
		previous, done = s.turn, make(chan struct{})
		s.turn = done
	}
	last := &pb.ModelInferResponse{ModelName: m.message.GetModelName(), ModelVersion: m.message.GetModelVersion(), Id: m.message.GetId()}
	s.calls.Go(func() {
		if c != nil {
			last.ModelVersion = c.model.version
			err = s.answer(c, previous, last)
		}
		if err != nil {
			wait(previous)
			s.fail(last, err)
		}
		if entered {
			s.door.leave()
		}
		if <-s.room; done != nil {
			close(done)
		}
	})
}

func wait(turn <-chan struct{}) {
	if turn != nil {
		<-turn
	}
}

// answer sends a call's replies, and ends it.
func (s *stream) answer(c *call, turn <-chan struct{}, last *pb.ModelInferResponse) error {
	for {
		r, err := c.next()
		if err == io.EOF { //nolint:errorlint // the mark is never wrapped
			if c.end(nil); c.params[emptyFinalParam] == true {
				s.send(finalMessage(last, ""))
			}
			return nil
		} else if err != nil {
			c.end(err)
			return err
		}
		final := r.response.Final()
		wait(turn)
		encoded, err := s.client.encode(r, true)
		if final || err != nil {
			c.end(err)
		}
		if err == nil {
			s.send(encoded)
		}
		if final || err != nil {
			return err
		}
	}
}

func (s *stream) fail(last *pb.ModelInferResponse, err error) {
	if s.endsOnError {
		s.end(err)
	} else if s.ctx.Err() == nil {
		s.send(finalMessage(last, cmp.Or(valid(err.Error()), fault.Code(err).String())))
	}
}

func finalMessage(last *pb.ModelInferResponse, failure string) *pb.ModelStreamInferResponse {
	last.Parameters = pb.Parameters(params{finalParam: true})
	return &pb.ModelStreamInferResponse{ErrorMessage: failure, InferResponse: last}
}

// send ends the stream if it fails.
func (s *stream) send(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.client.limit().Stop()
	if err := s.rpc.SendMsg(message); err != nil {
		s.end(err)
	}
}
