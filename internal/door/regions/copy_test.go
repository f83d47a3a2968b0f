package regions

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/shm"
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

// The fault here is a forbidden page and not a truncated file, whose address qemu does not pass on.
func TestASharedCopyThatFaultsFails(t *testing.T) {
	const size = 2 * leastSharedBytes
	mapping, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	require.NoError(t, unix.Mprotect(mapping[size/2:], unix.PROT_NONE))
	require.ErrorIs(t, transfer(mapping, make([]byte, size), tensor.Uint8, tensor.NativeOrder), shm.ErrFault)
	require.NoError(t, unix.Munmap(mapping))
}
