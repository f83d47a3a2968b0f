package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/shm"
)

// overdraftGrace is how long a running call tries again once the overdraft is used up:
// enough for other processes to give back their warm blocks and their garbage.
const overdraftGrace = time.Second

var errCallTooLarge = errors.New("one message's tensors are larger than the budget")

// Pool is a heap whose failures are those of a call. When the budget is used up, work
// that is entering waits for room, and a running call overdraws.
type Pool struct {
	*Memory
	budget *shm.Budget
	heap   *shm.Heap
	// heldAgainst returns the bytes that a running call's first large tensor may have to wait for.
	heldAgainst func(*Origin) int

	line     line
	patience patience
}

// NewInputPool returns an empty pool for a backend's handle.
func (m *Memory) NewInputPool() *Pool {
	p := m.newPool(m.memory.Budget)
	p.heldAgainst = func(origin *Origin) int {
		origin.BeginNesting()
		return p.heap.InUse()
	}
	return p
}

// NewOutputPool returns an empty pool for one of a stub's callers. heldAgainst returns how
// many bytes count against a call's share.
func (m *Memory) NewOutputPool(heldAgainst func(*Origin) int) *Pool {
	p := m.newPool(m.memory.Budget)
	p.heldAgainst = heldAgainst
	return p
}

// NewScratchPool returns a pool for memory that is never lent. It has a budget of its own,
// of the same size and with no overdraft, so that it takes no room from what is.
func (m *Memory) NewScratchPool() *Pool { return m.newPool(shm.NewBudget(m.BudgetBytes())) }

func (m *Memory) newPool(budget *shm.Budget) *Pool {
	return &Pool{Memory: m, budget: budget, heap: shm.NewHeap(budget, m.table.AddMemory)}
}

// Close gives back the free memory. Tensors in use stay valid.
func (p *Pool) Close() { p.heap.Close() }

// Nested reports whether work with this origin, which may be nil, is part of a running call.
// In a process that a daemon has started to serve a model, all work is.
func (m *Memory) Nested(origin *Origin) bool {
	return origin != nil || m.memory.Standing == settings.Supervised
}

// retry follows an allocation that failed with err: it gets room if that can be done,
// and otherwise explains.
func (p *Pool) retry(ctx context.Context, err error, sizeBytes int, holding []*shm.Block) (block *shm.Block, _ error) {
	if errors.Is(err, shm.ErrBudgetFull) {
		releases.begin(p.Memory)
		defer releases.end()
		origin := OriginOf(ctx)
		smallAtADoor := p.memory.Standing == settings.InDaemon && sizeBytes <= SmallBytes
		overdraftBytes := 0
		if p.Nested(origin) || smallAtADoor {
			overdraftBytes = p.budget.Overdraft()
		}
		if overdraftBytes > 0 {
			block, err = p.overdraw(ctx, origin, sizeBytes, holding)
		} else {
			block, err = p.awaitRoom(ctx, sizeBytes, holding)
		}
		if err != nil && totalBytes(holding)+sizeBytes > p.budget.Limit()+overdraftBytes {
			err = errCallTooLarge
		}
	}
	if err != nil {
		return nil, p.explain(ctx, err, sizeBytes)
	}
	return block, nil
}

func (p *Pool) awaitRoom(ctx context.Context, sizeBytes int, holding []*shm.Block) (block *shm.Block, err error) {
	limit := p.WaitLimit
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline) + time.Second // so that the context ends first
	}
	err = p.patience.wait(ctx, limit, func(ctx context.Context) error {
		block, err = p.heap.AllocWait(ctx, sizeBytes, holding...)
		return err
	})
	return block, err
}

