package badpeer

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/shm"
)

const (
	messageHello, messageWake, messageSegment, messageBye, messageRegion, messageBell = 1, 2, 3, 4, 5, 6

	tailAt, headAt, sleepAt, wantRoomAt, ringAt = 128, 256, 384, 392, 512

	ringBytes = 256 << 10
	heapBytes = 64 << 10
	skipMark  = 0xFFFFFFFF
	sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
)

type segment struct {
	*os.File
	memory []byte
}

func (s segment) word(offset int) word.Word { return word.At(s.memory, offset) }

// mock is the test's end of a link. It keeps all that it has mapped until it is freed.
type mock struct {
	*world
	socket    *os.File
	farSocket *os.File // a backend's copy of the stub's end, until the handshake is over
	table     *counters.Table
	own, heap segment
	bell      *os.File // that it rings, if it has sent one
	leave     func()   // ends a stub's registration

	peer, peerTable segment
	mapped          map[uint32]segment
	held            []segment
	peerBell        *os.File
	wakes           int // that came on the socket

	features              byte // that it offers
	plan                  uint32
	kinds                 [256]int // how many records of each it has taken
	written, read, serial uint64
	epoch, woken          uint64
	keepHead              bool // it does not say what it has read
	ended                 bool
	bye                   string
}

func (w *world) newMock() *mock {
	m := &mock{world: w, mapped: map[uint32]segment{}, leave: func() {}}
	var err error
	m.table, err = counters.Create()
	require.NoError(w.t, err)
	m.own = m.create(ringAt+ringBytes, sizeSeals|unix.F_SEAL_FUTURE_WRITE)
	m.heap = m.create(heapBytes, sizeSeals)
	w.mocks[m] = true
	w.t.Cleanup(m.free)
	return m
}

func (m *mock) create(size, seals int) segment {
	fd, err := unix.MemfdCreate("mock", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	require.NoError(m.t, err)
	require.NoError(m.t, unix.Ftruncate(fd, int64(size)))
	s := m.open(os.NewFile(uintptr(fd), "mock"), unix.PROT_READ|unix.PROT_WRITE)
	copy(s.memory, header(size))
	_, err = unix.FcntlInt(s.Fd(), unix.F_ADD_SEALS, seals)
	require.NoError(m.t, err)
	return s
}

func header(size int) []byte {
	return le.AppendUint64([]byte("TENSDUCT\x04\x03\x02\x01\x01\x00\x00\x00"), uint64(size))
}

func (m *mock) open(file *os.File, protection int) segment {
	info, err := file.Stat()
	require.NoError(m.t, err)
	memory, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), protection, unix.MAP_SHARED)
	require.NoError(m.t, err)
	m.held = append(m.held, segment{file, memory})
	return segment{file, memory}
}

// hangUp ends the link as a death would, and waits for the other side to notice.
func (m *mock) hangUp() {
	m.leave()
	require.NoError(m.t, unix.Shutdown(int(m.socket.Fd()), unix.SHUT_WR))
	m.awaitEnd()
}

func (m *mock) free() {
	if !m.mocks[m] {
		return
	}
	delete(m.mocks, m)
	m.leave()
	m.table.Close()
	_, _, _, _ = m.socket.Close(), m.farSocket.Close(), m.bell.Close(), m.peerBell.Close()
	for _, s := range m.held {
		_, _ = unix.Munmap(s.memory), s.Close()
	}
}

// post sends a message on the socket, unless the link has ended.
func (m *mock) post(message []byte, files ...*os.File) {
	var fds []int
	var rights []byte
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
		rights = unix.UnixRights(fds...)
	}
	err := unix.Sendmsg(int(m.socket.Fd()), message, rights, nil, unix.MSG_NOSIGNAL)
	if !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		require.NoError(m.t, err)
	}
}

func hello() []byte { return append([]byte{messageHello, 0, 1, 0, 1, 0}, make([]byte, 10)...) }

func announcement(id uint32) []byte { return le.AppendUint32([]byte{messageSegment, 0, 0, 0}, id) }

func region(id uint32, size uint64) []byte {
	return le.AppendUint64(le.AppendUint32([]byte{messageRegion, 0, 0, 0}, id), size)
}

