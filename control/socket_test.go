package control

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// assertServing uses both of a daemon's sockets.
func assertServing(t *testing.T, socket string) {
	t.Helper()
	c := newClient(t, socket)
	require.NoError(t, c.WaitReady(testContext(t), ""))
	_, ticket := depositSocket(t, c)
	assert.Len(t, ticket, ticketBytes)
}

// useRuntimeDir moves the default socket into a folder of the test's, and returns its directory.
func useRuntimeDir(t *testing.T) string {
	runtimeDir := filepath.Dir(testkit.Socket(t))
	t.Setenv("XDG_RUNTIME_DIR", runtimeDir)
	t.Setenv("TENSORDUCT_SOCKET", "")
	return filepath.Join(runtimeDir, "tensorduct")
}

func TestDefaultSocket(t *testing.T) {
	fallback := fmt.Sprintf("/tmp/tensorduct-%d/control.sock", os.Geteuid())
	for _, c := range []struct{ override, runtimeDir, want string }{
		{"/a/b.sock", "/run/user/7", "/a/b.sock"},
		{"", "/run/user/7/", "/run/user/7/tensorduct/control.sock"},
		{"", "relative", fallback},
		{"", "", fallback},
	} {
		t.Setenv("TENSORDUCT_SOCKET", c.override)
		t.Setenv("XDG_RUNTIME_DIR", c.runtimeDir)
		assert.Equal(t, c.want, DefaultSocket())
	}
}

func TestFilesArePrivateWhateverTheUmask(t *testing.T) {
	dir := useRuntimeDir(t)
	defer unix.Umask(unix.Umask(0))
	serve(t, "")
	assertServing(t, "")
	for name, want := range map[string]fs.FileMode{
		".":                 fs.ModeDir | 0o700,
		"control.sock":      fs.ModeSocket | 0o600,
		"control.sock.fd":   fs.ModeSocket | 0o600,
		"control.sock.lock": 0o600,
	} {
		info, err := os.Lstat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode(), name)
	}
}

func TestVariableOverridesTheDefault(t *testing.T) {
	dir, socket := useRuntimeDir(t), testkit.Socket(t)
	require.NoError(t, os.Chmod(filepath.Dir(socket), 0o755), "a chosen directory may be open")
	t.Setenv("TENSORDUCT_SOCKET", socket)
	serve(t, "")
	assertServing(t, "")
	assertServing(t, socket)
	assert.NoDirExists(t, dir)
}

func TestDefaultDirectoryMustBePrivate(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, dir string){
		"open to others": func(t *testing.T, dir string) {
			require.NoError(t, os.Mkdir(dir, 0o700))
			require.NoError(t, os.Chmod(dir, 0o750))
		},
		"a symbolic link": func(t *testing.T, dir string) {
			require.NoError(t, os.Symlink(filepath.Dir(testkit.Socket(t)), dir))
		},
	} {
		t.Run(name, func(t *testing.T) {
			const want = "with mode 0700; remove it, or set TENSORDUCT_SOCKET"
			prepare(t, useRuntimeDir(t))
			_, err := Listen("")
			assert.ErrorContains(t, err, want)
			c := newClient(t, "")
			_, err = c.Status(testContext(t), &controlpb.StatusRequest{})
			assertStatus(t, err, codes.Unavailable, want)
			assertStatus(t, c.Unreachable(), codes.Unavailable, want)
			_, err = c.Deposit(newCounters(t).File())
			assertStatus(t, err, codes.Unavailable, want)
		})
	}
}

func TestRelativePathIsFixedAtOnce(t *testing.T) {
	dir, err := filepath.EvalSymlinks(filepath.Dir(testkit.Socket(t)))
	require.NoError(t, err)
	t.Chdir(dir)
	serve(t, "new/s")
	c := newClient(t, "new/s")
	t.Chdir(t.TempDir())
	assert.NoError(t, c.WaitReady(testContext(t), ""))
	assert.FileExists(t, filepath.Join(dir, "new/s"))
}

func TestStaleSocketsAreReplaced(t *testing.T) {
	socket := testkit.Socket(t)
	for network, path := range map[string]string{"unix": socket, "unixpacket": socket + ".fd"} {
		listener, err := net.ListenUnix(network, &net.UnixAddr{Name: path})
		require.NoError(t, err)
		listener.SetUnlinkOnClose(false)
		require.NoError(t, listener.Close())
	}
	c := newClient(t, socket)
	_, err := c.Status(testContext(t), &controlpb.StatusRequest{})
	require.Error(t, err)
	assertStatus(t, c.Unreachable(), codes.Unavailable, "no daemon is running")
	serve(t, socket)
	assertServing(t, socket)
}

func TestSecondDaemonIsRefused(t *testing.T) {
	c := newDaemon(t)
	_, err := Listen(c.socket)
	assert.ErrorContains(t, err, "another daemon is serving")
	assertServing(t, c.socket)
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	checkDescriptors(t)
	for _, suffix := range []string{"", ".fd"} {
		socket := testkit.Socket(t)
		require.NoError(t, os.WriteFile(socket+suffix, []byte("precious"), 0o600))
		_, err := Listen(socket)
		assert.ErrorContains(t, err, "exists and is not a socket")
		content, err := os.ReadFile(socket + suffix)
		require.NoError(t, err)
		assert.Equal(t, "precious", string(content))
		require.NoError(t, os.Remove(socket+suffix))

		listener, err := net.Listen("unix", socket+suffix)
		require.NoError(t, err)
		_, err = Listen(socket)
		assert.ErrorContains(t, err, "another program is listening")
		assert.FileExists(t, socket+suffix)
		require.NoError(t, listener.Close())

		serve(t, socket) // the failures left no lock held
	}
}

func TestPathLimit(t *testing.T) {
	socket := testkit.Socket(t)
	socket += strings.Repeat("s", 104-len(socket))
	serve(t, socket)
	assertServing(t, socket)

	_, err := Listen(socket + "s")
	assert.ErrorContains(t, err, "has 105 bytes, the limit is 104")
	_, err = NewClient(socket + "s")
	assertStatus(t, err, codes.InvalidArgument, "has 105 bytes, the limit is 104")
}
