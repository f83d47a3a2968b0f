package control

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// A framed connection carries the Control service's calls for a client that has no gRPC, such as the
// C library. The handlers and the messages are the same. docs/control.md specifies the frames.
const (
	frameOpen    = 1 // the name of a method
	frameMessage = 2 // a request or a response
	frameEnd     = 3 // from the daemon, a status code and its message; from the client, a cancel

	frameHeaderBytes = 12
	maxFrameBytes    = 4 << 20
	// maxFramedCalls covers a handle with as many links as it can have, and plans on some.
	maxFramedCalls = 1 << 14
)

// framedServer serves framed connections until its context ends.
type framedServer struct {
	ctx      context.Context
	service  controlpb.ControlServer
	handlers sync.WaitGroup
}

// connect starts to serve a new connection, and returns its client's end.
func (s *framedServer) connect(client net.Addr) (*os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	c := &framedConn{server: s, socket: os.NewFile(uintptr(fds[0]), "control"), calls: map[uint32]*framedCall{}}
	s.handlers.Go(func() { c.serve(peer.NewContext(s.ctx, &peer.Peer{Addr: client})) })
	return os.NewFile(uintptr(fds[1]), "control"), nil
}

type framedConn struct {
	server  *framedServer
	socket  *os.File
	writing sync.Mutex

	mu    sync.Mutex
	calls map[uint32]*framedCall
}

// serve reads frames until the connection ends, which cancels its calls.
func (c *framedConn) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	frames := bufio.NewReader(c.socket)
	for {
		id, kind, payload, err := readFrame(frames)
		if err == nil {
			err = c.dispatch(ctx, id, kind, payload)
		}
		if err != nil {
			return
		}
	}
}

func readFrame(in io.Reader) (id, kind uint32, payload []byte, err error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return 0, 0, nil, err
	}
	size := binary.LittleEndian.Uint32(header[:])
	if size > maxFrameBytes {
		return 0, 0, nil, fmt.Errorf("a frame has %d bytes, the limit is %d", size, maxFrameBytes)
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(in, payload)
	return binary.LittleEndian.Uint32(header[4:]), binary.LittleEndian.Uint32(header[8:]), payload, err
}

func (c *framedConn) writeFrame(id, kind uint32, payload []byte) error {
	frame := binary.LittleEndian.AppendUint32(nil, uint32(len(payload)))
	frame = binary.LittleEndian.AppendUint32(frame, id)
	frame = binary.LittleEndian.AppendUint32(frame, kind)
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.socket.Write(append(frame, payload...))
	return err
}

// dispatch ignores a frame of an unknown kind, or for a call that has ended. An error ends the connection.
func (c *framedConn) dispatch(ctx context.Context, id, kind uint32, payload []byte) error {
	c.mu.Lock()
	call, running := c.calls[id], len(c.calls)
	c.mu.Unlock()
	switch {
	case kind == frameOpen && call != nil:
		return fmt.Errorf("call %d is opened twice", id)
	case kind == frameOpen && running == maxFramedCalls:
		return c.end(id, fault.New(codes.Unavailable, "the limit of %d calls on one connection is reached", maxFramedCalls))
	case kind == frameOpen:
		c.open(ctx, id, string(payload))
	case kind == frameMessage && call != nil:
		return call.deliver(payload)
	case kind == frameEnd && call != nil:
		call.cancel()
	}
	return nil
}

func (c *framedConn) open(ctx context.Context, id uint32, method string) {
	call := &framedCall{conn: c, id: id, requests: make(chan []byte)}
	call.ctx, call.cancel = context.WithCancel(ctx)
	call.run = call.handlerFor(method)
	c.mu.Lock()
	c.calls[id] = call
	c.mu.Unlock()
	c.server.handlers.Go(func() {
		err := call.run()
		call.cancel()
		c.mu.Lock()
		delete(c.calls, id)
		c.mu.Unlock()
		_ = c.end(id, err) // if the connection has failed, its reader finds that too
	})
}

func (c *framedConn) end(id uint32, err error) error {
	status := binary.LittleEndian.AppendUint32(nil, uint32(fault.Code(err)))
	if err != nil {
		status = append(status, fault.From(err).Error()...)
	}
	return c.writeFrame(id, frameEnd, status)
}

// framedCall is one call, as the generated handlers know it.
type framedCall struct {
	grpc.ServerStream // for headers and trailers, which no handler uses

	conn     *framedConn
	id       uint32
	ctx      context.Context
	cancel   context.CancelFunc
	run      func() error
	requests chan []byte

	streamsRequests bool
	hasRequest      bool // the connection's reader alone uses it
}

func (c *framedCall) handlerFor(name string) func() error {
	service := c.conn.server.service
	for _, method := range controlpb.Control_ServiceDesc.Methods {
		if method.MethodName == name {
			return func() error {
				response, err := method.Handler(service, c.ctx, c.RecvMsg, nil)
				if err != nil {
					return err
				}
				return c.SendMsg(response)
			}
		}
	}
	for _, stream := range controlpb.Control_ServiceDesc.Streams {
		if stream.StreamName == name {
			c.streamsRequests = stream.ClientStreams
			return func() error { return stream.Handler(service, c) }
		}
	}
	return func() error { return fault.New(codes.Unimplemented, "the daemon has no method %.100q", name) }
}

// deliver waits for the handler, which reads every request that its method can have.
func (c *framedCall) deliver(request []byte) error {
	if c.hasRequest && !c.streamsRequests {
		return errors.New("a second request for a method that takes one")
	}
	c.hasRequest = true
	select {
	case c.requests <- request:
	case <-c.ctx.Done():
	}
	return nil
}

func (c *framedCall) Context() context.Context { return c.ctx }

func (c *framedCall) RecvMsg(message any) error {
	select {
	case request := <-c.requests:
		return fault.With(codes.InvalidArgument, proto.Unmarshal(request, message.(proto.Message)))
	case <-c.ctx.Done():
		return fault.From(c.ctx.Err())
	}
}

func (c *framedCall) SendMsg(message any) error {
	response, err := proto.Marshal(message.(proto.Message))
	if err != nil {
		return err
	}
	return c.conn.writeFrame(c.id, frameMessage, response)
}
