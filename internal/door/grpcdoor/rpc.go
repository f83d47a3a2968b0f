package grpcdoor

import (
	"encoding/binary"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// messagePrefixBytes is a flag for compression, and a big-endian length.
const messagePrefixBytes = 5

// transport is the stream beneath a [grpc.ServerStream]. RecvMsg takes in a whole message
// before the message's size can be seen, and what SendMsg has queued cannot be taken back, so
// large messages move through the transport, in pieces. grpc-go exports these methods but not
// their type: check the methods, and Write, when grpc-go's version changes.
type transport interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// rpc is one call on the gRPC door, until [rpc.close]. One goroutine may receive while another sends.
type rpc struct {
	door        *door.Door
	replyPieces *piecePool
	stream      grpc.ServerStream
	transport   transport
	conn        *connections.Conn
	client      *admission.Client
}

func (s *Server) newRPC(stream grpc.ServerStream) *rpc {
	ctx := stream.Context()
	r := &rpc{
		door: s.door, replyPieces: s.replyPieces, stream: stream,
		transport: grpc.ServerTransportStreamFromContext(ctx).(transport), conn: connOf(ctx),
	}
	r.conn.Enter()
	r.client = s.door.Watch(r.conn, r.cut)
	return r
}

// cut ends this RPC alone. The connection's other calls go on.
func (r *rpc) cut(reason error) {
	_ = r.transport.WriteStatus(status.Convert(reason)) // WriteStatus fails only if the connection has ended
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

// sendReply sends and releases a reply. gRPC gets copies of a piece or two at a time,
// and never shared memory, since gRPC drops a reset stream's buffers without a word.
func (r *rpc) sendReply(e encodedReply) error {
	if e.reply == nil {
		return r.send(e.parts)
	}
	defer e.reply.Release()
	r.client.Sending.NextMessage()
	source := pieces{rest: e.parts, left: e.parts.Len()}
	prefix := binary.BigEndian.AppendUint32(make([]byte, 1, messagePrefixBytes), uint32(source.left))
	pool := r.replyPieces
	for source.left > 0 {
		piece := pool.Get(min(source.left, pool.sizeBytes))
		_, _ = source.Read(*piece) // the source has that many bytes
		if err := r.write(prefix, mem.BufferSlice{mem.NewBuffer(piece, pool)}); err != nil {
			return err
		}
		prefix = nil
	}
	return nil
}

// write takes data over, and blocks while the client has yet to take the piece before.
func (r *rpc) write(prefix []byte, data mem.BufferSlice) error {
	defer data.Free()
	r.client.Sending.Begin()
	defer r.client.Sending.End()
	method := reflect.ValueOf(r.transport).MethodByName("Write")
	options := reflect.New(method.Type().In(2).Elem()) // of an internal type, which no interface here can name
	err, _ := method.Call([]reflect.Value{reflect.ValueOf(prefix), reflect.ValueOf(data), options})[0].Interface().(error)
	return err
}

// brief cuts an error down to what clients accept in a trailer: 8 KiB, once escaped.
func brief(err error) error {
	const most = 2500
	if err == nil {
		return nil
	} else if text := err.Error(); len(text) > most {
		return fault.New(fault.Code(err), "%s ... %s", door.ValidText(text[:most/2]), door.ValidText(text[len(text)-most/2:]))
	}
	return fault.From(err)
}
