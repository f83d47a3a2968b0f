package shm

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// The headers of a 4096-byte segment, by its creator's byte order.
var (
	littleHeader = "54454e5344554354" + "04030201" + "01000000" + "0010000000000000" + strings.Repeat("00", 40)
	bigHeader    = "54454e5344554354" + "01020304" + "01000000" + "0010000000000000" + strings.Repeat("00", 40)
)

// memfd makes a file that starts with the bytes in headerHex.
func memfd(t *testing.T, headerHex string, sizeBytes int64, seals int) *os.File {
	t.Helper()
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "test")
	header, err := hex.DecodeString(headerHex)
	require.NoError(t, err)
	_, err = file.Write(header)
	require.NoError(t, err)
	require.NoError(t, file.Truncate(sizeBytes))
	_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals)
	require.NoError(t, err)
	return file
}

func TestGoldenHeader(t *testing.T) {
	checkLeaks(t)
	own := littleHeader
	if cpu.IsBigEndian {
		own = bigHeader
	}
	assert.Equal(t, own+strings.Repeat("00", 4096-HeaderSize), hex.EncodeToString(newSegment(t, 4096, ReadWrite).Bytes()))
	for _, header := range []string{littleHeader, bigHeader} {
		s, err := Open(memfd(t, header, 4096, sizeSeals), ReadWrite)
		require.NoError(t, err)
		assert.Len(t, s.Bytes(), 4096)
		s.Close()
	}
}

func TestCreateRefusals(t *testing.T) {
	checkLeaks(t)
	for size, want := range map[int]string{-1: "no room", HeaderSize - 1: "no room", 1 << 62: "mapping a segment"} {
		_, err := Create(size, ReadWrite)
		assert.ErrorContains(t, err, want)
	}
	assert.Len(t, newSegment(t, HeaderSize, ReadWrite).Bytes(), HeaderSize)
}

func TestOpenRefusals(t *testing.T) {
	checkLeaks(t)
	ordinary, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	socket, _ := newSocketPair(t)
	changed := func(from, to string) *os.File {
		return memfd(t, strings.Replace(littleHeader, from, to, 1), 4096, sizeSeals)
	}
	for name, c := range map[string]struct {
		file *os.File
		want error
	}{
		"ordinary file":   {ordinary, ErrNotSealed},
		"socket":          {duplicate(t, socket), ErrNotSealed},
		"no seals":        {memfd(t, littleHeader, 4096, 0), ErrNotSealed},
		"can shrink":      {memfd(t, littleHeader, 4096, unix.F_SEAL_GROW), ErrNotSealed},
		"can grow":        {memfd(t, littleHeader, 4096, unix.F_SEAL_SHRINK), ErrNotSealed},
		"empty":           {memfd(t, "", 0, sizeSeals), ErrBadHeader},
		"cut header":      {memfd(t, littleHeader, HeaderSize-1, sizeSeals), ErrBadHeader},
		"smaller":         {memfd(t, littleHeader, 4095, sizeSeals), ErrBadHeader},
		"larger":          {memfd(t, littleHeader, 8192, sizeSeals), ErrBadHeader},
		"magic":           {changed("5445", "5446"), ErrBadHeader},
		"byte-order mark": {changed("04030201", "03040102"), ErrBadHeader},
		"version":         {changed("0403020101", "0403020102"), ErrVersion},
	} {
		_, err := Open(c.file, ReadOnly)
		assert.ErrorIs(t, err, c.want, name)
		assert.ErrorIs(t, c.file.Close(), os.ErrClosed, name)
	}
}

func TestSizeIsSealed(t *testing.T) {
	for _, access := range []Access{ReadWrite, ReadOnly} {
		file := peerView(t, newSegment(t, 4096, access), access).File()
		assert.ErrorIs(t, file.Truncate(4095), unix.EPERM)
		assert.ErrorIs(t, file.Truncate(4097), unix.EPERM)
		_, err := file.WriteAt([]byte{1}, 4096)
		assert.ErrorIs(t, err, unix.EPERM)
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)
		assert.ErrorIs(t, err, unix.EPERM, "a peer cannot add seals")
	}
}

func TestOnlyTheCreatorWritesReadOnly(t *testing.T) {
	checkLeaks(t)
	s := newSegment(t, pageSize, ReadOnly)
	view := peerView(t, s, ReadOnly)
	s.Bytes()[HeaderSize] = 7

	_, err := Open(duplicate(t, s.File()), ReadWrite)
	assert.ErrorIs(t, err, unix.EPERM)
	_, err = view.File().WriteAt([]byte{1}, HeaderSize)
	assert.ErrorIs(t, err, unix.EPERM)
	assert.ErrorIs(t, unix.Mprotect(view.Bytes(), unix.PROT_READ|unix.PROT_WRITE), unix.EACCES)
	assert.ErrorIs(t, unix.Fallocate(int(view.File().Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096), unix.EPERM)
	assert.True(t, writeFaults(view.Bytes()[HeaderSize:]))
	assert.EqualValues(t, 7, view.Bytes()[HeaderSize])
}

func TestProtected(t *testing.T) {
	checkLeaks(t)
	for _, access := range []Access{ReadWrite, ReadOnly} {
		s := newSegment(t, 4096, access)
		protected, err := s.Protected()
		require.NoError(t, err)
		assert.False(t, writeFaults(s.Bytes()[100:]))
		assert.True(t, writeFaults(protected[101:]))
		assert.Equal(t, []byte{1, 0}, protected[100:102])
		again, err := s.Protected()
		require.NoError(t, err)
		assert.Same(t, &protected[0], &again[0])
	}
}

func TestMappingLastsUntilTheLastHolder(t *testing.T) {
	checkLeaks(t)
	s, err := Create(4096, ReadWrite)
	require.NoError(t, err)
	closed := make(chan error)
	s.AfterClose(func() { closed <- s.File().Close() })
	stop := s.AfterClose(func() { t.Error("a stopped function ran") })

	var holders sync.WaitGroup
	for i := range 8 {
		s.Retain()
		holders.Go(func() {
			defer s.Close()
			s.Bytes()[HeaderSize+i] = 1
		})
	}
	holders.Wait()
	assert.Equal(t, []byte{1, 1, 1, 1, 1, 1, 1, 1}, s.Bytes()[HeaderSize:][:8])
	assert.True(t, stop())

	s.Close()
	assert.ErrorIs(t, <-closed, os.ErrClosed)
	assert.PanicsWithValue(t, "shm: segment closed more often than it was held", s.Close)
}
