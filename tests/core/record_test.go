package core

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

// sorted makes two descriptions comparable, since Go keeps parameters in no order.
func sorted(description string) []string { return slices.Sorted(strings.FieldsSeq(description)) }

func describeExtensions(e *wire.Extensions) string {
	var deadline int64
	if !e.Deadline().IsZero() {
		deadline = e.Deadline().UnixNano()
		if deadline == 0 {
			deadline = 1 // since C's zero is no deadline
		}
	}
	timing := e.Timing()
	text := fmt.Sprintf("deadline=%d timing=%d,%d,%d,%d id=%x error=%x",
		deadline, timing.Busy, timing.BatchCalls, timing.BatchRows, timing.BatchDelay, e.RequestID(), e.ErrorText())
	for key, value := range e.Params() {
		switch v := value.(type) {
		case string:
			value = fmt.Sprintf("s%x", v)
		case float64:
			value = fmt.Sprintf("f%x", math.Float64bits(v))
		}
		text += fmt.Sprintf(" %x=%v", key, value)
	}
	return text
}

func describeTensor(t tensor.Tensor) string {
	if t.Validate() != nil {
		return t.Name + ":wrong"
	}
	return fmt.Sprintf("%s:%s%s%x", t.Name, t.DataType, t.Shape, t.Clone().ConvertOrder(tensor.LittleEndian).Data)
}

func sampleExtensions(f *testing.F) []byte {
	var e wire.Extensions
	e.SetDeadline(time.Unix(1700000000, 1))
	e.SetErrorText("bad €")
	e.SetTiming(wire.Timing{Busy: 1, BatchCalls: 2, BatchRows: 3, BatchDelay: 4})
	require.NoError(f, e.SetRequestID("r1"))
	for i, value := range []any{true, int64(-2), uint64(3), 0.5, "é😀"} {
		require.NoError(f, e.SetParam(fmt.Sprint(i), value))
	}
	return e.ExtensionBytes()
}

func FuzzExtensionsAgainstC(f *testing.F) {
	c := startDecoders(f)
	addMutants(f, 0, sampleExtensions(f))
	f.Fuzz(func(t *testing.T, _ uint64, data []byte) {
		data = data[:len(data)&^7]
		var e wire.Extensions
		want := refused
		if e.ParseExtensions(data) == nil {
			want = describeExtensions(&e)
		}
		require.Equal(t, sorted(want), sorted(c.ask(t, "extensions", 0, data)))
	})
}

// The form has a datatype, a byte order and a rank. The data are the dimensions, and then the payload.
func FuzzTensorAgainstC(f *testing.F) {
	c := startDecoders(f)
	addMutants(f, 0x02_02_0b, words(2, 3, 1, 2, 3))
	addMutants(f, 0x01_00_01, words(16, 0x0100010001, 1))
	addMutants(f, 0x02_00_0d, append(words(1, 2), "\x02\x00\x00\x00ab\x00\x00\x00\x00"...))
	addMutants(f, 0x03_01_09, words(0, 1<<30, 1<<29))
	for dataType := range uint64(16) {
		for order := range uint64(4) {
			f.Add(1<<16|order<<8|dataType, words(uint64(8/max(1, tensor.DataType(dataType).Size())), 0x0807060504030201))
		}
	}
	f.Fuzz(func(t *testing.T, form uint64, data []byte) {
		rank := min(int(uint8(form>>16)), len(data)/8)
		given := tensor.Tensor{Name: "t", DataType: tensor.DataType(form), Order: tensor.ByteOrder(form >> 8), Data: data[8*rank:]}
		for i := range rank {
			given.Shape = append(given.Shape, int64(le.Uint64(data[8*i:])))
		}
		require.Equal(t, describeTensor(given), c.ask(t, "tensor", form&0xffff|uint64(rank)<<16, data))
	})
}

// As in core/tests/decoders.c.
const segmentBytes, leaseOffset, leaseBytes, leaseID = 8192, 4096, 1024, 1 << 32

// recordReader is a Go link that has segment 1 mapped, and has lent a part of it. The test is its peer.
type recordReader struct {
	link        *link.Link
	ring        *ringbuf.Writer
	head, tail  []byte // of the link's own ring
	description string
}

