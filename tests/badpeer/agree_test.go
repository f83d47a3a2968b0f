package badpeer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

var edges = []uint64{0, 1, 2, 3, 4, 8, 63, 64, 200, heapBytes - 800, heapBytes, 1 << 32, 1 << 61, 1<<63 - 1, 1 << 63, 1<<64 - 1}

// mutated changes a record's fields, and then the bytes after its header.
func mutated(r record, random *rand.Rand) []byte {
	edge := func() uint64 { return edges[random.IntN(len(edges))] }
	for range random.IntN(3) {
		switch t := &r.tensors[random.IntN(len(r.tensors))]; random.IntN(10) {
		case 0:
			t.dataType = uint8(random.IntN(16))
		case 1:
			t.order, t.flags = uint8(random.IntN(4)), uint8(random.IntN(4))
		case 2:
			t.shape = append(slices.Clip(t.shape), edge())
		case 3:
			t.shape, t.size, t.data = []uint64{0, edge()}, 0, nil
		case 4:
			t.offset += random.Uint64N(9)
		case 5:
			t.place = uint8(random.IntN(2))
		case 6:
			t.index = uint16(random.IntN(len(tensorNames)))
		case 7:
			r.tensors = append(r.tensors, *t)
		case 8:
			random.Shuffle(len(r.tensors), func(i, j int) { r.tensors[i], r.tensors[j] = r.tensors[j], r.tensors[i] })
		case 9:
			r.extensions = append(r.extensions, parameter(random.Uint32N(7), "s", edge(), "text")...)
		}
	}
	out := r.bytes()
	for range random.IntN(3) {
		switch at := 16 + random.IntN(len(out)-16); random.IntN(8) {
		case 0:
			out = out[:at&^7+8]
		case 1:
			le.PutUint64(out[at&^7:], edge())
		case 2, 3:
			out[at] = byte(random.Uint32())
		default:
			out[at] ^= 1 << random.IntN(8)
		}
	}
	return out
}

func edited(change func(*record)) func(record) []byte {
	return func(r record) []byte {
		change(&r)
		return r.bytes()
	}
}

// corners are where two decoders are likeliest to differ, and the random cases are slow to go.
var corners = map[string]func(record) []byte{
	"more tensors than the model has": edited(func(r *record) { r.tensors = append(r.tensors, r.tensors[tensorWords:tensorFloats]...) }),
	"unaligned and of the wrong length": edited(func(r *record) {
		r.tensors[tensorFloats].offset++
		r.tensors[tensorFloats].size++
	}),
	"empty, with a huge dimension": edited(func(r *record) { r.tensors[tensorFloats].shape, r.tensors[tensorFloats].size = []uint64{0, 1 << 61}, 0 }),
	"no strings, with a huge dimension": edited(func(r *record) {
		r.tensors[tensorWords] = entry{index: tensorWords, dataType: typeBytes, shape: []uint64{0, 1 << 60}}
	}),
	"a deadline of zero":         edited(func(r *record) { r.extensions = extension(extensionDeadline, make([]byte, 8)) }),
	"an id that is not UTF-8":    edited(func(r *record) { r.extensions = extension(extensionID, []byte{0xff}) }),
	"a key that is not UTF-8":    edited(func(r *record) { r.extensions = parameter(1, "\xff", 1, "") }),
	"a string that is not UTF-8": edited(func(r *record) { r.extensions = parameter(5, "s", 0, "\xff") }),
}

// decoder feeds records to a real process, on a new link whenever it ends one.
type decoder struct {
	*world
	link *mock
}

func (d *decoder) decode(encode func(record) []byte) (outcome, []byte) {
	if d.link == nil {
		d.link = d.connect()
	}
	// Only what this record lends is in the heap, and nothing of the real side's is borrowed.
	clear(d.link.heap.memory[64:])
	d.link.serial = 0
	x := d.link.begin(order{size: 8, value: 1, timeout: usual.timeout})
	sent := encode(x.record)
	x.sendBytes(sent)
	got := x.outcome()
	if got.verdict != linkEnded {
		x.release(x.received)
		return got, sent
	}
	assert.Contains(d.t, got.text, "protocol violation")
	d.link.free()
	d.link = nil
	return got, sent
}

func TestEveryLanguageDecodesAlike(t *testing.T) {
	againstEach(t, languages[1:], roles, func(t *testing.T, w *world) {
		inGo, inOther := decoder{world: newWorld(t, "go", w.role)}, decoder{world: w}
		verdicts := map[string]int{}
		compare := func(name string, encode func(record) []byte) {
			a, sent := inGo.decode(encode)
			b, _ := inOther.decode(encode)
			verdicts[a.verdict]++
			if a.verdict != b.verdict || a.verdict == accepted && a != b {
				t.Errorf("%s\ngo %s: %s\n%s %s: %s\nrecord: %x", name, a.verdict, a.text, w.language, b.verdict, b.text, sent)
			}
		}
		for name, encode := range corners {
			compare(name, encode)
		}
		for i := range cases(t) {
			compare(fmt.Sprint("case ", i), func(r record) []byte { return mutated(r, seeded(t, i)) })
		}
		t.Log(verdicts)
		for _, verdict := range []string{accepted, callFailed, linkEnded} {
			assert.Greater(t, verdicts[verdict], cases(t)/10, "Go %s", verdict)
		}
	})
}
