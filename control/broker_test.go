package control

import (
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/shm"
)

func dialBroker(t *testing.T, socket string) *os.File {
	t.Helper()
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket + ".fd"})
	require.NoError(t, err)
	file, err := conn.File()
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestBrokerMessages(t *testing.T) {
	c := newDaemon(t)
	exchange := func(request string, send ...*os.File) (string, []*os.File) {
		socket, answer := dialBroker(t, c.socket), make([]byte, 512)
		require.NoError(t, shm.Send(socket, []byte(request), send...))
		n, files, err := shm.Receive(socket, answer, testkit.Timeout)
		require.NoError(t, err)
		return string(answer[:n]), files
	}
	file := newCounters(t).File()
	answer, files := exchange("D", file)
	require.Len(t, answer, 17)
	assert.Zero(t, answer[0])
	assert.Empty(t, files)
	claim := "C" + answer[1:]

	for _, bad := range []struct {
		request string
		files   []*os.File
		want    string
	}{
		{"X", nil, "\x01unknown request 'X' with 0 descriptors"},
		{"D", nil, "\x01unknown request 'D' with 0 descriptors"},
		{"D", []*os.File{file, file}, "\x01unknown request 'D' with 2 descriptors"},
		{claim, []*os.File{file}, "\x01unknown request 'C' with 1 descriptors"},
		{claim[:16], nil, "\x01the ticket is unknown, used or expired"},
	} {
		answer, files := exchange(bad.request, bad.files...)
		assert.Equal(t, bad.want, answer)
		assert.Empty(t, files)
	}

	answer, files = exchange(claim)
	assert.Equal(t, "\x00", answer)
	require.Len(t, files, 1)
	defer files[0].Close()
	sent, err := file.Stat()
	require.NoError(t, err)
	claimed, err := files[0].Stat()
	require.NoError(t, err)
	assert.True(t, os.SameFile(sent, claimed))
}

func TestTicketClaimsOnce(t *testing.T) {
	c := newDaemon(t)
	ticket := depositFile(t, c, newCounters(t).File())
	var claims []func() (*os.File, error)
	for range 2 * maxExchanges {
		claims = append(claims, begin(func() (*os.File, error) { return c.Claim(ticket) }))
	}
	won := 0
	for _, wait := range claims {
		if file, err := wait(); err == nil {
			won++
			require.NoError(t, file.Close())
		} else {
			assertStatus(t, err, codes.Unavailable, "unknown, used or expired")
		}
	}
	assert.Equal(t, 1, won)
}

func TestDepositsAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &broker{deposits: map[string]deposit{}}
		file, err := os.Open(os.DevNull)
		require.NoError(t, err)
		var ticket []byte
		for range maxDeposits {
			ticket, err = b.deposit(file)
			require.NoError(t, err)
		}
		time.Sleep(ticketLifetime - time.Second)
		_, err = b.deposit(file)
		assert.ErrorContains(t, err, "the limit of 1024 unclaimed descriptors")

		time.Sleep(time.Second)
		synctest.Wait()
		_, err = b.claim(ticket)
		assert.ErrorContains(t, err, "expired")
		assert.Empty(t, b.deposits)
		assert.ErrorIs(t, file.Close(), os.ErrClosed)
	})
}
