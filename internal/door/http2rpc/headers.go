package http2rpc

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

const (
	contentType = "application/grpc"
	// mostMessageBytes of a status's text stay within the 8 KiB that clients accept, once escaped.
	mostMessageBytes = 2500
)

var errDeadline = fault.New(codes.DeadlineExceeded, "the call's deadline has passed")

// Header returns the first value of one of the call's headers, such as ":path", or "".
func (st *Stream) Header(name string) string {
	for _, field := range st.fields {
		if field.Name == name {
			return field.Value
		}
	}
	return ""
}

// SetEncoding names the compression of the answer's messages. Call SetEncoding before any [Stream.Send].
func (st *Stream) SetEncoding(name string) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.encoding = name
}

// What follows needs the lock.

// notGRPC refuses a request with an HTTP status too, since its client may know of no other.
type notGRPC struct {
	error
	httpStatus int
}

// readHeaders checks that a request is a gRPC call, and gives the call its deadline.
func (st *Stream) readHeaders(f *http2.MetaHeadersFrame) error {
	kind, _, _ := strings.Cut(st.Header("content-type"), ";")
	kind, _, _ = strings.Cut(kind, "+")
	switch {
	case f.Truncated:
		return fault.New(codes.ResourceExhausted, "the call's headers take more than %d bytes", mostHeaderBytes)
	case kind != contentType:
		return notGRPC{fmt.Errorf("the content-type is %.100q, and this port serves only gRPC", kind), http.StatusUnsupportedMediaType}
	case st.Header(":method") != http.MethodPost:
		return notGRPC{fmt.Errorf("the method is %.100q, and gRPC takes POST", st.Header(":method")), http.StatusMethodNotAllowed}
	}
	text := st.Header("grpc-timeout")
	if text == "" {
		return nil
	}
	timeout, err := parseTimeout(text)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	stop := context.AfterFunc(ctx, func() { st.End(errDeadline) })
	st.ctx = ctx
	st.cancel = func() {
		stop()
		cancel()
	}
	return nil
}

var timeoutUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// parseTimeout takes up to eight digits and a unit.
func parseTimeout(text string) (time.Duration, error) {
	digits, unit := text[:len(text)-1], timeoutUnits[text[len(text)-1]]
	count, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || len(digits) > 8 || unit == 0 {
		return 0, fault.New(codes.Internal, "grpc-timeout is %.50q, which is no length of time", text)
	}
	return min(time.Duration(count), math.MaxInt64/unit) * unit, nil
}

// sendHeaders begins the answer, unless the answer has begun.
func (st *Stream) sendHeaders() {
	if st.answering {
		return
	}
	st.answering = true
	s := st.session
	s.addHeader(":status", "200")
	s.addHeader("content-type", contentType)
	if st.encoding != "" {
		s.addHeader("grpc-encoding", st.encoding)
	}
	s.writeHeaders(http2.HeadersFrameParam{StreamID: st.id})
}

// sendStatus ends the call, unless the call has ended.
func (st *Stream) sendStatus(status error) {
	if st.ended != nil {
		return
	}
	s := st.session
	if !st.answering {
		httpStatus := http.StatusOK
		if refusal, ok := status.(notGRPC); ok { //nolint:errorlint // a refusal is never wrapped
			httpStatus = refusal.httpStatus
		}
		s.addHeader(":status", strconv.Itoa(httpStatus))
		s.addHeader("content-type", contentType)
	}
	s.addHeader("grpc-status", strconv.Itoa(int(fault.Code(status))))
	if status != nil {
		s.addHeader("grpc-message", escape(brief(fault.From(status).Error())))
	}
	s.writeHeaders(http2.HeadersFrameParam{StreamID: st.id, EndStream: true})
	if !st.inputEnded {
		_ = s.writer.WriteRSTStream(st.id, http2.ErrCodeNo) // the outbox takes any frame
	}
	st.end(errEnded)
}

func (s *session) addHeader(name, value string) {
	_ = s.headerCoder.WriteField(hpack.HeaderField{Name: name, Value: value}) // a buffer takes anything
}

// writeHeaders sends the headers that were added. They fit the least frame that a client may ask for.
func (s *session) writeHeaders(frame http2.HeadersFrameParam) {
	frame.BlockFragment, frame.EndHeaders = s.headerBlock.Bytes(), true
	_ = s.writer.WriteHeaders(frame) // the outbox takes any frame
	s.headerBlock.Reset()
}

// brief cuts the middle out of a long text, and makes the text valid UTF-8.
func brief(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= mostMessageBytes {
		return text
	}
	return strings.ToValidUTF8(text[:mostMessageBytes/2]+" ... "+text[len(text)-mostMessageBytes/2:], "\uFFFD")
}

// escape is gRPC's percent-encoding. A header's value may not begin or end with a space.
func escape(text string) string {
	var escaped strings.Builder
	for i := range len(text) {
		b := text[i]
		if b < ' ' || b > '~' || b == '%' || b == ' ' && (i == 0 || i == len(text)-1) {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}
