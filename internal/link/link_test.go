package link

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

func randomTensor(random *rand.Rand, name string) tensor.Tensor {
	t := tensor.Tensor{Name: name, DataType: tensor.DataType(2 + random.IntN(11)), Order: tensor.NativeOrder, Shape: tensor.Shape{}}
	for range random.IntN(5) {
		t.Shape = append(t.Shape, random.Int64N(9))
	}
	size, _ := t.Shape.SizeBytes(t.DataType)
	t.Data = make([]byte, size)
	for i := range t.Data {
		t.Data[i] = byte(random.Int())
	}
	return t
}

func TestRandomMessagesArriveWhole(t *testing.T) {
	a, b := newPair(t)
	random, m := rand.New(rand.NewPCG(1, 2)), new(Message)
	for id := range uint64(300) {
		want := []tensor.Tensor(nil)
		for _, index := range random.Perm(8)[:random.IntN(9)] {
			want = append(want, randomTensor(random, testSpecs[index].Name))
			a.add(m, index, want[len(want)-1].Clone().ConvertOrder(tensor.ByteOrder(1+random.IntN(2))))
		}
		require.NoError(t, a.send(wire.Header{Kind: wire.KindCall, ID: id}, m, nil))
		m.Reset()
		got := b.next()
		require.Equal(t, id, got.ID)
		require.Len(t, got.message.Entries, len(want))
		for i, w := range want {
			require.NoError(t, got.message.Entries[i].Accept())
			require.Equal(t, fmt.Sprint(w), fmt.Sprint(got.message.Entries[i].Tensor))
		}
		got.message.Reset()
	}
	testkit.Eventually(t, "every block is back", func() bool { return a.budget.InUse() == 0 })
}

func TestRecordsBeyondTheRingWaitInOrder(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	a.listen()
	const records = 5 * ringBytes / 64
	for id := range uint64(records) {
		a.Notify(wire.Header{Kind: wire.KindCancel, ID: id})
	}
	b.listen()
	for id := range uint64(records) {
		if got := <-b.arrivals; got.ID != id {
			require.Equal(t, id, got.ID)
		}
	}
	testkit.Eventually(t, "it wants no more room", func() bool { return a.words.wantRoom.Load() == 0 })
}

func TestARecordAboveTheLimitIsRefusedAndChangesNothing(t *testing.T) {
	a, b := newPair(t)
	m := new(Message)
	defer m.Reset()
	for range 300 {
		a.add(m, 0, tensor.Tensor{DataType: tensor.Uint8, Shape: make(tensor.Shape, 64)})
	}
	err := a.send(wire.Header{Kind: wire.KindCall}, m, nil)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.ErrorContains(t, err, "131064")
	a.Notify(wire.Header{Kind: wire.KindDrain})
	assert.Equal(t, wire.KindDrain, b.next().Kind)
}

func TestOnlyASleeperIsWokenAndOnlyOnce(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	wakes := func() (count int) {
		for range 3 {
			a.Notify(wire.Header{Kind: wire.KindDrain})
		}
		for ; ; count++ {
			if _, _, err := shm.Receive(b.socket, b.message[:], 0); err != nil {
				require.ErrorIs(t, err, shm.ErrWouldBlock)
				return count
			}
		}
	}
	assert.Equal(t, 0, wakes())
	b.Arm()
	assert.Equal(t, 1, wakes())
	assert.Equal(t, 0, wakes())
	b.Arm()
	assert.Equal(t, 1, wakes())
	b.Arm()
	b.Disarm()
	assert.Equal(t, 0, wakes())
}

func TestWhatWasSentBeforeTheEndArrives(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	data := bytes.Repeat([]byte{7}, 5000)
	a.listen().lend(data)
	a.Close(errors.New("closing\ntime"))
	assert.EqualError(t, a.cause(), "closing\ntime")
	assert.Equal(t, ErrClosed, a.send(wire.Header{Kind: wire.KindCall}, new(Message), nil))

	got := b.listen().next()
	assert.EqualError(t, b.cause(), `it closed the link: "closing\ntime"`)
	assert.Equal(t, data, got.message.Entries[0].Data)
}

// The owner lends to a middle process, which lends on to one that then drops its link.
func TestABlockIsAbandonedBackToItsOwner(t *testing.T) {
	middle := newEndpoint(t)
	owner, fromOwner := connect(t, newEndpoint(t), middle)
	toLast, last := connect(t, middle, newEndpoint(t))
	data := bytes.Repeat([]byte{7}, 5000)
	owner.listen().lend(data)
	require.NoError(t, toLast.listen().send(wire.Header{Kind: wire.KindCall}, fromOwner.listen().next().message, nil))
	held := last.listen().next().message.Entries[0]
	assert.NotZero(t, owner.budget.InUse())

	last.Close(errors.New("leaving with a view"))
	testkit.Eventually(t, "the owner has written the block off", func() bool { return owner.budget.InUse() == 0 })
	owner.lend(make([]byte, len(data)))
	assert.Equal(t, make([]byte, len(data)), fromOwner.next().message.Entries[0].Data)
	assert.Equal(t, data, held.Data)
}

func TestARecordThatNeedsAFeatureIsSkippedUnlessBothEndsOfferIt(t *testing.T) {
	const all = wire.FeatureExpect | wire.FeatureUrge
	for _, c := range []struct {
		sender, receiver wire.Features
		first            wire.Kind
	}{
		{all, all, wire.KindExpect},
		{all, wire.FeatureUrge, wire.KindUrge},
		{wire.FeatureUrge, all, wire.KindUrge},
		{wire.FeatureUrge, wire.FeatureExpect, wire.KindDrain},
	} {
		sender, receiver := newEndpoint(t), newEndpoint(t)
		sender.features, receiver.features = c.sender, c.receiver
		a, b := connect(t, sender, receiver)
		for _, kind := range []wire.Kind{wire.KindExpect, wire.KindUrge, wire.KindDrain} {
			a.Notify(wire.Header{Kind: kind})
		}
		assert.Equal(t, c.first, b.listen().next().Kind)
	}
}
