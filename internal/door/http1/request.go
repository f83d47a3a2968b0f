package http1

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// checkHead makes the checks that [http.ReadRequest] leaves to a server, and returns 200 if they pass.
func checkHead(r *http.Request) (status int, reason string) {
	if r.ProtoMajor != 1 {
		return http.StatusHTTPVersionNotSupported, "this port speaks HTTP/1.1; gRPC has a port of its own"
	}
	if r.Host == "" && r.ProtoMinor > 0 || !httpguts.ValidHostHeader(r.Host) {
		return http.StatusBadRequest, "the Host header is missing or malformed"
	}
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return http.StatusBadRequest, fmt.Sprintf("%.100q is not a header's name", name)
		}
	}
	if expected := r.Header.Get("Expect"); expected != "" && !strings.EqualFold(expected, "100-continue") {
		return http.StatusExpectationFailed, fmt.Sprintf("Expect is %.100q, and only 100-continue is supported", expected)
	}
	return http.StatusOK, ""
}

// refuseUnreadable says why a request's head could not be read, unless the connection was the cause.
func (s *session) refuseUnreadable(err error) {
	var broken net.Error
	switch {
	case s.limited.N == 0:
		s.refuse(http.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("the request's headers take more than %d bytes", mostHeadBytes))
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &broken) && broken.Timeout():
	default:
		s.refuse(http.StatusBadRequest, fmt.Sprintf("the request is not valid HTTP: %.200s", err))
	}
}

// refuse answers a request that no handler sees, as the connection's last.
func (s *session) refuse(status int, reason string) {
	text, _ := json.Marshal(map[string]string{"error": reason}) // any string can be encoded
	w := newResponse(s, &http.Request{ProtoMajor: 1, ProtoMinor: 1, Close: true, Body: http.NoBody})
	w.header.Set("Content-Type", "application/json")
	w.header.Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = w.Write(text) // the connection ends in any case
	w.finish()
}

// body is a request's body, as its handler reads it.
type body struct {
	source  io.Reader
	session *session
	awaits  bool  // the client waits for "100 Continue", and no answer has begun
	err     error // of the last read
}

func (b *body) Read(into []byte) (n int, err error) {
	if b.awaits {
		b.awaits = false
		b.session.beginWriting()
		_, _ = b.session.out.WriteString("HTTP/1.1 100 Continue\r\n\r\n") // Flush reports a failure
		b.err = b.session.out.Flush()
	}
	if b.err == nil {
		n, b.err = b.source.Read(into)
	}
	return n, b.err
}

// Close leaves the rest of the body to the session.
func (*body) Close() error { return nil }
