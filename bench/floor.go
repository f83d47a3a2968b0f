package bench

import (
	"errors"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/shm"
)

// floor is the least that any transport can do: two fixed buffers, and one word
// that the two processes spin on and increment in turn.
type floor struct {
	ball          word.Word
	input, output []byte
}

const (
	floorPage = 4096
	turnOver  = math.MaxUint64 // on the ball: stop spinning
)

func floorBytes(sizeBytes int) int { return floorPage + 2*(sizeBytes+floorPage) }

func newFloor(segment *shm.Segment, sizeBytes int) floor {
	memory, pages := segment.Bytes(), (sizeBytes+floorPage-1)/floorPage*floorPage
	return floor{word.At(memory, 128), memory[floorPage:][:sizeBytes], memory[floorPage+pages:][:sizeBytes]}
}

// await spins until the ball is not at from. Every few tens of microseconds it lets
// a peer on the same core run, and gives up if that is gone.
func (f floor) await(from uint64, gone <-chan struct{}) uint64 {
	for {
		for range 1 << 16 {
			if ball := f.ball.Load(); ball != from {
				return ball
			}
		}
		select {
		case <-gone:
			return turnOver
		default:
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}

func (s *session) openFloor(row Row, w *work) (runner, error) {
	segment, err := shm.Create(floorBytes(row.Bytes), shm.ReadWrite)
	if err != nil {
		return runner{}, err
	}
	conn, peer, err := s.startPeerOnSocket("floor", row.Bytes, segment.File())
	if err != nil {
		segment.Close()
		return runner{}, err
	}
	f, ball := newFloor(segment, row.Bytes), uint64(0)
	calls := oneAtATime(func() error {
		want := w.request(f.input)
		f.ball.Store(ball + 1)
		if ball = f.await(ball+1, peer.Exited()); ball == turnOver {
			return errors.New("the peer has died")
		}
		return check(f.output, want)
	})
	// The peer spins only during a turn. A byte each way marks its start and its end.
	run := func(t *turn) error {
		mark := []byte{0}
		ball = 0
		f.ball.Store(ball)
		if _, err := conn.Write(mark); err != nil {
			return err
		} else if _, err := conn.Read(mark); err != nil {
			return err
		}
		err := calls(t)
		f.ball.Store(turnOver)
		_, readErr := conn.Read(mark)
		return errors.Join(err, readErr)
	}
	return runner{pids: []int{peer.PID()}, run: run, close: func() {
		stopPeer(conn, peer)()
		segment.Close()
	}}, nil
}

func serveFloor(conn net.Conn, sizeBytes int, gone <-chan struct{}) error {
	segment, err := shm.Open(os.NewFile(4, "segment"), shm.ReadWrite)
	if err != nil {
		return err
	}
	f, mark := newFloor(segment, sizeBytes), []byte{0}
	for {
		if _, err := conn.Read(mark); err != nil {
			return nil // the run is over
		}
		_, _ = conn.Write(mark)
		for ball := f.await(0, gone); ball != turnOver; ball = f.await(ball+1, gone) {
			if err := respond(f.input, f.output); err != nil {
				return err
			}
			f.ball.Store(ball + 1)
		}
		_, _ = conn.Write(mark)
	}
}
