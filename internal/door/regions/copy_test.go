package regions

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/tensor"
)

func TestACopyOfAnySizeMovesEveryElementAndNoMore(t *testing.T) {
	for _, size := range []int{0, 8, cachedStepBytes + 8, leastSharedBytes, leastSharedBytes + 24} {
		src := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(src)
		for _, order := range []tensor.ByteOrder{tensor.LittleEndian, tensor.BigEndian} {
			want, got := append(slices.Clone(src), 0), make([]byte, size+1)
			for element := range slices.Chunk(want[:size], 8) {
				if order != tensor.NativeOrder {
					slices.Reverse(element)
				}
			}
			require.NoError(t, transfer(got[:size], src, tensor.Int64, order))
			require.True(t, bytes.Equal(want, got), "%d bytes, %s", size, order)
		}
	}
}

func TestASharedCopyIntoATruncatedFileFails(t *testing.T) {
	const size = 2 * leastSharedBytes
	file, err := os.Create(filepath.Join(t.TempDir(), "region"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(size/2))
	mapping, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	require.Error(t, transfer(mapping, make([]byte, size), tensor.Uint8, tensor.NativeOrder))
	require.NoError(t, unix.Munmap(mapping))
}
