package link

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

var testSpecs = func() (specs []tensor.Spec) {
	for i := range 8 {
		specs = append(specs, tensor.Spec{Name: fmt.Sprint("t", i)})
	}
	return specs
}()

type arrival struct {
	Header
	message *Message
	record  []byte
}

// end is one end of a real link, which collects what arrives.
type end struct {
	*testing.T
	*Link
	pool     *Pool
	arrivals chan arrival
	closed   chan error
}

func (e *end) Receive(h Header, body Body) error {
	a := arrival{Header: h, message: new(Message), record: make([]byte, headerBytes)}
	h.encode(a.record, body.tensors)
	a.record = append(a.record, body.bytes...)
	if err := body.Decode(a.message, testSpecs); err != nil {
		a.message.Reset()
		return err
	}
	e.arrivals <- a
	return nil
}

func (e *end) Closed(cause error) { e.closed <- cause }

func newEndpoint(t *testing.T) *Pool {
	s := settings.Default()
	s.Budget = shm.NewBudget(64 << 20)
	endpoint, err := NewEndpoint("test", s, func(bool) {})
	require.NoError(t, err)
	pool := endpoint.NewInputPool()
	t.Cleanup(func() {
		endpoint.Poller.Close(ErrClosed)
		pool.Close()
		endpoint.Table.Close()
	})
	return pool
}

// connect returns two ends that nothing reads yet.
func connect(t *testing.T, poolA, poolB *Pool) (a, b *end) {
	socketA, socketB, err := shm.SocketPair()
	require.NoError(t, err)
	offer := func(socket *os.File, pool *Pool) *end {
		row, err := pool.Table.OpenRow()
		require.NoError(t, err)
		l, err := Offer(socket, pool.Table, row, 0)
		require.NoError(t, err)
		return &end{t, l, pool, make(chan arrival, 1<<15), make(chan error, 1)}
	}
	a, b = offer(socketA, poolA), offer(socketB, poolB)
	require.NoError(t, a.Accept())
	require.NoError(t, b.Accept())
	return a, b
}

func (e *end) listen() *end {
	e.pool.Poller.Add(e.Link, e)
	return e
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
	require.NoError(e, m.Copy(context.Background(), e.pool, t.Data, nil))
	m.SetIndex(len(m.Tensors)-1, index)
}

// lend sends one lent tensor.
func (e *end) lend(data []byte) {
	m := new(Message)
	e.add(m, 0, tensor.FromSlice("", data, int64(len(data))))
	require.NoError(e, e.Send(Header{Kind: KindCall}, m, nil))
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
