package shm

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Open takes exactly the files that docs/format.md calls segments, and closes the others.
func FuzzOpen(f *testing.F) {
	const bothSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
	for _, mark := range []string{"\x01\x02\x03\x04", "\x04\x03\x02\x01", "\x02\x01\x04\x03"} {
		header := []byte("TENSDUCT" + mark + "\x01\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00reserved")
		f.Add(header, uint16(4096), uint8(bothSeals))
		f.Add(header, uint16(4095), uint8(bothSeals))
		f.Add(header, uint16(4096), uint8(unix.F_SEAL_GROW))
	}
	f.Fuzz(func(t *testing.T, start []byte, size uint16, seals uint8) {
		content := make([]byte, size)
		copy(content, start)
		fd, err := unix.MemfdCreate("fuzz", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		require.NoError(t, err)
		file := os.NewFile(uintptr(fd), "fuzz")
		_, err = file.Write(content)
		require.NoError(t, err)
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, int(seals&(bothSeals|unix.F_SEAL_SEAL|unix.F_SEAL_FUTURE_WRITE)))
		require.NoError(t, err)

		valid := seals&bothSeals == bothSeals && size >= 64 &&
			(string(content[:16]) == "TENSDUCT\x01\x02\x03\x04\x01\x00\x00\x00" || string(content[:16]) == "TENSDUCT\x04\x03\x02\x01\x01\x00\x00\x00") &&
			binary.LittleEndian.Uint64(content[16:]) == uint64(size)
		s, err := Open(file, ReadOnly)
		if require.Equal(t, valid, err == nil, "%v", err); valid {
			require.Equal(t, content, s.Bytes())
			s.Close()
		}
		require.ErrorIs(t, file.Close(), os.ErrClosed)
	})
}
