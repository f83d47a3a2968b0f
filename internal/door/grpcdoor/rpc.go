package grpcdoor

import (
	"bytes"
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/admission"
	"github.com/tensorduct/tensorduct/internal/door/compression"
	"github.com/tensorduct/tensorduct/internal/door/http2rpc"
)

// A message's prefix is one of two flags, and a big-endian length.
const (
	messagePrefixBytes = 5
	plainFlag          = 0
	compressedFlag     = 1
)

// rpc is one call on the gRPC door. One goroutine may receive while another sends.
type rpc struct {
	*server
	stream   *http2rpc.Stream
	encoding *compression.Encoding // that the client uses, or nil
	client   *admission.Client
}

// send sends a message that is not a model's reply.
func (r *rpc) send(message proto.Message) error {
	encoded, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return r.sendCopy(encoded)
}

// sendReply sends and releases a reply.
func (r *rpc) sendReply(e encodedReply) error {
	if e.reply == nil {
		return r.sendCopy(e.parts[0])
	}
	defer e.reply.Release()
	return r.sendParts(plainFlag, e.parts...)
}

// sendCopy sends a message that lies in ordinary memory, compressed as the client's messages are.
func (r *rpc) sendCopy(message []byte) error {
	if r.encoding == nil || len(message) == 0 {
		return r.sendParts(plainFlag, message)
	}
	var compressed bytes.Buffer
	to := r.encoding.Compress(&compressed)
	_, err := to.Write(message)
	if err := errors.Join(err, to.Close()); err != nil {
		return err
	}
	return r.sendParts(compressedFlag, compressed.Bytes())
}

// sendParts sends one message from where its parts lie, a piece at a time, so that the watch sees the client read.
func (r *rpc) sendParts(flag byte, parts ...[]byte) error {
	r.client.Sending.NextMessage()
	source := piecesOf(parts)
	prefix := binary.BigEndian.AppendUint32(append(make([]byte, 0, messagePrefixBytes), flag), uint32(source.left))
	for piece := append(make([][]byte, 0, 4), prefix); ; piece = piece[:0] {
		for end := max(source.left-r.pieceBytes, 0); source.left > end; {
			piece = append(piece, source.take(source.left-end))
		}
		r.client.Sending.Begin()
		err := r.stream.Send(piece...)
		r.client.Sending.End()
		if err != nil || source.left == 0 {
			return err
		}
	}
}
