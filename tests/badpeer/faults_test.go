package badpeer

import (
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// fault is one misbehaviour, and a pattern for the error that it must bring.
type fault struct {
	name, want string
	commit     func(*exchange)
}

// edit sends the exchange's record with a change.
func edit(change func(r *record)) func(*exchange) {
	return func(x *exchange) {
		change(&x.record)
		x.send(x.record)
	}
}

func frameLength(length uint32) func(*exchange) {
	return func(x *exchange) {
		le.PutUint32(x.write(x.record.bytes()), length)
		x.publish(x.written)
	}
}

func offer(file func(*exchange) *os.File) func(*exchange) {
	return func(x *exchange) { x.post(announcement(2), file(x)) }
}

func damagedHeader(at int) func(*exchange) {
	return offer(func(x *exchange) *os.File {
		s := x.create(4096, sizeSeals)
		s.memory[at] ^= 0x40
		return s.File
	})
}

// surplus sends copies of a descriptor, and requires that the real side closes them all.
func surplus(message []byte, count int) func(*exchange) {
	return func(x *exchange) {
		reader, writer, err := os.Pipe()
		require.NoError(x.t, err)
		defer reader.Close()
		x.post(message, slices.Repeat([]*os.File{writer}, count)...)
		require.NoError(x.t, writer.Close())
		require.NoError(x.t, reader.SetReadDeadline(time.Now().Add(patience)))
		_, err = reader.Read(make([]byte, 1))
		require.Equal(x.t, io.EOF, err, "a descriptor has leaked")
	}
}

// borrowed returns a lease that the real side has granted, with an exchange still to come.
func (x *exchange) borrowed() entry {
	if x.role == "backend" {
		return x.block()
	}
	earlier := x.begin(usual)
	earlier.hold()
	return earlier.block()
}

func returning(change func(*exchange, *entry)) func(*exchange) {
	return func(x *exchange) {
		block := x.borrowed()
		block.place = returned
		change(x, &block)
		x.record.tensors[tensorX] = block
		x.send(x.record)
	}
}

var linkFaults = []fault{
	{"a tail beyond the ring", "tail is", func(x *exchange) { x.publish(x.written + ringBytes + 64) }},
	{"a tail that goes back", "tail is", func(x *exchange) { x.publish(x.written - 64) }},
	{"an unaligned tail", "tail is", func(x *exchange) { x.publish(x.written + 72) }},
	{"a frame beyond the tail", "states 4096 bytes", frameLength(4096)},
	{"a skip with nothing after it", "states 4294967295 bytes", frameLength(skipMark)},
	{"a record shorter than a header", "8 bytes", frameLength(8)},
	{"a record of an odd length", "17 bytes", frameLength(17)},
	{"a record above half the ring", `states \d+ bytes`, edit(func(r *record) { r.extensions = extension(99, make([]byte, ringBytes/2)) })},
	{"kind 0", "kind 0", edit(func(r *record) { r.kind = 0 })},
	{"kind 127", "kind 127", edit(func(r *record) { r.kind = 127 })},
	{"the other role's kind", "kind [12]", edit(func(r *record) { r.kind ^= kindCall ^ kindReply })},
	{"a slot out of range", "call 0x", edit(func(r *record) { r.id |= 1024 })},
	{"an unknown tensor position", "tensor number 5", edit(func(r *record) { r.tensors[tensorX].index = 5 })},
	{"an unknown place", "place 3", edit(func(r *record) { r.tensors[tensorX].place = 3 })},
	{"an inline payload beyond the record", "9999 bytes", edit(func(r *record) { r.tensors[tensorBits].size = 9999 })},
	{"a range beyond its segment", "outside", edit(func(r *record) { r.tensors[tensorX].offset = heapBytes - 999 })},
	{"a range in a segment's header", "outside", edit(func(r *record) { r.tensors[tensorX].offset = 63 })},
	{"a range that wraps", "outside", edit(func(r *record) { r.tensors[tensorX].size = 1<<64 - xAt + 64 })},
	{"an unaligned range", "unaligned", edit(func(r *record) { r.tensors[tensorFloats].offset++ })},
	{"an unknown segment", "segment 2 was never sent", edit(func(r *record) { r.tensors[tensorX].segment = 2 })},
	{"an extension beyond the record", "extension 2 states", edit(func(r *record) { r.extensions = extension(extensionID, make([]byte, 9))[:16] })},
	{"an unknown unmap", "segment 2 was never sent", func(x *exchange) { x.send(record{kind: kindUnmap, arg: 2}) }},
	{"a segment after its unmap", "segment 1 was never sent", func(x *exchange) { x.send(record{kind: kindUnmap, arg: 1}, x.record) }},

	{"an unknown release", "lease 0x63 is unknown", func(x *exchange) { x.send(record{kind: kindRelease, id: 99}) }},
	{"a double release", "already released", func(x *exchange) {
		release := record{kind: kindRelease, id: x.borrowed().lease}
		x.send(release, release)
	}},
	{"a return after the release", "already released", returning(func(x *exchange, t *entry) { x.send(record{kind: kindRelease, id: t.lease}) })},
	{"a return beyond the lease", "outside", returning(func(_ *exchange, t *entry) { t.offset++ })},

	{"an unsealed segment", "sealed", offer(func(x *exchange) *os.File { return x.create(4096, 0).File })},
	{"a segment that can shrink", "sealed", offer(func(x *exchange) *os.File { return x.create(4096, unix.F_SEAL_GROW).File })},
	{"a segment that cannot be written", "segment", offer(func(x *exchange) *os.File { return x.own.File })},
	{"a segment shorter than a header", "32 bytes", offer(func(x *exchange) *os.File { return x.create(32, sizeSeals).File })},
	{"a segment shorter than it states", "header", damagedHeader(18)},
	{"a segment's magic", "header", damagedHeader(0)},
	{"a segment's byte-order mark", "header", damagedHeader(8)},
	{"a segment's version", "version", damagedHeader(12)},
	{"a segment of huge pages", "segment", hugePages},
	{"a pipe for a segment", "sealed", surplus(announcement(2), 1)},
	{"a segment sent twice", "sent twice", func(x *exchange) { x.post(announcement(1), x.heap.File) }},
	{"a segment with no descriptor", "0 descriptors", func(x *exchange) { x.post(announcement(2)) }},
	{"a segment with two descriptors", "2 descriptors", surplus(announcement(2), 2)},
	{"a wake with a descriptor", "1 descriptors", surplus([]byte{messageWake}, 1)},
	{"an unknown message with a descriptor", "1 descriptors", surplus([]byte{99}, 1)},
	{"a flood of descriptors", "descriptors", surplus(announcement(2), 200)},
	{"a second hello", "type 1", surplus(hello(), 2)},
}

var linkFaultsAgainst = map[string][]fault{
	"stub": {
		{"a drain", "kind 6", func(x *exchange) { x.send(record{kind: kindDrain}) }},
		{"an unknown plan", "plan 99", edit(func(r *record) { r.arg = 99 })},
		{"a region of no size", "region|mapping", func(x *exchange) { x.post(region(2, 0), x.heap.File) }},
		{"a region beyond any memory", "region|mapping", func(x *exchange) { x.post(region(2, 1<<64-1), x.heap.File) }},
	},
	"backend": {
		{"a cancel", "kind 3", func(x *exchange) { x.send(record{kind: kindCancel, id: x.record.id}) }},
		{"a reply to another call", "not in flight", edit(func(r *record) { r.id += 1 << 32 })},
		{"a reply without credit", "not final", edit(func(r *record) { r.flags = 2 })},
		{"a region", "region|type 5", func(x *exchange) { x.post(region(2, heapBytes), x.heap.File) }},
	},
}

// hugePages offers a sealed memfd in which a punched hole would bring SIGBUS. It has a header only
// if the kernel has a huge page to spare. A kernel that makes no such file leaves nothing to refuse.
func hugePages(x *exchange) {
	const size = 2 << 20
	fd, err := unix.MemfdCreate("mock", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING|unix.MFD_HUGETLB|unix.MFD_HUGE_2MB)
	if err != nil {
		x.t.Log("no hugetlb memfd:", err)
		damagedHeader(0)(x)
		return
	}
	file := os.NewFile(uintptr(fd), "mock")
	defer file.Close()
	require.NoError(x.t, file.Truncate(size))
	if memory, err := unix.Mmap(fd, 0, size, unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
		copy(memory, header(size))
		require.NoError(x.t, unix.Munmap(memory))
	}
	_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, sizeSeals)
	require.NoError(x.t, err)
	x.post(announcement(2), file)
	assert.Regexp(x.t, "(huge|ordinary) pages", x.awaitEnd())
}

