package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/shm"
)

// Pool is a heap whose failures are those of a call.
type Pool struct {
	*Endpoint
	budget *shm.Budget
	heap   *shm.Heap
}

// NewPool returns an empty pool within the endpoint's budget.
func (e *Endpoint) NewPool() *Pool { return e.newPool(e.budget) }

// NewPeerPool is [Endpoint.NewPool] for one of several peers, which must not be able
// to take all the budget from the others.
func (e *Endpoint) NewPeerPool() *Pool {
	p := e.NewPool()
	p.heap.LeaveRoom()
	return p
}

// NewScratchPool returns a pool for memory that is never lent. It has a budget of
// its own, of the same size, so that it takes no room from what is.
func (e *Endpoint) NewScratchPool() *Pool { return e.newPool(shm.NewBudget(e.budget.Limit())) }

func (e *Endpoint) newPool(budget *shm.Budget) *Pool {
	return &Pool{e, budget, shm.NewHeap(budget, e.Table.AddMemory)}
}

// Close gives back the free memory. Tensors in use stay valid.
func (p *Pool) Close() { p.heap.Close() }

// retry follows an allocation that failed with err: it waits for room if that can
// help, and otherwise explains.
func (p *Pool) retry(ctx context.Context, err error, sizeBytes int, holding []*shm.Block) (*shm.Block, error) {
	if errors.Is(err, shm.ErrBudgetFull) {
		p.Poller.Cover() // the releases that make room come through the rings
		limited, cancel := settings.Limit(ctx, p.waitLimit)
		defer cancel()
		var block *shm.Block
		if block, err = p.heap.AllocWait(limited, sizeBytes, holding...); err == nil {
			return block, nil
		}
	}
	size, limit := settings.FormatSize(sizeBytes), settings.FormatSize(p.budget.Limit())
	code, holders := codes.ResourceExhausted, "tensors that are not yet released"
	switch {
	case errors.Is(err, os.ErrClosed):
		return nil, fault.New(codes.FailedPrecondition, "the model handle or the link is closed")
	case errors.Is(err, shm.ErrTooLarge):
		return nil, fault.New(code, "its %s (%d bytes) can never fit the shared-memory budget of %s; raise %s", size, sizeBytes, limit, p.setting)
	case errors.Is(err, shm.ErrDeadlock):
		holders = "the earlier tensors of this call, and of any others that wait for room,"
	case ctx.Err() != nil:
		code = fault.Code(ctx.Err())
	case !errors.Is(err, context.DeadlineExceeded):
		return nil, fault.With(code, err)
	}
	return nil, fault.New(code, "no room for its %s: %s hold %s of the shared-memory budget of %s (%s); raise %s",
		size, holders, settings.FormatSize(p.budget.InUse()), limit, p.holders(), p.setting)
}

// holders names the processes that hold the most.
func (p *Pool) holders() string {
	const most = 4
	held, here := p.budget.Others(), p.budget.InUse()
	for pid, lent := range p.Table.Lent() {
		lent = min(lent, here) // it may have been another's to begin with
		held[pid], here = held[pid]+lent, here-lent
	}
	held[os.Getpid()] += here
	maps.DeleteFunc(held, func(_, size int) bool { return size == 0 })
	var names []string
	for _, pid := range slices.SortedFunc(maps.Keys(held), func(a, b int) int { return cmp.Or(held[b]-held[a], a-b) }) {
		names = append(names, fmt.Sprintf("pid %d has %s", pid, settings.FormatSize(held[pid])))
	}
	return strings.Join(names[:min(len(names), most)], ", ")
}
