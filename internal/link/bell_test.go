package link

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

func connectOffering(t *testing.T, featuresA, featuresB wire.Features) (a, b *end) {
	processA, processB := newEndpoint(t), newEndpoint(t)
	processA.features, processB.features = featuresA, featuresB
	return connect(t, processA, processB)
}

// wakeSleeper sends one record to an end that has gone to sleep, and waits until the record is read.
func wakeSleeper(t *testing.T, from, to *end) {
	testkit.Eventually(t, "the peer sleeps", from.PeerAsleep)
	from.Notify(wire.Header{Kind: wire.KindDrain})
	assert.Equal(t, wire.KindDrain, to.next().Kind)
}

// A count that grew with each ring would be full after 255 under qemu, which swaps its bytes.
func TestABellWakesASleeperEveryTime(t *testing.T) {
	a, b := connectOffering(t, wire.FeatureBell, wire.FeatureBell)
	a.listen()
	b.listen()
	for range 300 {
		wakeSleeper(t, a, b)
	}
	wakeSleeper(t, b, a)
}

func TestAWakeGoesOnTheSocketUnlessBothEndsOfferBells(t *testing.T) {
	for peerFeatures, want := range map[wire.Features]byte{0: wire.MessageWake, wire.FeatureBell: wire.MessageBell} {
		a, b := connectOffering(t, wire.FeatureBell, peerFeatures)
		b.Arm()
		a.Notify(wire.Header{Kind: wire.KindDrain})
		n, files, err := shm.Receive(b.socket, b.message[:], 0)
		require.NoError(t, err)
		closeFiles(files)
		assert.Equal(t, []byte{want}, b.message[:n])
		_, _, err = shm.Receive(b.socket, b.message[:], 0)
		assert.ErrorIs(t, err, shm.ErrWouldBlock)
	}
}

func TestAPeerThatFillsABellCannotBlockItsRinger(t *testing.T) {
	a, b := connectOffering(t, wire.FeatureBell, wire.FeatureBell)
	fd := int(a.ownBell.Fd())
	one := make([]byte, 8) // in the kernel's byte order, which under qemu is not this process's
	_, err := unix.Read(fd, one)
	require.NoError(t, err)
	_, err = unix.Write(fd, le.AppendUint64(nil, ^le.Uint64(one)))
	require.NoError(t, err)
	wakeSleeper(t, a.listen(), b.listen())
}

func TestABellOutOfPlaceEndsTheLink(t *testing.T) {
	for features, want := range map[wire.Features]string{0: "a socket message of type 6", wire.FeatureBell: "a second bell"} {
		a, b := connectOffering(t, features, features)
		require.NoError(t, shm.Send(a.socket, []byte{wire.MessageBell}, a.own.File()))
		assert.ErrorContains(t, b.listen().cause(), want)
	}
}

func TestABellThatCannotBeWatchedEndsTheLink(t *testing.T) {
	a, b := connectOffering(t, wire.FeatureBell, wire.FeatureBell)
	_, files, err := shm.Receive(b.socket, b.message[:], 0)
	require.NoError(t, err)
	closeFiles(files)
	require.NoError(t, shm.Send(a.socket, []byte{wire.MessageBell}, a.own.File()))
	assert.ErrorContains(t, b.listen().cause(), "a bell that cannot be watched")
}
