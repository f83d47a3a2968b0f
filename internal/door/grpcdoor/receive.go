package grpcdoor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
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

// nextMessage returns [io.EOF] if the client has sent its last message.
func (r *rpc) nextMessage() (*incoming, error) {
	var prefix [messagePrefixBytes]byte
	if err := r.transport.ReadMessageHeader(prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[1:])
	var encoding *compression.Encoding
	if prefix[0] == 1 {
		encoding = compression.Named(r.transport.RecvCompress())
	}
	switch {
	case size > maxMessageBytes:
		return nil, fault.New(codes.ResourceExhausted, "the message has %d bytes, and a gRPC message holds %d", size, maxMessageBytes)
	case prefix[0] != 0 && encoding == nil:
		return nil, fault.New(codes.Internal, "the message's compression flag is %d, with grpc-encoding %.50q", prefix[0], r.transport.RecvCompress())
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

// take returns exactly size bytes, in gRPC's own buffers.
func (in *incoming) take(size int) (mem.BufferSlice, error) {
	began := time.Now()
	in.rpc.client.Receiving.Begin()
	data, err := in.rpc.transport.Read(size)
	in.rpc.client.Receiving.End()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fault.New(codes.Internal, "the stream ends within a message")
	}
	in.left -= size
	if time.Since(began) > quickRead {
		in.step = max(in.step/4, leastReadBytes)
	} else if size == in.step {
		in.step = min(in.step*4, mostReadBytes)
	}
	return data, err
}

func (in *incoming) Read(into []byte) (int, error) {
	if in.left == 0 {
		return 0, io.EOF
	}
	data, err := in.take(min(len(into), in.left, in.step))
	defer data.Free()
	return data.CopyTo(into), err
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
// message may be unread.
func (in *incoming) inference(ctx context.Context) (*received, error) {
	m := &received{arrived: time.Now()}
	if in.encoding == nil && in.size <= door.SmallBytes {
		var err error
		m.data, err = in.take(in.size)
		if err != nil {
			return m, err
		}
		m.err = m.decode()
		return m, in.enter(ctx, m)
	}
	source, size, err := in.plain()
	if err != nil {
		return m, err
	}
	head, err := io.ReadAll(io.LimitReader(source, door.SmallBytes))
	if err != nil {
		return m, err
	}
	isRaw := m.peek(head)
	if isRaw && size-maxParsedBytes > int64(in.rpc.door.Memory.BudgetBytes) {
		if err := in.rpc.door.CheckFits(size); err != nil {
			return m, err
		}
	}
	if err := in.enter(ctx, m); err != nil {
		return m, err
	}
	if isRaw && in.encoding == nil {
		m.data = mem.BufferSlice{mem.SliceBuffer(head)}
		err = in.keepFrames(ctx, m)
	} else {
		var whole []byte
		whole, err = m.pass.Gather(ctx, io.MultiReader(bytes.NewReader(head), source), size)
		m.data = mem.BufferSlice{mem.SliceBuffer(whole)}
	}
	if err == nil {
		m.arrived = time.Now()
		m.err = m.decode()
	}
	return m, err
}

func (in *incoming) enter(ctx context.Context, m *received) error {
	if in.unary { // a stream has been checked already
		if err := in.rpc.door.CheckCrowding(m.message.GetModelName()); err != nil {
			return err
		}
	}
	m.pass = in.rpc.door.NewPass(in.rpc.client, m.message.GetModelName())
	return m.pass.Enter(ctx)
}

// keepFrames leaves the rest of the message in gRPC's buffers, from which raw contents are copied once.
func (in *incoming) keepFrames(ctx context.Context, m *received) error {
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
		data, err := in.take(size)
		if err != nil {
			return err
		}
		m.data = append(m.data, data...)
	}
	return nil
}
