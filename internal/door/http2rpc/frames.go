package http2rpc

import (
	"errors"
	"math"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// The reader runs all of this file. Writing a well-formed frame to the outbox cannot fail.

const (
	errProtocol    = http2.ConnectionError(http2.ErrCodeProtocol)
	errFlowControl = http2.ConnectionError(http2.ErrCodeFlowControl)
)

// mostSettings bounds the work of one frame, since a setting may change every stream.
const mostSettings = 32

var errReset = fault.New(codes.Canceled, "the client has cancelled the call")

// readFrame handles one frame. An error ends the connection.
func (s *session) readFrame() error {
	header, err := s.frames.ReadFrameHeader()
	if err != nil {
		return err
	}
	if header.Type == http2.FrameData {
		return s.readData(header)
	}
	frame, err := s.frames.ReadFrameForHeader(header)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		return s.handle(frame)
	}
	var malformed http2.StreamError
	if !errors.As(err, &malformed) {
		return err
	}
	if header.Type == http2.FrameHeaders {
		s.lastID = max(s.lastID, header.StreamID)
	}
	s.reset(malformed.StreamID, malformed.Code)
	return nil
}

// readData moves a frame's data from the read buffer to the frame's stream, as the data arrives.
func (s *session) readData(header http2.FrameHeader) error {
	dataBytes, paddingBytes := int(header.Length), 0
	if header.Flags.Has(http2.FlagDataPadded) {
		padding, err := s.in.ReadByte()
		if err != nil {
			return err
		}
		paddingBytes = int(padding)
		dataBytes -= 1 + paddingBytes
	}
	if dataBytes < 0 {
		return errProtocol
	}
	st, err := s.admitData(header)
	if err != nil {
		return err
	}
	for left := dataBytes; left > 0; {
		if _, err := s.in.Peek(1); err != nil {
			return err
		}
		data, _ := s.in.Peek(min(left, s.in.Buffered()))
		if st != nil {
			st.deliver(data)
		}
		_, _ = s.in.Discard(len(data))
		left -= len(data)
	}
	if _, err := s.in.Discard(paddingBytes); err != nil {
		return err
	}
	if st != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		st.credit -= int(header.Length) - dataBytes
		if header.Flags.Has(http2.FlagDataEndStream) {
			st.endInput()
		}
		st.grantCredit()
	}
	return nil
}

// admitData returns the stream that a frame's data is for, or nil if the data is to be dropped.
func (s *session) admitData(header http2.FrameHeader) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uncreditedData += int(header.Length)
	if s.uncreditedData >= connWindowBytes/4 {
		_ = s.writer.WriteWindowUpdate(0, uint32(s.uncreditedData))
		s.uncreditedData = 0
	}
	st, err := s.find(header.StreamID)
	switch {
	case st == nil:
		return nil, err
	case st.inputEnded:
		s.reset(st.id, http2.ErrCodeStreamClosed)
	case int(header.Length) > st.credit:
		s.reset(st.id, http2.ErrCodeFlowControl)
	default:
		return st, nil
	}
	return nil, nil
}

// What follows needs the lock.

// find returns nil for a stream that has ended, and fails for a stream that has never begun.
func (s *session) find(id uint32) (*Stream, error) {
	if id%2 == 0 || id > s.lastID {
		return nil, errProtocol
	}
	return s.streams[id], nil
}

// reset ends a stream with no status.
func (s *session) reset(id uint32, code http2.ErrCode) {
	_ = s.writer.WriteRSTStream(id, code)
	if st := s.streams[id]; st != nil {
		st.end(fault.New(codes.Internal, "the client has broken HTTP/2's rules: %s", code))
	}
}

func (s *session) handle(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		return s.handleHeaders(f)
	case *http2.WindowUpdateFrame:
		return s.handleWindowUpdate(f)
	case *http2.SettingsFrame:
		if f.IsAck() {
			return nil
		}
		if f.NumSettings() > mostSettings {
			return http2.ConnectionError(http2.ErrCodeEnhanceYourCalm)
		}
		if err := f.ForeachSetting(s.apply); err != nil {
			return err
		}
		return s.writer.WriteSettingsAck()
	case *http2.PingFrame:
		if f.IsAck() {
			return nil
		}
		return s.writer.WritePing(true, f.Data)
	case *http2.RSTStreamFrame:
		st, err := s.find(f.StreamID)
		if st != nil {
			st.end(errReset)
		}
		return err
	case *http2.PushPromiseFrame:
		return errProtocol
	}
	return nil // priorities, a client's goodbye and unknown frames change nothing
}

func (s *session) handleHeaders(f *http2.MetaHeadersFrame) error {
	id := f.StreamID
	switch {
	case s.stage == closed:
		return errConnectionEnded
	case id%2 == 0 || id <= s.lastID: // a gRPC client sends no trailers
		return errProtocol
	}
	s.lastID = id
	if s.stage == draining || s.handlers >= s.server.config.MaxStreams {
		s.reset(id, http2.ErrCodeRefusedStream)
		return nil
	}
	st := s.newStream(f)
	if err := st.readHeaders(f); err != nil {
		st.sendStatus(err)
		return nil
	}
	s.handlers++
	s.unstarted = append(s.unstarted, st)
	return nil
}

func (s *session) handleWindowUpdate(f *http2.WindowUpdateFrame) error {
	if f.StreamID == 0 {
		s.sendWindow += int64(f.Increment)
		if s.sendWindow > math.MaxInt32 {
			return errFlowControl
		}
		s.unblock()
		return nil
	}
	st, err := s.find(f.StreamID)
	if st == nil {
		return err
	}
	if !st.moveWindow(int64(f.Increment)) {
		s.reset(st.id, http2.ErrCodeFlowControl)
	}
	return nil
}

func (s *session) apply(setting http2.Setting) error {
	if err := setting.Valid(); err != nil {
		return err
	}
	switch setting.ID {
	case http2.SettingHeaderTableSize:
		s.headerCoder.SetMaxDynamicTableSize(setting.Val)
	case http2.SettingMaxFrameSize:
		s.frameBytes = int(setting.Val)
	case http2.SettingInitialWindowSize:
		change := int64(setting.Val) - s.streamWindow
		s.streamWindow = int64(setting.Val)
		for _, st := range s.streams {
			if !st.moveWindow(change) {
				return errFlowControl
			}
		}
	}
	return nil
}
