package control

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// testContext ends with the test, or when it has hung.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	t.Cleanup(cancel)
	return ctx
}

// serve runs a daemon until stop is called or the test ends.
func serve(t *testing.T, socket string) (stop func()) {
	t.Helper()
	server, err := Listen(socket)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-served:
			assert.NoError(t, err)
		case <-time.After(testkit.Timeout):
			t.Error("the daemon did not stop")
		}
	})
	t.Cleanup(stop)
	return stop
}

func newClient(t *testing.T, socket string) *Client {
	t.Helper()
	c, err := NewClient(socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// newDaemon returns a client of a fresh daemon, and checks the test for leaks.
func newDaemon(t *testing.T) *Client {
	t.Helper()
	checkDescriptors(t)
	socket := testkit.Socket(t)
	serve(t, socket)
	return newClient(t, socket)
}

// checkDescriptors fails the test if it leaves a socket, a memfd or a lock open.
// It stops the collector, which would close a forgotten file.
func checkDescriptors(t *testing.T) {
	t.Helper()
	list := func() map[string]bool {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		open := map[string]bool{}
		for _, entry := range entries {
			target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
			if strings.HasPrefix(target, "/memfd:") || strings.HasPrefix(target, "socket:") || strings.Contains(target, lockSuffix) {
				open[entry.Name()+" "+target] = true
			}
		}
		return open
	}
	percent, before := debug.SetGCPercent(-1), list()
	t.Cleanup(func() {
		defer debug.SetGCPercent(percent)
		testkit.Eventually(t, "the test's descriptors are closed", func() bool {
			for descriptor := range list() {
				if !before[descriptor] {
					return false
				}
			}
			return true
		})
	})
}

func assertStatus(t *testing.T, err error, code codes.Code, message string) {
	t.Helper()
	assert.Equal(t, code, status.Code(err), "%v", err)
	assert.ErrorContains(t, err, message)
}
