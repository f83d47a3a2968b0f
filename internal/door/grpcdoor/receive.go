package grpcdoor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/compression"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// A read opens the stream's window by its size. Reads grow while they are quick, so that a fast
// client is seldom stopped, and shrink again so that a slow client is seen to move.
const (
	leastReadBytes = 64 << 10
	mostReadBytes  = 8 << 20
	quickRead      = 200 * time.Millisecond
)

// incoming is a message whose prefix has been read. Read gives the bytes as they were sent.
type incoming struct {
	rpc        *rpc
	encoding   *compression.Encoding // nil unless the message is compressed
	unary      bool                  // the RPC has no other message
	size, left int
	step       int // the size of the next read
}

var errCutShort = fault.New(codes.Internal, "the stream ends within a message")

// nextMessage returns [io.EOF] if the client has sent its last message.
func (r *rpc) nextMessage() (*incoming, error) {
	var prefix [messagePrefixBytes]byte
	if n, err := r.stream.Fill(prefix[:]); n > 0 && err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return nil, errCutShort
	} else if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[1:])
	var encoding *compression.Encoding
	if prefix[0] == compressedFlag {
		encoding = r.encoding
	}
	switch {
	case size > maxMessageBytes:
		return nil, fault.New(codes.ResourceExhausted, "the message has %d bytes, and a gRPC message holds %d", size, maxMessageBytes)
	case prefix[0] != plainFlag && encoding == nil:
		return nil, fault.New(codes.Internal, "the message's compression flag is %d, with grpc-encoding %.50q", prefix[0], r.stream.Header("grpc-encoding"))
	}
	return &incoming{rpc: r, encoding: encoding, size: int(size), left: int(size), step: leastReadBytes}, nil
}

// onlyMessage is [rpc.nextMessage] for a unary call. After reading the message, call [incoming.expectEnd].
func (r *rpc) onlyMessage() (*incoming, error) {
	r.client.Receiving.Begin()
	defer r.client.Receiving.End()
	in, err := r.nextMessage()
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return nil, fault.New(codes.Internal, "the call has no request message")
	} else if err != nil {
		return nil, err
	}
	in.unary = true
	return in, nil
}

func (in *incoming) expectEnd() error {
	if err := in.discard(); err != nil { // a decompressor may leave some
		return err
	}
	r := in.rpc
	r.client.Receiving.Begin()
	defer r.client.Receiving.End()
	_, err := r.nextMessage()
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return nil
	}
	return cmp.Or(err, fault.New(codes.Internal, "the call has more than one request message"))
}

// fill reads the message's next bytes, as many as the parts hold.
func (in *incoming) fill(parts ...[]byte) (n int, err error) {
	began := time.Now()
	in.rpc.client.Receiving.Begin()
	n, err = in.rpc.stream.Fill(parts...)
	in.rpc.client.Receiving.End()
	in.left -= n
	if err == io.EOF { //nolint:errorlint // the mark is never wrapped
		return n, errCutShort
	}
	if time.Since(began) > quickRead {
		in.step = max(in.step/4, leastReadBytes)
	} else if n == in.step {
		in.step = min(in.step*4, mostReadBytes)
	}
	return n, err
}

func (in *incoming) Read(into []byte) (int, error) {
	if in.left == 0 {
		return 0, io.EOF
	}
	return in.fill(into[:min(len(into), in.left, in.step)])
}

// plain returns the rest of the message decompressed, and its size or -1.
func (in *incoming) plain() (io.Reader, int64, error) {
	if in.encoding == nil {
		return in, int64(in.left), nil
	}
	inflated, err := in.encoding.Decompress(in)
	if err != nil {
		return nil, 0, fault.New(fault.Code(err), "decompressing the message: %w", err)
	}
	return inflated, -1, nil
}

// discard skips to the next message.
func (in *incoming) discard() error {
	if in.left == 0 {
		return nil
	}
	_, err := io.Copy(io.Discard, in)
	return err
}

