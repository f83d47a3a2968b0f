package door

import (
	"context"
	"encoding/binary"
	"net"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/connections"
)

// messagePrefixBytes is a flag for compression, and a big-endian length.
const messagePrefixBytes = 5

// transport is the stream beneath a [grpc.ServerStream]. RecvMsg takes in a whole message
// before its size can be seen, and what SendMsg has queued cannot be taken back, so the
// door moves large messages through this, in pieces. grpc-go exports these methods but
// not their type: check them, and Write, when its version changes.
type transport interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// rpc is one call on the gRPC door, until [rpc.close]. One goroutine may receive while another sends.
type rpc struct {
	door      *Door
	stream    grpc.ServerStream
	transport transport
	conn      *connections.Conn
	client    *admission.Client
}

func (d *Door) newRPC(stream grpc.ServerStream) *rpc {
	ctx := stream.Context()
	r := &rpc{door: d, stream: stream, transport: grpc.ServerTransportStreamFromContext(ctx).(transport), conn: connOf(ctx)}
	r.conn.Enter()
	r.client = d.watch.Add(r.conn, r.cut)
	return r
}

// cut ends this RPC alone. The connection's other calls go on.
func (r *rpc) cut(reason error) {
	_ = r.transport.WriteStatus(status.Convert(reason)) // it fails only if the connection has ended
}

func (r *rpc) close() {
	r.client.Close()
	r.conn.Leave()
}

// send sends a message that is not large.
func (r *rpc) send(message any) error {
	r.client.Sending.NextMessage()
	r.client.Sending.Begin()
	defer r.client.Sending.End()
	return r.stream.SendMsg(message)
}

// sendReply sends a reply and releases it. gRPC gets copies of a piece or two at a time,
// and never shared memory, since it drops a reset stream's buffers without a word.
func (r *rpc) sendReply(e encodedReply) error {
	if e.reply == nil {
		return r.send(e.parts)
	}
	defer e.reply.release()
	r.client.Sending.NextMessage()
	source := pieces{rest: e.parts, left: e.parts.Len()}
	prefix := binary.BigEndian.AppendUint32(make([]byte, 1, messagePrefixBytes), uint32(source.left))
	pool := r.door.replyPieces
	for source.left > 0 {
		piece := pool.Get(min(source.left, pool.sizeBytes))
		_, _ = source.Read(*piece) // it has that many
		if err := r.write(prefix, mem.BufferSlice{mem.NewBuffer(piece, pool)}); err != nil {
			return err
		}
		prefix = nil
	}
	return nil
}

// write takes data over. It blocks while the client has yet to take the piece before.
func (r *rpc) write(prefix []byte, data mem.BufferSlice) error {
	defer data.Free()
	r.client.Sending.Begin()
	defer r.client.Sending.End()
	method := reflect.ValueOf(r.transport).MethodByName("Write")
	options := reflect.New(method.Type().In(2).Elem()) // of an internal type, which no interface here can name
	err, _ := method.Call([]reflect.Value{reflect.ValueOf(prefix), reflect.ValueOf(data), options})[0].Interface().(error)
	return err
}

// addressedListener's connections can be found from a handler's context, by [connOf].
type addressedListener struct{ net.Listener }

func (l addressedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return addressedConn{conn.(*connections.Conn)}, nil
}

type addressedConn struct{ *connections.Conn }

func (c addressedConn) RemoteAddr() net.Addr { return connAddress{c.Conn.RemoteAddr(), c.Conn} }

type connAddress struct {
	net.Addr
	conn *connections.Conn
}

func connOf(ctx context.Context) *connections.Conn {
	p, _ := peer.FromContext(ctx)
	return p.Addr.(connAddress).conn
}
