package link

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

var le = binary.LittleEndian

var testSpecs = func() (specs []tensor.Spec) {
	for i := range 8 {
		specs = append(specs, tensor.Spec{Name: fmt.Sprint("t", i)})
	}
	return specs
}()

type arrival struct {
	wire.Header
	message *Message
	record  []byte
}

// process is an endpoint, with the memory that its links lend.
type process struct {
	*Endpoint
	pool     *pool.Pool
	budget   *shm.Budget
	features wire.Features // that its links offer
}

// end is one end of a real link, which collects what arrives.
type end struct {
	*testing.T
	*Link
	*process
	started  bool
	arrivals chan arrival
	closed   chan error
}

func (e *end) Receive(h wire.Header, body Body) error {
	a := arrival{Header: h, message: new(Message), record: make([]byte, wire.HeaderBytes)}
	h.Put(a.record, body.tensors)
	a.record = append(a.record, body.bytes...)
	if err := e.Decode(a.message, body, testSpecs); err != nil {
		a.message.Reset()
		return err
	}
	e.arrivals <- a
	return nil
}

func (e *end) Closed(cause error) { e.closed <- cause }

const testBudgetBytes = 64 << 20

func newEndpoint(t *testing.T) *process { return newEndpointWithin(t, shm.NewBudget(testBudgetBytes)) }

func newEndpointWithin(t *testing.T, budget *shm.Budget) *process {
	s := settings.Default()
	s.Budget = budget
	endpoint, err := NewEndpoint("test", s, new(sync.Mutex), func(bool) {})
	require.NoError(t, err)
	p := &process{Endpoint: endpoint, pool: endpoint.Memory.NewInputPool(), budget: s.Budget}
	t.Cleanup(func() {
		endpoint.Poller.Close(ErrClosed)
		p.pool.Close()
		endpoint.Close()
	})
	return p
}

// connect returns two ends that nothing reads yet.
func connect(t *testing.T, processA, processB *process) (a, b *end) {
	socketA, socketB, err := shm.SocketPair()
	require.NoError(t, err)
	offer := func(socket *os.File, p *process) *end {
		row, err := p.Table.OpenRow()
		require.NoError(t, err)
		l, err := p.Offer(socket, row, p.features)
		require.NoError(t, err)
		e := &end{T: t, Link: l, process: p, arrivals: make(chan arrival, 1<<15), closed: make(chan error, 1)}
		l.handler = e // for a test that does the poller's work itself
		return e
	}
	a, b = offer(socketA, processA), offer(socketB, processB)
	for _, e := range []*end{a, b} {
		require.NoError(t, e.Accept())
		t.Cleanup(e.discardIfNotStarted)
	}
	return a, b
}

func (e *end) discardIfNotStarted() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.started {
		e.End(ErrClosed)
		e.Discard()
	}
}

func (e *end) listen() *end {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.started = true
	e.Start(e)
	return e
}

// send is [Link.Send] under the endpoint's lock.
func (e *end) send(h wire.Header, m, spent *Message) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.Send(h, m, spent)
}

func newPair(t *testing.T) (a, b *end) {
	a, b = connect(t, newEndpoint(t), newEndpoint(t))
	return a.listen(), b.listen()
}

func (e *end) next() arrival {
	e.Helper()
	select {
	case a := <-e.arrivals:
		e.Cleanup(a.message.Reset)
		return a
	case <-time.After(testkit.Timeout):
		require.FailNow(e, "no record arrived")
		return arrival{}
	}
}

func (e *end) cause() error {
	e.Helper()
	select {
	case err := <-e.closed:
		return err
	case <-time.After(testkit.Timeout):
		require.FailNow(e, "the link did not end")
		return nil
	}
}

// add copies t into m as the model's tensor number index.
func (e *end) add(m *Message, index int, t tensor.Tensor) {
	_, err := m.Declare(t.Name, t.DataType, t.Order, t.Shape, int64(len(t.Data)))
	require.NoError(e, err)
	require.NoError(e, e.pool.Copy(context.Background(), &m.Tensors, t.Data, nil))
	m.Last().Index = index
}

// refer adds bytes that lie in a tensor of source, by reference.
func (e *end) refer(m *Message, index int, data []byte, source *Message) {
	entry, err := m.Declare("", tensor.Uint8, 0, []int64{int64(len(data))}, int64(len(data)))
	require.NoError(e, err)
	entry.Index = index
	require.True(e, m.Refer(data, &source.Tensors))
}

// lend sends one lent tensor.
func (e *end) lend(data []byte) {
	m := new(Message)
	e.add(m, 0, tensor.FromSlice("", data, int64(len(data))))
	require.NoError(e, e.send(wire.Header{Kind: wire.KindCall}, m, nil))
	m.Reset()
}

// sendRaw publishes any bytes as a record.
func (e *end) sendRaw(records ...[]byte) {
	e.tx.Lock()
	defer e.tx.Unlock()
	if e.err == nil {
		for _, record := range records {
			copy(e.reserve(len(record)), record)
		}
		e.publish()
	}
}
