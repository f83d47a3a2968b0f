package admission

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

const (
	patience = 30 * time.Second
	timeout  = time.Minute
)

type socket struct{ acknowledged atomic.Uint64 }

func (s *socket) Draining() uint64 { return s.acknowledged.Load() }

// lab is a pool of 120 and its watch, on a clock that moves only when every goroutine waits.
type lab struct {
	*testing.T
	pool      *Pool
	watch     *Watch
	overdrawn atomic.Bool
}

func run(t *testing.T, test func(*lab)) {
	synctest.Test(t, func(t *testing.T) {
		l := &lab{T: t, pool: NewPool(Rules{Name: "memory", Limit: 120, Oversize: true, Patience: patience})}
		l.watch = NewWatch(timeout, l.overdrawn.Load, l.pool)
		test(l)
	})
}

type request struct {
	Ticket
	cut, outcome chan error
}

func (l *lab) request(connection *socket, model string) *request {
	r := &request{cut: make(chan error, 1), outcome: make(chan error, 1)}
	r.Ticket = l.pool.Ticket(l.watch.Add(connection, func(reason error) { r.cut <- reason }), model)
	return r
}

// ask returns once the request has been admitted, or waits.
func (l *lab) ask(connection *socket, model string, amount int64) *request {
	r := l.request(connection, model)
	go func() { r.outcome <- r.Reserve(l.Context(), amount) }()
	synctest.Wait()
	return r
}

func (r *request) waits() bool {
	synctest.Wait()
	return len(r.outcome) == 0
}

func TestAModelLeavesRoomForOthers(t *testing.T) {
	run(t, func(l *lab) {
		for range 9 {
			require.False(l, l.ask(new(socket), "slow", 10).waits())
		}
		require.True(l, l.ask(new(socket), "slow", 10).waits())
		require.False(l, l.ask(new(socket), "second", 20).waits())
		require.False(l, l.ask(new(socket), "third", 500).waits())
	})
}

func TestAGreedyConnectionGoesLast(t *testing.T) {
	run(t, func(l *lab) {
		greedy, requests := new(socket), []*request{}
		for range 20 {
			requests = append(requests, l.ask(greedy, "m", 10))
		}
		require.False(l, requests[7].waits())
		require.True(l, requests[8].waits())
		require.False(l, l.ask(new(socket), "m", 10).waits())
		late := l.ask(new(socket), "m", 10)
		require.True(l, late.waits())
		requests[0].Release()
		require.False(l, late.waits())
		require.True(l, requests[8].waits())
	})
}

func TestOversizeRequestsGoOneAtATime(t *testing.T) {
	run(t, func(l *lab) {
		small := l.ask(new(socket), "m", 10)
		first, second := l.ask(new(socket), "m", 500), l.ask(new(socket), "m", 500)
		require.True(l, first.waits())
		small.Release()
		require.False(l, first.waits())
		require.True(l, second.waits())
		first.Release()
		require.False(l, second.waits())
	})
}

func TestAWaitLastsWhileItsOwnQueueMoves(t *testing.T) {
	run(t, func(l *lab) {
		ahead := []*request{l.ask(new(socket), "m", 30), l.ask(new(socket), "m", 30), l.ask(new(socket), "m", 30)}
		last, began := l.ask(new(socket), "m", 90), time.Now()
		for _, r := range ahead[:2] {
			time.Sleep(patience - time.Second)
			r.Release()
		}
		time.Sleep(patience - time.Second)
		l.ask(new(socket), "other", 10).Release()
		require.Equal(l, codes.Unavailable, fault.Code(<-last.outcome))
		require.Equal(l, 3*patience-2*time.Second, time.Since(began))

		ctx, cancel := context.WithTimeout(l.Context(), time.Second)
		defer cancel()
		require.Equal(l, codes.DeadlineExceeded, fault.Code(l.request(new(socket), "m").Use(ctx, 90)))
	})
}

func TestAStreamWaitsBehindItsOwnRequestsForAnyTime(t *testing.T) {
	run(t, func(l *lab) {
		first := l.ask(new(socket), "m", 60)
		second := l.pool.Ticket(first.client, "m")
		time.AfterFunc(10*patience, first.Release)
		require.NoError(l, second.Use(l.Context(), 60))
	})
}

