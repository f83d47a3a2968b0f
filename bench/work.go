package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
)

var errWrongBytes = errors.New("a payload arrived with the wrong bytes")

// work is what every transport does with its payloads. Each call has a new stamp,
// and its output has the next, so stale or misplaced bytes fail the run.
type work struct {
	touched  bool
	identity bool // the model returns its input
	calls    uint64
}

// A stamp's low byte says whether the whole payload carries it.
const touchedBit = 0x80

// request writes a new input, and returns the stamp that its output must have.
func (w *work) request(input []byte) (want uint64) {
	w.calls++
	stamp := w.calls << 8
	if w.touched {
		stamp = touchedBit | w.calls*2%touchedBit
	}
	if write(input, stamp); w.identity {
		return stamp
	}
	return stamp + 1
}

// respond is the model: it reads an input and writes the output.
func respond(input, output []byte) error {
	stamp := binary.LittleEndian.Uint64(input)
	if stamp&touchedBit != 0 {
		stamp &= 0xff
	}
	if err := check(input, stamp); err != nil {
		return err
	}
	write(output, stamp+1)
	return nil
}

func write(payload []byte, stamp uint64) {
	if stamp&touchedBit == 0 {
		binary.LittleEndian.PutUint64(payload, stamp)
		binary.LittleEndian.PutUint64(payload[len(payload)-8:], stamp)
		return
	}
	// Copying from a start that stays in the first-level cache writes at memory speed.
	binary.LittleEndian.PutUint64(payload, stamp*0x0101010101010101)
	for filled := 8; filled < len(payload); {
		filled += copy(payload[filled:], payload[:min(filled, 8<<10)])
	}
}

func check(payload []byte, stamp uint64) error {
	if stamp&touchedBit == 0 {
		if binary.LittleEndian.Uint64(payload) != stamp || binary.LittleEndian.Uint64(payload[len(payload)-8:]) != stamp {
			return errWrongBytes
		}
	} else if bytes.Count(payload, []byte{byte(stamp)}) != len(payload) { // vectorised
		return errWrongBytes
	}
	return nil
}
