package http1_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door/http1"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type server struct {
	*connections.Server
	t       *testing.T
	address string
	entered chan struct{} // "/held" has begun
	proceed chan struct{} // "/held" and "/events" may go on
	left    chan struct{} // "/held" has seen its context end
}

func serve(t *testing.T, timeout time.Duration) *server {
	s := &server{t: t, entered: make(chan struct{}, 1), proceed: make(chan struct{}), left: make(chan struct{}, 1)}
	mux := http.NewServeMux()
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		_, _ = w.Write(body)
	})
	mux.HandleFunc("/deaf", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "deaf") })
	mux.HandleFunc("/short", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5")
		_, _ = io.WriteString(w, "abc")
	})
	mux.HandleFunc("/aborted", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "abc")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "one")
		_ = http.NewResponseController(w).Flush()
		<-s.proceed
		_, _ = io.WriteString(w, "two")
	})
	mux.HandleFunc("/held", func(_ http.ResponseWriter, r *http.Request) {
		s.entered <- struct{}{}
		select {
		case <-s.proceed:
		case <-r.Context().Done():
			s.left <- struct{}{}
		}
	})
	s.Server, s.address = listen(t, mux, timeout)
	return s
}

func listen(t testing.TB, handler http.Handler, timeout time.Duration) (s *connections.Server, address string) {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	s, err = http1.Serve(new(connections.Table).Listen(tcp), handler, nil, timeout)
	require.NoError(t, err)
	t.Cleanup(func() { s.Shutdown(t.Context()) })
	return s, tcp.Addr().String()
}

type client struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

// dial connects and sends a text, whose lines end with "\n" in place of "\r\n".
func (s *server) dial(text string) *client {
	conn, err := net.Dial("tcp", s.address)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(testkit.Timeout)))
	c := &client{conn, s.t, bufio.NewReader(conn)}
	c.send(text)
	return c
}

