package pool

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/tensor"
)

const budgetBytes, mostOfTheBudget = 4 << 20, 3 << 20

func newPool(t *testing.T, waitLimit time.Duration, readReleases func()) *Pool {
	table, err := counters.Create()
	require.NoError(t, err)
	memory := settings.Memory{Budget: settings.NewBudget(budgetBytes), Setting: "the setting"}
	p := NewMemory(memory, waitLimit, table, readReleases).NewInputPool()
	t.Cleanup(func() {
		p.Close()
		p.Leave()
		table.Close()
	})
	return p
}

// alloc returns tensors that have one tensor, or none if it fails.
func alloc(ctx context.Context, t *testing.T, p *Pool, sizeBytes int) (*lease.Tensors, error) {
	ts := new(lease.Tensors)
	t.Cleanup(ts.Reset)
	_, _, err := ts.AddFixed("x", tensor.Uint8, []int64{int64(sizeBytes)})
	require.NoError(t, err)
	return ts, p.Alloc(ctx, ts, sizeBytes)
}

func TestReleasesAreReadWhileAnAllocationWaitsAndOnlyThen(t *testing.T) {
	var held *lease.Tensors
	var reads atomic.Int32
	p := newPool(t, testkit.Timeout, func() {
		if reads.Add(1) == 5 {
			held.Reset()
		}
	})
	held, err := alloc(t.Context(), t, p, mostOfTheBudget)
	require.NoError(t, err)
	assert.Zero(t, reads.Load())

	_, err = alloc(t.Context(), t, p, mostOfTheBudget)
	require.NoError(t, err)
	testkit.Eventually(t, "the reading has stopped", func() bool {
		releases.mu.Lock()
		defer releases.mu.Unlock()
		return !releases.due
	})
}

func TestAFailedAllocationSaysWhyAndRemovesItsTensor(t *testing.T) {
	p := newPool(t, 5*time.Millisecond, func() {})
	_, err := alloc(t.Context(), t, p, mostOfTheBudget)
	require.NoError(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx       context.Context
		sizeBytes int
		code      codes.Code
		text      string
	}{
		{t.Context(), mostOfTheBudget, codes.ResourceExhausted, "not yet released"},
		{cancelled, mostOfTheBudget, codes.Canceled, "not yet released"},
		{t.Context(), 2 * budgetBytes, codes.ResourceExhausted, "can never fit"},
	} {
		ts, err := alloc(c.ctx, t, p, c.sizeBytes)
		assert.Equal(t, c.code, status.Code(err))
		assert.Regexp(t, `^tensor "x": .*`+c.text+".*raise the setting$", err)
		assert.Empty(t, ts.Entries)
	}
}

func TestARunningCallOverdrawsWhereOtherWorkWaits(t *testing.T) {
	p := newPool(t, 5*time.Millisecond, func() {})
	_, err := alloc(t.Context(), t, p, mostOfTheBudget)
	require.NoError(t, err)
	assert.False(t, p.OverShare(mostOfTheBudget))

	running, _ := WithOrigin(t.Context(), 1, func() {})
	_, err = alloc(running, t, p, mostOfTheBudget)
	require.NoError(t, err)
	assert.True(t, p.OverShare(mostOfTheBudget))
	assert.False(t, p.OverShare(SmallBytes))
}

func TestCopyGathersPiecesInlineOrInABlock(t *testing.T) {
	p := newPool(t, testkit.Timeout, func() {})
	for _, size := range []int{lease.InlineBytes, lease.InlineBytes + 1} {
		want := make([]byte, size)
		for i := range want {
			want[i] = byte(i)
		}
		var ts lease.Tensors
		e, err := ts.Declare("x", tensor.Uint8, 0, []int64{int64(size)}, int64(size))
		require.NoError(t, err)
		require.NoError(t, p.Copy(t.Context(), &ts, want[:7], [][]byte{nil, want[7:]}))
		assert.Equal(t, want, e.Data)
		assert.Equal(t, size > lease.InlineBytes, e.Buffer() != nil)
		ts.Reset()
	}
}
