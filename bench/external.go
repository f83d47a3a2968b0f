package bench

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/tensorduct/tensorduct/internal/child"
)

// openExternal starts a program that does the work of work.go over a transport of its
// own. Its last arguments are the case and the size, and descriptor 3 is a socket that
// carries 64-bit integers in this host's byte order. The program starts its own server,
// sends that process's id, and then serves [timedByPeer] until the socket closes.
// Neither process may spin between turns. In the case "working" it does the work of working.go.
func (s *session) openExternal(row Row) (runner, error) {
	command := s.External[row.Transport]
	conn, caller, err := startOnSocket(func(socket *os.File) (*child.Process, error) {
		return child.StartProgram(command[0], slices.Concat(command[1:], []string{row.Case, strconv.Itoa(row.Bytes)}), socket)
	})
	if err != nil {
		return runner{}, err
	}
	var server int64
	if err := binary.Read(conn, binary.NativeEndian, &server); err != nil {
		stopPeer(conn, caller)()
		return runner{}, fmt.Errorf("%s did not start its server: %w", command[0], err)
	}
	return runner{pids: []int{caller.PID(), int(server)}, run: timedByPeer(conn), close: stopPeer(conn, caller)}, nil
}

// timedByPeer has another process make and time the calls. It sends a turn's length,
// and gets a count of at least one and that many latencies, all in nanoseconds.
func timedByPeer(conn net.Conn) func(*turn) error {
	return func(t *turn) error {
		var count int64
		if err := binary.Write(conn, binary.NativeEndian, t.end-now()); err != nil {
			return err
		} else if err := binary.Read(conn, binary.NativeEndian, &count); err != nil {
			return err
		} else if count < 1 || count > 1<<30 {
			return fmt.Errorf("the peer reports %d calls in a turn", count)
		}
		latencies := make([]int64, count) // which binary reads with no reflection
		err := binary.Read(conn, binary.NativeEndian, latencies)
		for _, nanos := range latencies {
			t.latencies = append(t.latencies, time.Duration(nanos))
		}
		return err
	}
}
