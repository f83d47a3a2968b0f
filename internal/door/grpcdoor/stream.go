package grpcdoor

import (
	"cmp"
	"context"
	"io"
	"sync"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// stream is one ModelStreamInfer. The stream's requests are sent in order, and run side by side.
// Ordinary models answer in the same order; decoupled models answer whenever they can.
type stream struct {
	door        *door.Door
	ctx         context.Context
	end         context.CancelCauseFunc
	endsOnError bool

	calls sync.WaitGroup
	room  chan struct{} // holds a token for each call
	turn  chan struct{} // closed once the last answer that is in order has been sent

	mu  sync.Mutex // for sending
	rpc *rpc
}

// arrival is a request, and the reason if the request was not admitted.
type arrival struct {
	*received
	refusal error
}

func (r *rpc) streamInfer() error {
	if err := r.door.CheckStreamOpen(); err != nil {
		return err
	}
	s := &stream{door: r.door, rpc: r, room: make(chan struct{}, r.door.MaxRequests), turn: make(chan struct{})}
	return s.run(r.stream.Context())
}

func (s *stream) run(ctx context.Context) error {
	s.rpc.client.Receiving.Untimed()
	s.endsOnError = s.rpc.stream.Header("triton_grpc_error") == "true"
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	close(s.turn)
	messages := make(chan arrival)
	go s.receive(messages)
	err := s.dispatch(messages)
	s.calls.Wait()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

// receive runs apart from the handler, which may have to end while a read waits.
func (s *stream) receive(messages chan<- arrival) {
	defer close(messages)
	for {
		in, err := s.rpc.nextMessage()
		if err != nil {
			if err != io.EOF { //nolint:errorlint // the mark is never wrapped
				s.end(err)
			}
			return
		}
		select {
		case s.room <- struct{}{}:
		case <-s.ctx.Done():
			return
		}
		s.rpc.client.Receiving.NextMessage()
		m, refusal := in.inference(s.ctx)
		if refusal != nil {
			m.leave()
			m.pass = nil
		}
		if err := in.discard(); err != nil {
			s.end(err)
		}
		select {
		case messages <- arrival{m, refusal}:
		case <-s.ctx.Done():
			m.leave()
			return
		}
	}
}

func (s *stream) dispatch(messages <-chan arrival) error {
	for {
		select {
		case m, open := <-messages:
			if !open {
				return nil
			}
			s.start(m)
		case <-s.ctx.Done():
			return nil
		case <-s.door.Stopping():
			return door.ErrStopping
		}
	}
}

// begin sends a request to its model, and frees the message.
func (s *stream) begin(m arrival) (*door.Call, error) {
	if m.refusal != nil {
		return nil, m.refusal
	}
	defer m.pass.DropBuffers()
	defer m.free()
	r, err := m.request()
	if err != nil {
		return nil, err
	}
	r.Header = s.rpc.stream.Header
	select {
	case <-s.turn:
		r.Delivery = door.Streamed
	default:
		r.Delivery = door.Queued
	}
	return s.door.Begin(s.ctx, r, m.arrived)
}

// start leaves the request its share of memory until the request is answered, so that
// replies which wait for their turn hold back the stream's later requests.
func (s *stream) start(m arrival) {
	c, err := s.begin(m)
	var previous, done chan struct{}
	if err != nil || !c.Decoupled() {
		previous, done = s.turn, make(chan struct{})
		s.turn = done
	}
	last := &pb.ModelInferResponse{ModelName: m.message.GetModelName(), ModelVersion: m.message.GetModelVersion(), Id: m.message.GetId()}
	s.calls.Go(func() {
		if c != nil {
			last.ModelVersion = c.ServedVersion()
			err = s.answer(c, previous, last)
		}
		if err != nil {
			wait(previous)
			s.fail(last, err)
		}
		m.leave()
		<-s.room
		if done != nil {
			close(done)
		}
	})
}

func wait(turn <-chan struct{}) {
	if turn != nil {
		<-turn
	}
}

// answer sends a call's replies, and ends the call.
func (s *stream) answer(c *door.Call, turn <-chan struct{}, last *pb.ModelInferResponse) error {
	var reported error // the last error that the model has sent and gone on from; the statistics count a failure
	for {
		r, err := c.Next()
		if err == io.EOF { //nolint:errorlint // the mark is never wrapped
			c.End(reported)
			if c.Params[door.EmptyFinalParam] == true {
				s.sendNotice(last, nil, true)
			}
			return nil
		} else if err != nil {
			c.End(err)
			return err
		}
		if failure := r.Response.Err(); failure != nil {
			r.Release()
			if s.endsOnError {
				c.End(failure)
				return failure
			}
			reported = failure
			s.sendNotice(last, failure, false)
			continue
		}
		final := r.Response.Final()
		wait(turn)
		encoded, err := encode(r, streamResponse)
		if final || err != nil {
			c.End(cmp.Or(err, reported))
		}
		if err == nil {
			s.send(func() error { return s.rpc.sendReply(encoded) })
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
		s.sendNotice(last, err, true)
	}
}

// sendNotice sends a message with no outputs: an error, a final flag, or both.
func (s *stream) sendNotice(last *pb.ModelInferResponse, failure error, final bool) {
	last.Parameters = pb.Parameters(door.Params{finalParam: final})
	message := &pb.ModelStreamInferResponse{InferResponse: last}
	if failure != nil {
		message.ErrorMessage = cmp.Or(door.ValidText(failure.Error()), fault.Code(failure).String())
	}
	s.send(func() error { return s.rpc.send(message) })
}

// send sends one message at a time, and ends the stream if sending fails.
func (s *stream) send(message func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := message(); err != nil {
		s.end(err)
	}
	s.rpc.stream.Flush()
}
