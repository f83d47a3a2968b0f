package link

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/shm"
)

// Offsets in the golden call.
const (
	firstTensor    = 16
	lentTensor     = 128
	lentReference  = lentTensor + 24
	firstExtension = lentReference + 24
	firstParameter = firstExtension + 32
)

// announced returns a pair on which the golden call's reference is good.
func announced(t *testing.T) (a, b *end) {
	a, b = newPair(t)
	a.lend(make([]byte, 2*goldenOffset))
	b.next()
	return a, b
}

func TestARecordThatBreaksTheFormatEndsTheLink(t *testing.T) {
	entries := golden(t)
	patched := func(offset int, value ...byte) [][]byte {
		record := slices.Clone(entries["call"])
		copy(record[offset:], value)
		return [][]byte{record}
	}
	for want, records := range map[string][][]byte{
		"a record of 8 bytes":         {make([]byte, 8)},
		"a record of 17 bytes":        {make([]byte, 17)},
		"a record has 9 tensors":      patched(2, 9),
		"within a tensor header":      patched(firstTensor+4, 255),
		"tensor number 8":             patched(firstTensor, 8),
		"has place 3":                 patched(firstTensor+5, 3),
		"has place 0 and 1000 bytes":  patched(lentTensor+5, 0),
		"segment 2 was never sent":    patched(lentReference+16, 2),
		"1000 bytes at offset 0":      patched(lentReference+10, 0),
		"at offset 18374686479671689": patched(lentReference+15, 0xff),
		"has 18374686479671624680":    patched(lentTensor+15, 0xff),
		"lease 0x100000000":           patched(lentTensor+5, byte(wire.PlaceReturned)),
		"extension 1 states 65288":    patched(firstExtension+5, 0xff),
		"extension 1 is too short":    patched(firstExtension+4, 7),
		"extension 3 is too short":    patched(firstParameter+12, 2),
		"lease 0x100000000 is":        {entries["release"]},
		"segment 1 was never sent":    {entries["unmap"], entries["unmap"]},
	} {
		t.Run(want, func(t *testing.T) {
			a, b := announced(t)
			a.sendRaw(records...)
			assert.ErrorContains(t, b.cause(), want)
			assert.ErrorContains(t, a.cause(), "protocol violation", "the sender is told")
		})
	}
}

func TestASecondReleaseEndsTheLink(t *testing.T) {
	a, b := announced(t)
	release := golden(t)["release"]
	b.sendRaw(release, release)
	assert.ErrorContains(t, a.cause(), "already released")
}

func TestABadCursorEndsTheLink(t *testing.T) {
	a, b := newPair(t)
	a.tx.Lock()
	word.At(a.own.Bytes(), tailOffset).Store(2 * ringBytes)
	a.wake()
	a.tx.Unlock()
	assert.ErrorContains(t, b.cause(), "ring is corrupt")
}

func TestABadSocketMessageEndsTheLink(t *testing.T) {
	unsealed, err := os.CreateTemp(t.TempDir(), "")
	require.NoError(t, err)
	defer unsealed.Close()
	segment := golden(t)["segment"]
	for want, c := range map[string]struct {
		message []byte
		files   []*os.File
	}{
		"sealed":                              {segment, []*os.File{unsealed}},
		"type 3 with 8 bytes and 0":           {segment, nil},
		"type 3 with 8 bytes and 2":           {segment, []*os.File{unsealed, unsealed}},
		"type 2 with 1 bytes and 1 descripto": {wakeMessage, []*os.File{unsealed}},
	} {
		a, b := connect(t, newEndpoint(t), newEndpoint(t))
		require.NoError(t, shm.Send(a.socket, c.message, c.files...))
		assert.ErrorContains(t, b.listen().cause(), want)
	}
}

func TestWhatALaterVersionMayAddIsSkipped(t *testing.T) {
	a, b := announced(t)
	call := slices.Clone(golden(t)["call"])
	call[firstExtension], call[firstParameter+8] = 99, 99
	require.NoError(t, shm.Send(a.socket, []byte{99, 1, 2}))
	a.sendRaw(append([]byte{200}, make([]byte, 39)...), call)
	got := b.next().message
	assert.Zero(t, got.Deadline())
	assert.Equal(t, "r1", got.RequestID())
	assert.Equal(t, map[string]any{"i": int64(-2), "u": uint64(3), "f": 0.5, "s": "é"}, got.Params())
}

func TestTheHandshakeAgreesOnAVersion(t *testing.T) {
	for _, c := range []struct {
		oldest, newest byte
		want           string
	}{{1, 1, ""}, {1, 9, ""}, {2, 9, "the peer speaks versions 2 to 9, this build speaks 1"}} {
		e := newEndpoint(t)
		ours, theirs, err := shm.SocketPair()
		require.NoError(t, err)
		l, err := e.Offer(ours, e.Table.Row(0), 0)
		require.NoError(t, err)
		hello := append(wire.Hello{}.Bytes(), "a later field"...)
		hello[2], hello[4], hello[8] = c.oldest, c.newest, 0xff
		require.NoError(t, shm.Send(theirs, hello, l.own.File(), e.Table.File()))
		if err := l.Accept(); c.want != "" {
			assert.ErrorContains(t, err, c.want)
		} else if assert.NoError(t, err) {
			l.Discard()
		}
		require.NoError(t, theirs.Close())
	}
}

func TestDamagedRecordsNeverCrashTheReader(t *testing.T) {
	_, b := announced(t)
	call, random := golden(t)["call"], rand.New(rand.NewPCG(3, 4))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Close(ErrClosed) // so that nothing is released to the peer
	decoded, m := 0, new(Message)
	for range 5000 {
		record := slices.Clone(call[:len(call)-8*random.IntN(2)*random.IntN(len(call)/8-1)])
		for range 1 + random.IntN(3) {
			record[random.IntN(len(record))] = byte(random.Int() >> random.IntN(64))
		}
		_, tensors := wire.ParseHeader(record)
		if b.Decode(m, Body{record[wire.HeaderBytes:], tensors}, testSpecs) == nil {
			decoded++
			for i := range m.Entries {
				if m.Entries[i].Accept() == nil {
					require.NoError(t, m.Entries[i].Validate())
				}
			}
			_, _, _ = m.Params(), m.Deadline(), m.RequestID()
		}
		m.Reset()
	}
	assert.Greater(t, decoded, 500)
}