var callFaults = []fault{
	{"an unknown datatype", "floats", edit(func(r *record) { r.tensors[tensorFloats].dataType = 99 })},
	{"no byte order", "floats", edit(func(r *record) { r.tensors[tensorFloats].order = 0 })},
	{"a length that is not the shape's", "floats", edit(func(r *record) { r.tensors[tensorFloats].size -= 4 })},
	{"a negative dimension", "floats", edit(func(r *record) { r.tensors[tensorFloats].shape = []uint64{1<<64 - 1, 1<<64 - 200} })},
	{"a shape that wraps", "floats", edit(func(r *record) { r.tensors[tensorFloats].shape[0] += 1 << 62 })},
	{"rank 65", "bits", edit(func(r *record) { r.tensors[tensorBits].shape = append(slices.Repeat([]uint64{1}, 64), 3) })},
	{"a BOOL of 2", "bits", edit(func(r *record) { r.tensors[tensorBits].data[1] = 2 })},
	{"a BYTES element beyond the end", "words", edit(func(r *record) { r.tensors[tensorWords].data[3] = 0xff })},
	{"BYTES left over", "words", edit(func(r *record) { r.tensors[tensorWords].shape[0] = 1 })},
	{"a tensor sent twice", "bits", edit(func(r *record) { r.tensors = append(r.tensors, r.tensors[tensorBits]) })},
	{"a tensor that the plan lacks", "spare", edit(func(r *record) { r.tensors[tensorX].index = 4 })},
}

