package bench

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/child"
	"github.com/tensorduct/tensorduct/internal/plaingrpc"
)

// startPeerOnSocket starts a peer that has a stream socket to this process as
// descriptor 3, and files after it.
func (s *session) startPeerOnSocket(role string, sizeBytes int, files ...*os.File) (net.Conn, *child.Process, error) {
	return startOnSocket(func(socket *os.File) (*child.Process, error) {
		return s.startPeer([]string{role, strconv.Itoa(sizeBytes)}, append([]*os.File{socket}, files...)...)
	})
}

func startOnSocket(start func(socket *os.File) (*child.Process, error)) (net.Conn, *child.Process, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(fds[1]), "socket")
	defer theirs.Close()
	conn, err := connOf(fds[0])
	if err != nil {
		return nil, nil, err
	}
	peer, err := start(theirs)
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, peer, nil
}

// connOf takes over a socket, and gives it as large a buffer as the kernel allows.
func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 4<<20); err != nil {
		return nil, err
	}
	return net.FileConn(file)
}

func stopPeer(conn io.Closer, peer *child.Process) func() {
	return func() {
		_ = conn.Close()
		peer.Stop()
	}
}

// openUDS sends bare payloads of a size that both ends know, with buffers reused.
func (s *session) openUDS(row Row, w *work) (runner, error) {
	role := "uds"
	if row.Case == "working" {
		role = "working-uds"
	}
	conn, peer, err := s.startPeerOnSocket(role, row.Bytes)
	if err != nil {
		return runner{}, err
	}
	input, output := make([]byte, row.Bytes), make([]byte, row.Bytes)
	r := runner{pids: []int{peer.PID()}, close: stopPeer(conn, peer)}
	if row.Case == "working" {
		r.run = withGaps(func() (time.Duration, error) { return callWorkingUDS(conn, w, input, output) })
		return r, nil
	}
	r.run = oneAtATime(func() error {
		want := w.request(input)
		if _, err := conn.Write(input); err != nil {
			return err
		} else if _, err := io.ReadFull(conn, output); err != nil {
			return err
		}
		return check(output, want)
	})
	return r, nil
}

func serveUDS(conn net.Conn, sizeBytes int, model func(input, output []byte) error) error {
	input, output := make([]byte, sizeBytes), make([]byte, sizeBytes)
	for {
		if _, err := io.ReadFull(conn, input); err != nil {
			return nil // the run is over
		} else if err := model(input, output); err != nil {
			return err
		} else if _, err := conn.Write(output); err != nil {
			return nil
		}
	}
}

func (s *session) openGRPC(ctx context.Context, row Row, w *work) (runner, error) {
	socket := filepath.Join(s.dir, s.newName())
	client, err := plaingrpc.NewClient(socket)
	if err != nil {
		return runner{}, err
	}
	peer, err := s.startPeer([]string{"grpc", socket})
	if err != nil {
		return runner{}, errors.Join(err, client.Close())
	}
	go func() {
		<-peer.Exited()
		_ = client.Close() // or calls would wait for it to come back
	}()
	caller := func(w work) func() error {
		input := make([]byte, row.Bytes)
		return func() error {
			want := w.request(input)
			output, err := client.Call(ctx, input)
			if err != nil {
				return err
			}
			return check(output, want)
		}
	}
	r := runner{pids: []int{peer.PID()}, close: peer.Stop, run: oneAtATime(caller(*w))}
	if row.Case == "pipelined" {
		calls := make([]func() error, pipelineDepth)
		for i := range calls {
			calls[i] = caller(work{calls: uint64(i) << 40})
		}
		r.run = inParallel(calls)
	}
	return r, nil
}

// inParallel gives each of the calls a goroutine, which repeats it.
func inParallel(calls []func() error) func(*turn) error {
	return func(t *turn) error {
		turns, errs := make([]turn, len(calls)), make([]error, len(calls))
		var callers sync.WaitGroup
		for i, call := range calls {
			turns[i].end = t.end
			callers.Go(func() { errs[i] = oneAtATime(call)(&turns[i]) })
		}
		callers.Wait()
		for i := range turns {
			t.latencies = append(t.latencies, turns[i].latencies...)
		}
		return cmp.Or(errs...)
	}
}

func serveGRPC(ctx context.Context, socket string) error {
	return plaingrpc.Serve(ctx, socket, func(input []byte) ([]byte, error) {
		// The handler owns its request and reads it first, so that is a warm buffer to answer in.
		return input, respond(input, input)
	})
}