func (r *recordReader) Receive(_ wire.Header, body link.Body) error {
	var m link.Message
	defer m.Reset()
	r.description = refused
	if r.link.Decode(&m, body, []tensor.Spec{{Name: "t0"}, {Name: "t1"}, {Name: "t2"}, {Name: "t3"}}) != nil {
		return nil
	}
	r.description = ""
	for i := range m.Entries {
		r.description += describeTensor(m.Entries[i].Tensor) + ";"
	}
	r.description += " " + describeExtensions(&m.Extensions)
	return nil
}

func (*recordReader) Closed(error) {}

// owner has lent the link what the link lends on.
type owner struct{ lease.Debts }

func (o *owner) Repay(b *lease.Buffer) { o.Settle(b) }

func newRecordReader(f *testing.F) *recordReader {
	const tailAt, headAt, ringAt = 128, 256, 512
	lock := new(sync.Mutex)
	endpoint, err := link.NewEndpoint("test", settings.Default(), lock, func(bool) {})
	require.NoError(f, err)
	lock.Lock() // for good, so that the poller reads nothing
	row, err := endpoint.Table.OpenRow()
	require.NoError(f, err)
	near, far, err := shm.SocketPair()
	require.NoError(f, err)
	f.Cleanup(func() { _ = near.Close() })
	own, err := shm.Create(ringAt+4<<20, shm.ReadOnly)
	require.NoError(f, err)
	heap, err := shm.Create(segmentBytes, shm.ReadWrite)
	require.NoError(f, err)
	for i := shm.HeaderSize; i < segmentBytes; i++ {
		heap.Bytes()[i] = byte(i / 16 % 2 * i)
	}
	require.NoError(f, shm.Send(near, wire.Hello{}.Bytes(), own.File(), endpoint.Table.File()))
	require.NoError(f, shm.Send(near, wire.SegmentMessage(1), heap.File()))

	r := new(recordReader)
	r.link, err = endpoint.Offer(far, row, 0)
	require.NoError(f, err)
	require.NoError(f, r.link.Accept())
	r.link.Start(r)
	_, files, err := shm.Receive(near, make([]byte, wire.MaxMessageBytes), 0)
	require.NoError(f, err)
	peer, err := shm.Open(files[0], shm.ReadOnly)
	require.NoError(f, err)
	r.head, r.tail = own.Bytes()[headAt:][:8], peer.Bytes()[tailAt:][:8]
	r.ring, err = ringbuf.NewWriter(ringbuf.Memory{Data: own.Bytes()[ringAt:], Tail: own.Bytes()[tailAt:][:8], Head: peer.Bytes()[headAt:][:8]})
	require.NoError(f, err)

	var lent link.Message
	third := new(owner)
	lent.Push(0)
	require.NoError(f, lent.GiveBorrowed(third.Borrow(heap, third, 0, leaseBytes), leaseOffset, leaseBytes, true))
	require.NoError(f, r.link.Send(wire.Header{Kind: wire.KindCall}, &lent, nil))
	return r
}

func (r *recordReader) describe(t *testing.T, tensors int, body []byte) string {
	record, err := r.ring.Reserve(wire.HeaderBytes + len(body))
	require.NoError(t, err)
	wire.Header{Kind: wire.KindReply}.Put(record, tensors)
	copy(record[wire.HeaderBytes:], body)
	r.ring.Publish()
	require.NoError(t, r.link.ReadRing())
	copy(r.head, r.tail) // its releases count as read
	return r.description
}

func FuzzRecordAgainstC(f *testing.F) {
	c, inGo := startDecoders(f), newRecordReader(f)
	inline := words(0x01_02_07_0002, 4, 2, 0x04030201)
	lent := words(0x01_01_01_02_0b_0000, 80, 20, 7, 64, 1)
	returned := words(0x02_01_00_02_0003, 60, 60, leaseID, leaseOffset+leaseBytes-60, 0)
	addMutants(f, 3, slices.Concat(inline, lent, returned, sampleExtensions(f)))
	addMutants(f, 3, slices.Concat(returned, lent, returned))
	addMutants(f, 1, inline)
	f.Fuzz(func(t *testing.T, tensors uint64, body []byte) {
		tensors, body = tensors%6, body[:min(len(body), 16<<10)&^7]
		require.Equal(t, sorted(inGo.describe(t, int(tensors), body)), sorted(c.ask(t, "record", tensors, body)))
	})
}