// unmarshal reads a message that is not an inference.
func (in *incoming) unmarshal(ctx context.Context, message proto.Message) error {
	p := in.rpc.door.NewPass(in.rpc.client, "")
	defer p.Leave()
	source, size, err := in.plain()
	if err != nil {
		return err
	}
	data, err := p.Gather(ctx, source, size)
	if err != nil {
		return err
	}
	if len(data) > door.MostPieceBytes {
		in.rpc.door.NoteLarge()
	}
	return proto.Unmarshal(data, message)
}

// inference admits and reads a ModelInferRequest. The result is never nil, and needs
// [received.leave]. After an error the result has the names that were read, and part of the
// message may be unread. So may [received.arriving].
func (in *incoming) inference(ctx context.Context) (*received, error) {
	m := &received{arrived: time.Now()}
	if in.encoding == nil && in.size <= door.SmallBytes {
		m.data = [][]byte{make([]byte, in.size)}
		if _, err := in.fill(m.data...); err != nil {
			return m, err
		}
		m.err = m.decode()
		return m, in.enter(ctx, m)
	}
	source, size, err := in.plain()
	if err != nil {
		return m, err
	}
	head, err := readHead(source, size)
	if err != nil {
		return m, err
	}
	rawAt := m.peek(head)
	isRaw := rawAt >= 0
	if isRaw && size-maxParsedBytes > int64(in.rpc.door.Memory.BudgetBytes) {
		if err := in.rpc.door.CheckFits(size); err != nil {
			return m, err
		}
	}
	if err := in.enter(ctx, m); err != nil {
		return m, err
	}
	if isRaw && in.encoding == nil {
		if early, isLast := lastField(head[rawAt:], in.left); isLast && in.unary {
			in.leaveArriving(m, head[:rawAt], early)
			return m, nil
		}
		m.data = [][]byte{head}
		err = in.readBlocks(ctx, m)
	} else {
		var whole []byte
		whole, err = m.pass.Gather(ctx, io.MultiReader(bytes.NewReader(head), source), size)
		m.data = [][]byte{whole}
	}
	if err == nil {
		m.arrived = time.Now()
		m.err = m.decode()
	}
	return m, err
}

// readHead reads as much of a message as needs no admission. size may be -1.
func readHead(source io.Reader, size int64) ([]byte, error) {
	if size < 0 {
		return io.ReadAll(io.LimitReader(source, door.SmallBytes))
	}
	head := make([]byte, min(size, door.SmallBytes))
	_, err := io.ReadFull(source, head)
	return head, err
}

func (in *incoming) enter(ctx context.Context, m *received) error {
	if in.unary { // a stream has been checked already
		if err := in.rpc.door.CheckOpen(m.message.GetModelName()); err != nil {
			return err
		}
	}
	m.pass = in.rpc.door.NewPass(in.rpc.client, m.message.GetModelName())
	if err := m.pass.Enter(ctx); err != nil {
		return err
	}
	m.pass.Foresee(m.message.GetModelName(), m.message.GetModelVersion())
	return nil
}

// block is a part of a large message. Blocks are reused, since fresh memory costs more than the copy into it.
type block [leastReadBytes]byte

var blocks = sync.Pool{New: func() any { return new(block) }}

// readBlocks reads the rest of the message into blocks, from which raw contents are copied once.
func (in *incoming) readBlocks(ctx context.Context, m *received) error {
	ticket := &m.pass.Ordinary
	defer ticket.Settle()
	defer in.rpc.door.NoteLarge()
	if err := ticket.Reserve(ctx, int64(in.left)); err != nil {
		return err
	}
	for in.left > 0 {
		size := min(in.left, in.step)
		if err := ticket.Use(ctx, int64(size)); err != nil {
			return err
		}
		first := len(m.data)
		for ; size > 0; size -= len(block{}) {
			b := blocks.Get().(*block)
			m.blocks, m.data = append(m.blocks, b), append(m.data, b[:min(size, len(b))])
		}
		if _, err := in.fill(m.data[first:]...); err != nil {
			return err
		}
	}
	return nil
}
