package http1_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// describe answers with all that a handler can know of a request's framing.
func describe(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Seen", fmt.Sprintf("%q %q %q", r.Method, r.RequestURI, body))
	w.Header().Set("Content-Length", "0")
}

// Whatever bytes come, this server finds no request in them that net/http's server does not find,
// so a proxy that is safe in front of one is safe in front of the other.
func FuzzRequestsEndWhereNetHTTPEndsThem(f *testing.F) {
	for _, first := range []string{
		hello,
		"POST /" + host + "Transfer-Encoding: chunked\nContent-Length: 3\n\n1;x=y\na\n0\nLater: 1\n\n",
		"POST /" + host + "Transfer-Encoding : chunked\n\n0\n\n",
		"POST /" + host + "Content-Length: +2\n\nab",
		"POST /" + host + "Folded: a\n Content-Length: 2\n\n",
		"POST /" + host + "Expect: 100-continue\nContent-Length: 1\n\na",
		"POST / HTTP/1.0\nConnection: keep-alive\nTransfer-Encoding: chunked\n\n",
		"GET /" + host + "Connection: close\n\n",
	} {
		f.Add([]byte(strings.ReplaceAll(first+hello, "\n", "\r\n")))
	}
	_, ours := listen(f, http.HandlerFunc(describe), testkit.Timeout)
	theirs := httptest.NewUnstartedServer(http.HandlerFunc(describe))
	theirs.Config.DisableGeneralOptionsHandler = true
	theirs.Start()
	f.Cleanup(theirs.Close)
	f.Fuzz(func(t *testing.T, sent []byte) {
		got, want := requestsFound(t, ours, sent), requestsFound(t, theirs.Listener.Addr().String(), sent)
		require.LessOrEqual(t, len(got), len(want), "%q, against %q", got, want)
		require.Equal(t, want[:len(got)], got)
	})
}

func requestsFound(t *testing.T, address string, sent []byte) []string {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer func() { assert.NoError(t, conn.Close()) }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Timeout)))
	_, _ = conn.Write(sent) // the server may refuse before the end
	_ = conn.(*net.TCPConn).CloseWrite()
	found := []string{}
	for in := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(in, nil)
		if err != nil || response.StatusCode > http.StatusOK {
			return found
		} else if response.StatusCode == http.StatusOK {
			found = append(found, response.Header.Get("Seen"))
		}
	}
}

// net/http's client sends bodies of many sizes and framings, on connections that it reuses.
func TestEveryRequestGetsItsOwnBytesBack(t *testing.T) {
	url := "http://" + serve(t, testkit.Timeout).address + "/echo"
	transport := &http.Transport{ExpectContinueTimeout: testkit.Timeout, MaxIdleConnsPerHost: 4}
	defer transport.CloseIdleConnections()
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			source := rand.NewChaCha8([32]byte{byte(caller)})
			random := rand.New(source)
			for range 100 {
				sent := make([]byte, random.IntN(1<<random.IntN(21)))
				_, _ = source.Read(sent)
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, bytes.NewReader(sent))
				request.Close = random.IntN(10) == 0
				if random.IntN(2) == 0 {
					request.ContentLength = -1
				}
				if random.IntN(4) == 0 {
					request.Header.Set("Expect", "100-continue")
				}
				response, err := transport.RoundTrip(request)
				if !assert.NoError(t, err) {
					return
				}
				got, err := io.ReadAll(response.Body)
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(sent, got))
			}
		})
	}
	callers.Wait()
}
