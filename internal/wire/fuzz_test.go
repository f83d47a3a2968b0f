package wire

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func littleWords(words ...uint64) (out []byte) {
	for _, word := range words {
		out = le.AppendUint64(out, word)
	}
	return out
}

// extensionsOf reads extensions as docs/format.md says to. text is all that must be UTF-8.
func extensionsOf(in []byte) (last map[uint32][]byte, params map[string]any, text []byte, ok bool) {
	last, params = map[uint32][]byte{}, map[string]any{}
	for len(in) > 0 {
		kind, size := le.Uint32(in), int(le.Uint32(in[4:]))
		if size > len(in)-8 || size < map[uint32]int{1: 8, 3: 16, 5: 24}[kind] {
			return nil, nil, nil, false
		}
		body := in[8:][:size]
		last[kind], in = body, in[8+(size+7)&^7:]
		switch kind {
		case 2, 4:
			text = fmt.Appendf(text, "%s ", body)
		case 3:
			keyEnd, number := 16+int(le.Uint32(body[4:])), le.Uint64(body[8:])
			if keyEnd > size {
				return nil, nil, nil, false
			}
			values := map[uint32]any{1: number != 0, 2: int64(number), 3: number, 4: math.Float64frombits(number), 5: string(body[keyEnd:])}
			if value, known := values[le.Uint32(body)]; known {
				params[string(body[16:keyEnd])] = value
				text = fmt.Appendf(text, "%s %v ", body[16:keyEnd], value)
			}
		}
	}
	return last, params, text, true
}

// Extensions mean what the format says, and the same once they are written again. Their text is UTF-8.
func FuzzExtensions(f *testing.F) {
	seed := new(Extensions)
	seed.SetDeadline(time.Unix(1700000000, 1))
	seed.SetErrorText("bad")
	seed.SetTiming(Timing{1, 2, 3, 4})
	require.NoError(f, seed.SetRequestID("r1"))
	for pair := range slices.Chunk([]any{"b", true, "i", int64(-2), "u", uint64(3), "f", 0.5, "s", "é"}, 2) {
		require.NoError(f, seed.SetParam(pair[0].(string), pair[1]))
	}
	f.Add(seed.ExtensionBytes())
	f.Add(seed.ExtensionBytes()[:len(seed.ExtensionBytes())-8])
	f.Add(littleWords(1<<32|extensionRequestID, 0xff))
	f.Add(littleWords(16<<32|extensionTiming, 1, 2))
	f.Fuzz(func(t *testing.T, in []byte) {
		m, again := new(Extensions), new(Extensions)
		in = in[:min(len(in), maxExtensionBytes/2)&^7]
		last, params, text, ok := extensionsOf(in)
		if err := m.ParseExtensions(in); !ok || !utf8.Valid(text) {
			require.ErrorContains(t, err, "protocol violation")
			return
		} else if err != nil {
			t.Fatal(err)
		}
		require.Equal(t, string(last[2]), m.RequestID())
		require.Equal(t, string(last[4]), m.ErrorText())
		require.Equal(t, last[1] == nil, m.Deadline().IsZero())
		if last[1] != nil {
			require.EqualValues(t, le.Uint64(last[1]), m.Deadline().UnixNano())
		}
		if last[5] != nil {
			again.SetTiming(m.Timing())
			require.Equal(t, last[5][:24], again.last(extensionTiming))
		}
		for key, value := range params {
			require.NoError(t, again.SetParam(key, value))
		}
		for _, got := range []map[string]any{m.Params(), again.Params()} {
			require.Len(t, got, len(params))
			for key, value := range params {
				require.Equal(t, fmt.Sprintf("%T %[1]v", value), fmt.Sprintf("%T %[1]v", got[key]))
			}
		}
	})
}