func TestPlaces(t *testing.T) {
	run(t, func(l *lab) {
		l.pool = NewPool(Rules{Limit: 8, LeastShare: 2})
		enter := func(model string) *request {
			r := l.request(new(socket), model)
			go func() { r.outcome <- r.Enter(l.Context()) }()
			synctest.Wait()
			return r
		}
		for i := range 8 {
			require.Equal(l, i >= 6, enter("slow").waits())
		}
		require.ErrorIs(l, <-enter("slow").outcome, ErrFull)
		require.NoError(l, <-enter("other").outcome)
		require.NoError(l, <-enter("other").outcome)
		require.ErrorIs(l, <-enter("third").outcome, ErrFull)
	})
}

func TestASlowSenderLosesItsReservationAndStillFinishes(t *testing.T) {
	run(t, func(l *lab) {
		slow := l.ask(new(socket), "m", 90)
		require.NoError(l, slow.Use(l.Context(), 1))
		slow.client.Receiving.Begin()
		other := l.ask(new(socket), "m", 80)
		require.True(l, other.waits())
		time.Sleep(3 * tick)
		require.False(l, other.waits())
		slow.client.Receiving.End()
		other.Release()
		require.NoError(l, slow.Use(l.Context(), 89))
		require.Empty(l, slow.cut)
	})
}

func TestAnUnreadReplyGivesWayOnlyToOthersWhoAreShortOfMemory(t *testing.T) {
	run(t, func(l *lab) {
		link := new(socket)
		stalled, steady, other := l.request(new(socket), "m"), l.request(link, "m"), l.request(new(socket), "m")
		stalled.client.Sending.Begin()
		steady.client.Sending.Begin()
		pass := func(seconds int) {
			for range seconds {
				link.acknowledged.Add(1)
				time.Sleep(time.Second)
			}
		}
		other.client.BeginWait()
		pass(10)
		other.client.EndWait()
		l.overdrawn.Store(true)
		stalled.client.BeginWait()
		pass(10)
		require.Empty(l, stalled.cut)
		other.client.BeginWait()
		pass(1)
		require.ErrorContains(l, <-stalled.cut, "stopped reading")
		pass(30)
		require.Empty(l, steady.cut)
		pass(10)
		require.ErrorContains(l, <-steady.cut, "--transfer-timeout")
	})
}

func TestAnUnreadReplyGivesWayToAnAllocationThatWaits(t *testing.T) {
	run(t, func(l *lab) {
		stalled, other := l.request(new(socket), "m"), l.request(new(socket), "m")
		stalled.client.Sending.Begin()
		stalled.client.Allocating.Begin()
		time.Sleep(10 * time.Second)
		require.Empty(l, stalled.cut)
		other.client.Allocating.Begin()
		time.Sleep(time.Second)
		require.Len(l, stalled.cut, 1)
		other.client.Close()
	})
}

// Requests that grow piece by piece can fill the pool with none of them whole.
func TestRandomRequestsDrainWithinTheLimit(t *testing.T) {
	run(t, func(l *lab) {
		const largest = 200
		var inUse atomic.Int64
		var all sync.WaitGroup
		sockets := []*socket{{}, {}, {}}
		for seed := range uint64(300) {
			all.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				r, size := l.request(sockets[random.IntN(3)], string(rune('a'+random.IntN(3)))), 1+random.Int64N(1+random.Int64N(largest))
				if random.IntN(2) == 0 {
					assert.NoError(l, r.Reserve(l.Context(), size))
				}
				for range size {
					assert.NoError(l, r.Use(l.Context(), 1))
					assert.LessOrEqual(l, inUse.Add(1), l.pool.Limit()+largest)
					r.client.Receiving.Begin()
					time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
					r.client.Receiving.End()
				}
				r.Settle()
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
				inUse.Add(-size)
				r.Release()
			})
		}
		all.Wait()
		require.Zero(l, l.pool.held)
		require.Zero(l, len(l.pool.models)+len(l.pool.lanes)+len(l.pool.queues))
	})
}
