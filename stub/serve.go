package stub

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/internal/schema"
	seq "github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/tensor"
)

// Model declares what a stub serves. All instances of a name must declare the same.
type Model struct {
	Name            string
	Inputs, Outputs []tensor.Spec
	// Decoupled lets the handler give each call any number of responses, with [Call.Send].
	Decoupled bool
}

// Handler runs one call. Like an HTTP handler it may run on several goroutines at
// once, unless [WithConcurrency] says otherwise.
//
// Returning nil sends the outputs, and ends the call. An error or a panic fails
// that call alone: the caller gets its message, and its code if it is a gRPC
// status error, or else Internal.
type Handler func(call Call) error

// server is one instance of a model.
type server struct {
	lenientOutputs bool

	model      *schema.Model
	handler    Handler
	log        *slog.Logger
	control    *control.Client
	endpoint   *link.Endpoint
	discards   *pool.Pool // for outputs that nobody wants, out of every backend's sight
	workers    sync.WaitGroup
	retirement sync.WaitGroup // of the registration that outlasts Serve's context
	sentry     *poll.Waiter   // of the one free worker that waits for calls

	unsentBytes atomic.Int64 // of the large outputs that handlers are making

	mu         sync.Mutex // the endpoint's; guards what follows, every peer, and the shared part of every call
	peers      map[uint64]*peer
	drained    chan struct{} // nil until the stub drains, and closed when it has
	registered bool          // with the daemon, for the sake of its sequences
	running    int           // handlers that have yet to reply
	sequences  *sequences    // nil unless the model has them
	arrivals   uint64
	calls      reuse.Stack[call]
	queue      callQueue
	scheduler  scheduler
	relay      seq.Relay
	regulator
	sharing
}

// Serve runs one instance of a model until ctx ends. It waits for the daemon if
// that is not up, and registers again if it restarts; calls go on meanwhile. It
// logs panics and broken links to [slog.Default].
//
// When ctx ends, Serve takes no new calls, lets those in flight finish
// ([WithDrainTimeout]) and returns nil. It returns an error if the model or an
// option is not valid, if the daemon refuses the model, or if a handler does not
// return after its call is cancelled.
func Serve(ctx context.Context, model Model, handler Handler, opts ...Option) error {
	o := newOptions(opts)
	if o.concurrency < 1 || handler == nil {
		return fault.New(codes.InvalidArgument, "a stub needs a handler, and a concurrency of 1 or more")
	}
	s := &server{handler: handler, log: slog.With("model", model.Name), peers: map[uint64]*peer{}}
	var err error
	s.model, err = schema.New(model.Name, model.Inputs, model.Outputs, model.Decoupled)
	if err != nil {
		return err
	}
	s.model.Scheduling, err = o.scheduling()
	if err != nil {
		return err
	}
	s.control, err = control.NewClient(o.Socket)
	if err != nil {
		return err
	}
	s.endpoint, err = link.NewEndpoint("stub", o.Settings, &s.mu, s.onTick)
	if err != nil {
		return errors.Join(err, s.control.Close())
	}
	s.discards = s.endpoint.Memory.NewScratchPool()
	s.sentry = s.endpoint.Poller.NewWaiter()
	s.lenientOutputs = o.lenientOutputs
	s.scheduler = scheduler{limit: o.concurrency}
	s.regulator = regulator{holding: map[*peer]struct{}{}, nesting: map[*call]struct{}{}}
	s.offers, s.sequences = map[*peer]struct{}{}, o.sequences
	if s.sequences != nil {
		s.sequences.server, s.sequences.byID = s, map[seq.ID]*sequence{}
	}
	s.endpoint.Table.Statistics.Kept.Store(1)
	s.publishIdleRoom()

	refusal := s.stayRegistered(ctx)
	if s.sequences == nil {
		_ = s.control.Close() // it fails only the second time
	}
	s.drain(o.drainTimeout)
	_ = s.control.Close()
	s.retirement.Wait()
	return errors.Join(refusal, s.stop())
}
