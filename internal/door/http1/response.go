package http1

import (
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"
)

// framing is how a client finds the end of an answer's body.
type framing int

const (
	undecided framing = iota // the head is yet to be written
	noBody
	byLength
	byChunks
	byClosing // for HTTP/1.0, which has no chunks
)

// response implements [http.ResponseWriter]. A failed write to the session's buffer is reported
// again by every later write and flush, so only those are checked.
type response struct {
	session *session
	request *http.Request
	body    body
	header  http.Header

	framing   framing
	leftBytes int64          // with byLength
	chunks    io.WriteCloser // with byChunks
	last      bool           // the connection ends after this answer
}

func newResponse(s *session, r *http.Request) *response {
	w := &response{session: s, request: r, header: http.Header{}, body: body{source: r.Body, session: s}}
	if r.ContentLength == 0 {
		w.body.err = io.EOF
	} else {
		w.body.awaits = r.ProtoMinor > 0 && r.Header["Expect"] != nil
	}
	return w
}

func (s *session) beginWriting() {
	_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout)) // if the connection is closed, writing says so
}

func (w *response) Header() http.Header { return w.header }

func (w *response) WriteHeader(status int) {
	if w.framing != undecided {
		return
	}
	w.chooseFraming(status)
	// A client that was not told to go on may or may not send its body, so no later request can be found.
	w.last = w.request.Close || w.framing == byClosing || w.body.awaits || w.session.stage.Load() == ending || w.session.listener.Dismissing()
	w.body.awaits = false

	w.session.beginWriting()
	out := w.session.out
	head := strconv.AppendInt(append(out.AvailableBuffer(), "HTTP/1.1 "...), int64(status), 10)
	head = append(append(append(head, ' '), http.StatusText(status)...), "\r\n"...)
	for name, values := range w.header {
		for _, value := range values {
			if httpguts.ValidHeaderFieldValue(value) {
				head = append(append(append(append(head, name...), ": "...), value...), "\r\n"...)
			}
		}
	}
	if w.framing == byChunks {
		head = append(head, "Transfer-Encoding: chunked\r\n"...)
	}
	if w.last {
		head = append(head, "Connection: close\r\n"...)
	} else if w.request.ProtoMinor == 0 {
		head = append(head, "Connection: keep-alive\r\n"...)
	}
	_, _ = out.Write(append(head, "\r\n"...))
}

func (w *response) chooseFraming(status int) {
	length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64)
	switch {
	case w.request.Method == http.MethodHead || status == http.StatusNoContent || status == http.StatusNotModified:
		w.framing = noBody
	case err == nil:
		w.framing, w.leftBytes = byLength, length
	case w.request.ProtoMinor > 0:
		w.framing, w.chunks = byChunks, httputil.NewChunkedWriter(w.session.out)
	default:
		w.framing = byClosing
	}
}

func (w *response) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	switch w.framing {
	case noBody:
		return len(data), nil
	case byChunks:
		return w.chunks.Write(data)
	case byLength:
		if int64(len(data)) > w.leftBytes {
			return 0, http.ErrContentLength
		}
		w.leftBytes -= int64(len(data))
	}
	return w.session.out.Write(data)
}

// Flush implements [http.Flusher].
func (w *response) Flush() { _ = w.FlushError() }

// FlushError is for [http.ResponseController].
func (w *response) FlushError() error {
	w.WriteHeader(http.StatusOK)
	return w.session.out.Flush()
}

// SetReadDeadline is for [http.ResponseController].
func (w *response) SetReadDeadline(deadline time.Time) error {
	return w.session.conn.SetReadDeadline(deadline)
}

// SetWriteDeadline is for [http.ResponseController]. The answer's head sets the deadline anew.
func (w *response) SetWriteDeadline(deadline time.Time) error {
	return w.session.conn.SetWriteDeadline(deadline)
}

// finish sends the rest of the answer, and reports whether another answer may follow.
func (w *response) finish() (reusable bool) {
	if w.framing == undecided {
		w.header.Set("Content-Length", "0")
		w.WriteHeader(http.StatusOK)
	}
	if w.framing == byChunks {
		_ = w.chunks.Close()
		_, _ = w.session.out.WriteString("\r\n") // no trailers
	}
	return w.session.out.Flush() == nil && w.leftBytes == 0 && !w.last
}