func (c *client) send(text string) {
	_, err := io.WriteString(c, strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(c.t, err)
}

func (c *client) head(method string) *http.Response {
	c.t.Helper()
	response, err := http.ReadResponse(c.in, &http.Request{Method: method})
	require.NoError(c.t, err)
	return response
}

func (c *client) expect(status int, body string) *http.Response {
	c.t.Helper()
	response := c.head(http.MethodGet)
	got, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	assert.Equal(c.t, status, response.StatusCode)
	assert.Regexp(c.t, "^"+body+"$", string(got))
	return response
}

func (c *client) expectEnd() {
	c.t.Helper()
	_, err := c.in.ReadByte()
	assert.ErrorIs(c.t, err, io.EOF)
}

const (
	host  = " HTTP/1.1\nHost: a\n"
	hello = "POST /echo" + host + "Content-Length: 5\n\nhello"
)

func TestPipelinedRequestsOfEveryFramingAreAnsweredInOrder(t *testing.T) {
	c := serve(t, testkit.Timeout).dial(hello + "\n" +
		"POST /echo" + host + "Transfer-Encoding: chunked\n\n2\nab\n1\nc\n0\nLater: 1\n\n" +
		"POST /deaf" + host + "Content-Length: 6\n\nGET / " +
		"HEAD /deaf" + host + "\n" +
		"POST /echo HTTP/1.0\nConnection: keep-alive\nContent-Length: 1\n\nx" +
		"GET /deaf HTTP/1.0\nConnection: keep-alive\n\n")
	c.expect(200, "hello")
	c.expect(200, "abc")
	assert.Equal(t, []string{"chunked"}, c.expect(200, "deaf").TransferEncoding)
	assert.Equal(t, 200, c.head(http.MethodHead).StatusCode)
	assert.Equal(t, "keep-alive", c.expect(200, "x").Header.Get("Connection"))
	assert.True(t, c.expect(200, "deaf").Close, "HTTP/1.0 has no chunks")
	c.expectEnd()
}

func TestAMalformedRequestIsRefusedWithItsCauseAndEndsTheConnection(t *testing.T) {
	s := serve(t, testkit.Timeout)
	for _, wrong := range []struct {
		head   string
		status int
		cause  string
	}{
		{"nonsense\n", 400, "not valid HTTP"},
		{"GET /echo HTTP/1.1\n", 400, "Host"},
		{"PRI * HTTP/2.0\n", 505, "gRPC"},
		{"POST /echo" + host + "Content-Length : 5\n", 400, "name"},
		{"POST /echo" + host + "Content-Length: 5\nContent-Length: 6\n", 400, "Content-Length"},
		{"POST /echo" + host + "Transfer-Encoding: gzip\n", 400, "transfer encoding"},
		{"POST /echo" + host + "Expect: more\n", 417, "Expect"},
		{"GET /echo" + host + "Long: " + strings.Repeat("a", 80<<10) + "\n", 431, "headers"},
	} {
		c := s.dial(wrong.head + "\n" + hello)
		c.expect(wrong.status, `\{"error":".*`+wrong.cause+`.*"\}`)
		c.expectEnd()
	}
}

func TestAClientIsToldToContinueOnlyIfItsBodyIsRead(t *testing.T) {
	const rest = host + "Expect: 100-continue\nContent-Length: 2\n\n"
	c := serve(t, testkit.Timeout).dial("POST /echo" + rest)
	c.expect(100, "")
	c.send("ok")
	c.expect(200, "ok")
	c.send("POST /deaf" + rest)
	assert.True(t, c.expect(200, "deaf").Close)
	c.expectEnd()
}

func TestAnUnfinishedAnswerCannotPassForAWholeOne(t *testing.T) {
	s := serve(t, testkit.Timeout)
	for _, path := range []string{"/short", "/aborted"} {
		_, err := io.ReadAll(s.dial("GET " + path + host + "\n" + hello).head(http.MethodGet).Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF, path)
	}
}

func TestAFlushedPartArrivesBeforeTheRest(t *testing.T) {
	s := serve(t, testkit.Timeout)
	body, first := s.dial("GET /events"+host+"\n").head(http.MethodGet).Body, make([]byte, 3)
	_, err := io.ReadFull(body, first)
	require.NoError(t, err)
	close(s.proceed)
	rest, err := io.ReadAll(body)
	require.NoError(t, err)
	assert.Equal(t, "onetwo", string(first)+string(rest))
}

func TestAClientThatLeavesEndsItsRequestsContext(t *testing.T) {
	s := serve(t, testkit.Timeout)
	c := s.dial("POST /held" + host + "Content-Length: 100\n\nunread")
	<-s.entered
	require.NoError(t, c.Close())
	<-s.left
}

func TestTheTimeoutEndsSilentAndUnfinishedRequestsButNoIdleConnection(t *testing.T) {
	s := serve(t, 500*time.Millisecond)
	idle := s.dial(hello)
	idle.expect(200, "hello")
	silent, unfinished := s.dial(""), s.dial(hello+"GET /echo"+host)
	unfinished.expect(200, "hello")
	silent.expectEnd()
	unfinished.expectEnd()
	idle.send(hello)
	idle.expect(200, "hello")
}

func TestShutdownClosesIdleConnectionsAndLetsRequestsFinish(t *testing.T) {
	s := serve(t, testkit.Timeout)
	idle, finishing := s.dial(hello), s.dial("GET /held"+host+"\n")
	idle.expect(200, "hello")
	<-s.entered
	late := s.dial("GET /held" + host + "\n")
	<-s.entered
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	stopped := make(chan struct{})
	go func() {
		s.Shutdown(ctx)
		close(stopped)
	}()
	idle.expectEnd()
	s.proceed <- struct{}{}
	answered := make(chan bool)
	for _, c := range []*client{finishing, late} {
		go func() {
			_, err := http.ReadResponse(c.in, nil)
			answered <- err == nil
		}()
	}
	assert.True(t, <-answered, "one request has finished")
	giveUp()
	<-s.left
	<-answered
	<-stopped
}
