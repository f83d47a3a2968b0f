package door

import (
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/sequence"
)

const (
	// SmallBytes is the size up to which a request waits for no memory: --max-requests bounds the small requests.
	SmallBytes = 16 << 10
	// MostPieceBytes is the most that is counted and read in one step.
	MostPieceBytes = 1 << 20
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

// Watch follows a client, until [admission.Client.Close]. If the client is too slow, cut is
// called, and must end the client's blocked reads and writes.
func (d *Door) Watch(conn *connections.Conn, cut func(reason error)) *admission.Client {
	return d.watch.Add(conn, cut)
}

// OrdinaryLimit returns the bytes of ordinary memory that all requests share, or 0 for no limit.
func (d *Door) OrdinaryLimit() int64 { return d.ordinary.Limit() }

// CheckOpen refuses an inference once [Door.Stopping] is closed. It also keeps the last connections for
// health checks, and for the models that have few requests.
func (d *Door) CheckOpen(model string) error {
	const few = 8
	if d.connections.Crowded() && d.places.Requests(model) > few {
		return errCrowded
	}
	return d.checkStopping()
}

// CheckStreamOpen is [Door.CheckOpen] for a stream, whose models are not known in advance.
func (d *Door) CheckStreamOpen() error {
	if d.connections.Crowded() {
		return errCrowded
	}
	return d.checkStopping()
}

func (d *Door) checkStopping() error {
	select {
	case <-d.stopping:
		return ErrStopping
	default:
		return nil
	}
}

// checkLate lets only the further calls of sequences begin while the door drains, as Triton does.
func (c *Call) checkLate() error {
	inSequence := c.Params[sequence.IDParam] != nil
	if c.Pass.late && (!inSequence || c.Params[sequence.StartParam] == true) {
		return ErrStopping
	}
	if inSequence {
		c.door.hadSequences.Store(true)
	}
	return nil
}

var errCrowded = fault.New(codes.Unavailable, "the daemon has as many busy connections as its limit on descriptors allows; try again, or raise ulimit -n")

// CheckFits refuses inputs that are larger than the whole budget.
func (d *Door) CheckFits(sizeBytes int64) error {
	if budget := int64(d.Memory.BudgetBytes); budget > 0 && sizeBytes > budget {
		return fault.New(codes.ResourceExhausted, "the inputs' %d bytes can never fit the shared-memory budget of %d bytes; raise --budget", sizeBytes, budget)
	}
	return nil
}

// NoteLarge has Go give its spare memory back once large requests and replies have stopped.
func (d *Door) NoteLarge() { d.calm.Reset(calmTime) }
