package badpeer

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const featureBell = 16

func (m *mock) newBell() *os.File {
	fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
	require.NoError(m.t, err)
	return os.NewFile(uintptr(fd), "bell")
}

func (m *mock) awaitSleep() {
	m.await("the real side sleeps", func() bool {
		epoch := m.peer.word(sleepAt).Load()
		return epoch != 0 && epoch != m.woken
	})
}

func TestBellsStandInForWakes(t *testing.T) {
	againstEach(t, []string{"go", "c"}, roles, func(t *testing.T, w *world) {
		m := w.connectOffering(featureBell)
		m.bell = m.newBell()
		m.post([]byte{messageBell}, m.bell)
		m.await("the bell arrives", func() bool { return m.peerBell != nil })
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		require.NoError(t, err)
		defer func() { assert.NoError(t, unix.Close(epoll)) }()
		events := []unix.EpollEvent{{Events: unix.EPOLLIN | unix.EPOLLET}}
		require.NoError(t, unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, int(m.peerBell.Fd()), &events[0]))
		rings := 0
		m.await("the bell has rung several times", func() bool {
			x := m.begin(usual)
			m.awaitSleep()
			x.finish()
			count, _ := unix.EpollWait(epoll, events, 0)
			rings += max(count, 0)
			return rings > 5
		})
		assert.Zero(t, m.wakes)
	})
}

func TestABellOutOfPlaceEndsItsLink(t *testing.T) {
	againstEach(t, []string{"go", "c"}, roles, func(t *testing.T, w *world) {
		refusal := func(features byte, bells func(*mock) []*os.File) string {
			m := w.connectOffering(features)
			for _, bell := range bells(m) {
				m.post([]byte{messageBell}, bell)
				defer bell.Close()
			}
			defer m.leave()
			return m.awaitEnd()
		}
		assert.Contains(t, refusal(0, func(m *mock) []*os.File { return []*os.File{m.newBell()} }), "type 6")
		assert.Contains(t, refusal(featureBell, func(m *mock) []*os.File { return []*os.File{m.newBell(), m.newBell()} }), "a second bell")
		assert.Contains(t, refusal(featureBell, func(m *mock) []*os.File { return []*os.File{m.heap.File} }), "cannot be watched")
	})
}
