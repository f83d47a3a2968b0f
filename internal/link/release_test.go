package link

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// neverRemind leaves a sleeping peer to find this end's releases by itself.
func (e *end) neverRemind() {
	e.tx.Lock()
	defer e.tx.Unlock()
	e.reminder.delay = time.Hour
}

func newQuietEndpoint(t *testing.T) *process {
	p := newEndpoint(t)
	p.features = wire.FeatureQuietReleases
	return p
}

func newQuietPair(t *testing.T) (a, b *end) {
	a, b = connect(t, newQuietEndpoint(t), newQuietEndpoint(t))
	return a.listen(), b.listen()
}

func TestAReleaseWakesAPeerThatDoesNotTakeQuietReleases(t *testing.T) {
	lender, borrower := connect(t, newEndpoint(t), newQuietEndpoint(t))
	borrower.neverRemind()
	lender.listen().lend(make([]byte, 5000))
	borrower.listen().next().message.Reset()
	testkit.Eventually(t, "the block is back", func() bool { return lender.budget.InUse() == 0 })
}

func TestAWaitForRoomFindsTheReleasesOfAnotherEndpoint(t *testing.T) {
	const sizeBytes = testBudgetBytes * 3 / 4
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	defer cancel()
	lender, borrower := newQuietPair(t)
	borrower.neverRemind()
	lender.lend(make([]byte, sizeBytes))
	borrowed := borrower.next().message
	var releasing sync.WaitGroup
	defer releasing.Wait()
	releasing.Go(func() {
		time.Sleep(10 * time.Millisecond)
		borrowed.Reset()
	})

	m := new(Message)
	defer m.Reset()
	_, _, err := m.AddFixed("", tensor.Uint8, []int64{sizeBytes})
	require.NoError(t, err)
	assert.NoError(t, newEndpointWithin(t, lender.budget).pool.Alloc(ctx, &m.Tensors, sizeBytes))
}

func TestAReleaseIsPublishedAtOnceButWakesNobody(t *testing.T) {
	lender, borrower := connect(t, newQuietEndpoint(t), newQuietEndpoint(t))
	borrower.neverRemind()
	lender.lend(make([]byte, 5000))
	lender.Arm()
	borrower.listen().next().message.Reset()
	_, _, err := shm.Receive(lender.socket, lender.message[:], 0)
	assert.ErrorIs(t, err, shm.ErrWouldBlock)

	lender.mu.Lock()
	defer lender.mu.Unlock()
	require.NoError(t, lender.ReadRing())
	assert.Zero(t, lender.budget.InUse())
}

func TestASleepingLenderIsRemindedOfEachRelease(t *testing.T) {
	lender, borrower := newQuietPair(t)
	for range 3 {
		lender.lend(make([]byte, 5000))
		borrower.next().message.Reset()
		testkit.Eventually(t, "the block is back", func() bool { return lender.budget.InUse() == 0 })
	}
}

func TestALenderThatWaitsForRoomNeedsNoReminder(t *testing.T) {
	const sizeBytes = testBudgetBytes * 3 / 4
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	defer cancel()
	lender, borrower := newQuietPair(t)
	borrower.neverRemind()
	m := new(Message)
	for _, releaseAfter := range []time.Duration{0, 10 * time.Millisecond, 0} {
		_, _, err := m.AddFixed("", tensor.Uint8, []int64{sizeBytes})
		require.NoError(t, err)
		require.NoError(t, lender.pool.Alloc(ctx, &m.Tensors, sizeBytes))
		require.NoError(t, lender.send(wire.Header{Kind: wire.KindCall}, m, nil))
		m.Reset()
		time.AfterFunc(releaseAfter, (<-borrower.arrivals).message.Reset)
	}
}

func TestReleasesBeyondTheRingWakeTheLender(t *testing.T) {
	const tensors = ringBytes/64 + 1
	lender, borrower := newQuietPair(t)
	borrower.neverRemind()
	whole, part := new(Message), new(Message)
	lender.add(whole, 0, tensor.FromSlice("", make([]byte, 1000), 1000))
	var held []*Message
	for range tensors {
		lender.refer(part, 0, whole.Last().Data, whole)
		require.NoError(t, lender.send(wire.Header{Kind: wire.KindCall}, part, nil))
		part.Reset()
	}
	whole.Reset()
	for range tensors {
		held = append(held, (<-borrower.arrivals).message)
	}
	for _, m := range held {
		m.Reset()
	}
	testkit.Eventually(t, "the lender has read a ring of releases", func() bool { return lender.LentBytes() <= 1000*tensors/2 })
}