// overdraw lets a running call pass the budget. Before its first large tensor a call holds
// nothing that others wait for, so there it takes its turn as if it had not yet started.
func (p *Pool) overdraw(ctx context.Context, origin *Origin, sizeBytes int, holding []*shm.Block) (block *shm.Block, err error) {
	p.overdrawn.Store(true)
	if origin != nil && sizeBytes > SmallBytes && !slices.ContainsFunc(holding, isLarge) {
		w := p.line.join(origin.Serial)
		defer p.line.leave(w)
		if err := p.awaitTurn(ctx, origin, w); err != nil {
			return nil, err
		}
	}
	grace := min(overdraftGrace, p.WaitLimit)
	if refusedAt := time.Duration(p.refusedAt.Load()); refusedAt != 0 && poll.Now()-refusedAt < overdraftGrace {
		grace = 0 // it has just been given in vain
	}
	err = p.patience.wait(ctx, grace, func(ctx context.Context) error {
		block, err = p.heap.Overdraw(ctx, sizeBytes, holding...)
		return err
	})
	if err == nil {
		p.refusedAt.Store(0)
	} else if grace > 0 && ctx.Err() == nil {
		p.refusedAt.Store(int64(poll.Now()))
	}
	return block, err
}

func totalBytes(blocks []*shm.Block) (total int) {
	for _, block := range blocks {
		total += len(block.Bytes())
	}
	return total
}

func isLarge(block *shm.Block) bool { return len(block.Bytes()) > SmallBytes }

// explain words a failure. The doors look for "can never fit", to tell it from those that a retry may cure.
func (p *Pool) explain(ctx context.Context, err error, sizeBytes int) error {
	size, limit := settings.FormatSize(sizeBytes), settings.FormatSize(p.budget.Limit())
	code, holders := codes.ResourceExhausted, "tensors that are not yet released"
	switch {
	case errors.Is(err, os.ErrClosed):
		return fault.New(codes.FailedPrecondition, "the model handle or the link is closed")
	case errors.Is(err, shm.ErrTooLarge):
		return fault.New(code, "its %s (%d bytes) can never fit the shared-memory budget of %s; raise %s", size, sizeBytes, limit, p.memory.Setting)
	case errors.Is(err, errCallTooLarge):
		return fault.New(code, "its %s, with the earlier tensors of this call, can never fit the shared-memory budget of %s; raise %s",
			size, limit, p.memory.Setting)
	case errors.Is(err, shm.ErrDeadlock):
		holders = "the earlier tensors of this call, and of any others that wait for room,"
	case ctx.Err() != nil:
		code = fault.Code(ctx.Err())
	case !errors.Is(err, context.DeadlineExceeded):
		return fault.With(code, err)
	}
	return p.noRoom(code, "its "+size, holders)
}

// ErrOverShare is the failure of a call that was held back, for as long as the wait limit,
// because of the replies that its caller holds.
func (p *Pool) ErrOverShare() error {
	return p.noRoom(codes.ResourceExhausted, "more replies to this caller", "tensors that are not yet released")
}

func (p *Pool) noRoom(code codes.Code, what, holders string) error {
	total, names := p.holders()
	return fault.New(code, "no room for %s: %s hold %s of the shared-memory budget of %s (%s); raise %s",
		what, holders, settings.FormatSize(total), settings.FormatSize(p.budget.Limit()), names, p.memory.Setting)
}

// holders returns what all processes hold, and names those that hold the most.
func (p *Pool) holders() (total int, names string) {
	const most = 4
	held, here := p.budget.Others(), p.budget.InUse()
	for pid, lent := range p.table.Lent() {
		lent = min(lent, here) // it may have been another's to begin with
		held[pid], here = held[pid]+lent, here-lent
	}
	held[os.Getpid()] += here
	maps.DeleteFunc(held, func(_, size int) bool { return size == 0 })
	var list []string
	for _, pid := range slices.SortedFunc(maps.Keys(held), func(a, b int) int { return cmp.Or(held[b]-held[a], a-b) }) {
		total += held[pid]
		list = append(list, fmt.Sprintf("pid %d has %s", pid, settings.FormatSize(held[pid])))
	}
	return total, strings.Join(list[:min(len(list), most)], ", ")
}