// shortRegion puts a tensor in the part of a region that its file lacks.
func shortRegion(position int) func(*exchange) {
	return func(x *exchange) {
		x.post(region(2, 2*heapBytes), x.create(4096, 0).File)
		t := &x.record.tensors[position]
		t.place, t.segment, t.offset = lent, 2, heapBytes
		x.send(x.record)
	}
}

var callFaultsAgainst = map[string][]fault{"stub": {
	{"a missing input", "floats", edit(func(r *record) { r.tensors = r.tensors[:tensorFloats] })},
	{"an undeclared datatype", "floats", edit(func(r *record) { r.tensors[tensorFloats].dataType = 8 })},
	{"a short region that the model reads", "truncated", shortRegion(tensorX)},
	{"a short region that is checked", "truncated", shortRegion(tensorBits)},
	{"a short region that is converted", "truncated", shortRegion(tensorFloats)},
}}

func TestABrokenRuleEndsOnlyItsLink(t *testing.T) {
	against(t, roles, func(_ *testing.T, w *world) {
		b := w.bystander()
		for _, f := range slices.Concat(linkFaults, linkFaultsAgainst[w.role]) {
			b.watch(f.name, func(t *testing.T) {
				x := w.connect().begin(usual)
				f.commit(x)
				got := x.outcome()
				require.Equal(t, linkEnded, got.verdict, got.text)
				assert.Regexp(t, f.want, got.text)
				assert.Regexp(t, f.want, x.awaitEnd())
			})
		}
	})
}

func TestAWrongTensorFailsOnlyItsCall(t *testing.T) {
	against(t, roles, func(_ *testing.T, w *world) {
		b := w.bystander()
		for _, f := range slices.Concat(callFaults, callFaultsAgainst[w.role]) {
			b.watch(f.name, func(t *testing.T) {
				x := w.connect().begin(usual)
				f.commit(x)
				got := x.outcome()
				assert.Equal(t, callFailed, got.verdict)
				assert.Regexp(t, f.want, got.text)
				assert.Equal(t, b.seen, x.begin(usual).finish())
				x.hangUp()
			})
		}
	})
}

// The process that makes a socket pair can keep the far end, and shares its flags with the stub.
func TestABackendCannotMakeAStubBlockOnItsSocket(t *testing.T) {
	against(t, roles[:1], func(_ *testing.T, w *world) {
		w.bystander().watch("an unknown segment", func(t *testing.T) {
			m := w.newMock()
			m.handshake()
			m.begin(usual).finish()
			require.NoError(t, unix.SetNonblock(int(m.farSocket.Fd()), false))
			m.send(record{kind: kindUnmap, arg: 2})
			assert.Contains(t, m.awaitEnd(), "segment 2 was never sent")
		})
	})
}