// listen takes all that the socket has, after waiting up to limit for the first of it.
func (m *mock) listen(limit time.Duration) {
	for message := make([]byte, 1024); !m.ended; limit = 0 {
		n, files, err := shm.Receive(m.socket, message, limit)
		if m.ended = errors.Is(err, io.EOF); m.ended || errors.Is(err, shm.ErrWouldBlock) {
			return
		}
		require.NoError(m.t, err)
		switch message[0] {
		case messageHello:
			m.peer, m.peerTable = m.open(files[0], unix.PROT_READ), m.open(files[1], unix.PROT_READ)
		case messageSegment:
			m.mapped[le.Uint32(message[4:])] = m.open(files[0], unix.PROT_READ)
		case messageBell:
			m.peerBell = files[0]
		case messageWake:
			m.wakes++
		case messageBye:
			m.bye = string(message[1:n])
		}
	}
}

// await waits until done, which it asks again whenever the peer publishes, and every millisecond.
func (m *mock) await(what string, done func() bool) {
	m.t.Helper()
	for deadline := time.Now().Add(patience); ; m.listen(time.Millisecond) {
		m.epoch++
		if m.own.word(sleepAt).Store(m.epoch); done() {
			m.own.word(sleepAt).Store(0)
			return
		}
		require.True(m.t, time.Now().Before(deadline), "timed out waiting until %s (bye: %q)", what, m.bye)
	}
}

// awaitEnd returns the peer's bye.
func (m *mock) awaitEnd() string {
	m.t.Helper()
	m.await("the link ends", func() bool { return m.ended })
	return m.bye
}

func (m *mock) wake() {
	if epoch := m.peer.word(sleepAt).Load(); epoch != 0 && epoch != m.woken {
		m.woken = epoch
		if m.bell == nil {
			m.post([]byte{messageWake})
			return
		}
		_, err := m.bell.Write(make([]byte, 8))
		require.NoError(m.t, err)
	}
}

func (m *mock) publish(tail uint64) {
	m.own.word(tailAt).Store(tail)
	m.wake()
}

// write fills a frame and returns it, but does not publish it.
func (m *mock) write(record []byte) (frame []byte) {
	size, at, skip := uint64(len(record)+8+63)&^63, m.written%ringBytes, uint64(0)
	if at+size > ringBytes {
		skip = ringBytes - at
	}
	m.await("the ring has room", func() bool { return m.ended || m.written+skip+size-m.peer.word(headAt).Load() <= ringBytes })
	if skip > 0 {
		le.PutUint64(m.own.memory[ringAt+at:], skipMark)
		at = 0
	}
	m.written += skip + size
	frame = m.own.memory[ringAt+at:][:size]
	le.PutUint64(frame, uint64(len(record)))
	copy(frame[8:], record)
	return frame
}

func (m *mock) send(records ...record) {
	for _, r := range records {
		m.sendBytes(r.bytes())
	}
}

func (m *mock) sendBytes(record []byte) {
	m.write(record)
	m.publish(m.written)
}

// take returns the next call or reply, if one has been published.
func (m *mock) take() (r record, ok bool) {
	for m.peer.memory != nil && !ok && m.read != m.peer.word(tailAt).Load() {
		ring := m.peer.memory[ringAt:]
		frame := ring[m.read%uint64(len(ring)):]
		length := uint64(le.Uint32(frame))
		if length == skipMark {
			m.read += uint64(len(frame))
			continue
		}
		r = parse(frame[8:][:length])
		m.kinds[r.kind]++
		if m.read += (length + 8 + 63) &^ 63; !m.keepHead {
			if m.own.word(headAt).Store(m.read); m.peer.word(wantRoomAt).Load() != 0 {
				m.wake()
			}
		}
		ok = r.kind == kindCall || r.kind == kindReply
	}
	m.listen(0)
	for i, t := range r.tensors {
		if t.place == lent {
			r.tensors[i].data = m.mapped[t.segment].memory[t.offset:][:t.size]
		}
	}
	return r, ok
}

func (m *mock) release(r record) {
	for _, t := range r.tensors {
		if t.place == lent {
			m.send(record{kind: kindRelease, id: t.lease})
		}
	}
}
