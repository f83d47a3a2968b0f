package core

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/ringbuf"
	"github.com/tensorduct/tensorduct/shm"
)

var le = binary.LittleEndian

const refused = "refused"

// decoders is the program core/tests/decoders.c.
type decoders struct {
	questions io.Writer
	answers   *bufio.Reader
}

func startDecoders(t testing.TB) decoders {
	command := testkit.BuildC(t, "decoders")
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	questions, err := cmd.StdinPipe()
	require.NoError(t, err)
	answers, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { assert.NoError(t, errors.Join(questions.Close(), cmd.Wait())) })
	return decoders{questions, bufio.NewReader(answers)}
}

func (d decoders) ask(t *testing.T, decoder string, number uint64, data []byte) string {
	_, err := fmt.Fprintf(d.questions, "%s %d %d\n%s", decoder, number, len(data), data)
	require.NoError(t, err)
	answer, err := d.answers.ReadString('\n')
	require.NoError(t, err, "the C decoder has died")
	return strings.TrimSuffix(answer, "\n")
}

var edges = []uint64{0, 1, 2, 3, 8, 63, 64, 65, 255, 4096, 1<<32 - 1, 1 << 32, 1 << 61, 1<<63 - 1, 1 << 63, 1<<64 - 1}

// addMutants adds a seed and some like it, so that a run with no fuzzing tries those too.
func addMutants(f *testing.F, number uint64, seed []byte) {
	f.Add(number, seed)
	random := rand.New(rand.NewPCG(number, uint64(len(seed))))
	for range 150 {
		mutant := slices.Clone(seed)
		for range 1 + random.IntN(2) {
			at := random.IntN(len(mutant))
			switch random.IntN(6) {
			case 0:
				mutant = mutant[:at+1]
			case 1:
				copy(mutant[at&^7:], words(edges[random.IntN(len(edges))]))
			case 2:
				mutant[at] = byte(edges[random.IntN(len(edges))])
			default:
				mutant[at] ^= 1 << random.IntN(8)
			}
		}
		f.Add(number, mutant)
	}
}

func words(values ...uint64) (out []byte) {
	for _, value := range values {
		out = le.AppendUint64(out, value)
	}
	return out
}

// The data are the reader's cursor and then the ring. The tail is a distance past that cursor.
func FuzzRingAgainstC(f *testing.F) {
	const ringBytes = 512
	c := startDecoders(f)
	frame := func(length uint64, sizeBytes int) []byte { return append(words(length), filled(sizeBytes-8, 1)...) }
	addMutants(f, 256, slices.Concat(words(0), frame(56, 64), frame(57, 128), frame(0, 64)))
	addMutants(f, 320, slices.Concat(words(ringBytes-128), frame(150, 192), frame(0, 192), frame(3, 64), frame(1<<32-1, 64)))
	f.Add(uint64(ringBytes+64), words(0))
	f.Add(uint64(8), words(0))
	f.Fuzz(func(t *testing.T, distance uint64, data []byte) {
		memory := ringbuf.Memory{Data: make([]byte, ringBytes), Tail: words(0), Head: words(0)}
		reader, err := ringbuf.NewReader(memory)
		require.NoError(t, err)
		data = append(slices.Clone(data), make([]byte, 8+ringBytes)...)
		start := le.Uint64(data) % (2 * ringBytes) &^ 63
		for range start / 64 { // empty records bring the reader to its start
			le.PutUint64(memory.Tail, le.Uint64(memory.Tail)+64)
			_, err = reader.Next()
			require.NoError(t, err)
		}
		copy(memory.Data, data[8:])
		le.PutUint64(memory.Tail, start+distance)
		want := ""
		record, err := reader.Next()
		for ; err == nil; record, err = reader.Next() {
			want += fmt.Sprintf("%x;", record)
		}
		want += map[bool]string{true: "empty", false: refused}[errors.Is(err, ringbuf.ErrEmpty)]
		require.Equal(t, want, c.ask(t, "ring", start+distance, append(words(start), memory.Data...)))
	})
}

func FuzzSegmentAgainstC(f *testing.F) {
	const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
	c := startDecoders(f)
	segment := slices.Concat([]byte("TENSDUCT"), words(1<<32|0x01020304, 72), make([]byte, 48))
	addMutants(f, sizeSeals, segment)
	for seals := range uint64(32) {
		f.Add(seals, segment)
	}
	f.Fuzz(func(t *testing.T, seals uint64, data []byte) {
		seals &= sizeSeals | unix.F_SEAL_SEAL | unix.F_SEAL_WRITE | unix.F_SEAL_FUTURE_WRITE
		fd, err := unix.MemfdCreate("segment", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		require.NoError(t, err)
		file := os.NewFile(uintptr(fd), "segment")
		_, err = file.Write(data)
		require.NoError(t, err)
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, int(seals))
		require.NoError(t, err)
		want := refused
		if opened, err := shm.Open(file, shm.ReadWrite); err == nil {
			want = strconv.Itoa(len(opened.Bytes()))
			opened.Close()
		}
		require.Equal(t, want, c.ask(t, "segment", seals, data))
	})
}

// fieldsOf stops at bytes that are no field, and at a group, which no message of the control channel has.
func fieldsOf(message []byte) (text string) {
	for {
		id, kind, size := protowire.ConsumeField(message)
		if size < 0 || kind == protowire.StartGroupType {
			return text
		}
		_, _, tagBytes := protowire.ConsumeTag(message)
		var number uint64
		var data []byte
		switch kind {
		case protowire.VarintType:
			number, _ = protowire.ConsumeVarint(message[tagBytes:])
		case protowire.BytesType:
			data, _ = protowire.ConsumeBytes(message[tagBytes:])
		}
		text += fmt.Sprintf("%d:%d:%x;", id, number, data)
		message = message[size:]
	}
}

func marshal(t testing.TB, message proto.Message) []byte {
	data, err := proto.Marshal(message)
	require.NoError(t, err)
	return data
}

var sampleModel = &controlpb.Model{
	Name: "mé", Decoupled: true,
	Scheduling: &controlpb.Scheduling{
		MaxBatchRows: 8, Batches: true, CallersHold: true, PreserveOrdering: true, PriorityLevels: 3, DefaultPriorityLevel: 2, Sequences: true, Iterative: true,
		Policies: []*controlpb.QueuePolicy{{MaxCalls: 4}, {Level: 1, TimeoutNs: 1000, CallerTimeouts: true, Delay: true}},
	},
	Inputs:  []*controlpb.TensorSpec{{Name: "a", DataType: 11, Shape: []int64{-1, 3}}, {Name: "b", DataType: 13, AnyShape: true, Optional: true}},
	Outputs: []*controlpb.TensorSpec{{Name: "c", DataType: 1}, {Name: "d", DataType: 2, Shape: []int64{300}}},
}

func FuzzProtobufAgainstC(f *testing.F) {
	c := startDecoders(f)
	addMutants(f, 0, marshal(f, sampleModel))
	addMutants(f, 0, []byte("\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x1112345678\x1d1234\xf8\xff\xff\xff\x0f\x01"))
	f.Add(uint64(0), []byte("\x88\x80\x80\x80\x80\x01\x01")) // a field whose number is 1 in its low 32 bits
	f.Fuzz(func(t *testing.T, _ uint64, message []byte) {
		require.Equal(t, fieldsOf(message), c.ask(t, "fields", 0, message))
	})
}

// The data are a model and a plan. C must survive them as they are, and agree about them as Go would send them.
func FuzzModelAgainstC(f *testing.F) {
	c := startDecoders(f)
	sample := marshal(f, sampleModel)
	addMutants(f, uint64(len(sample)), slices.Concat(sample, marshal(f, &controlpb.Plan{Inputs: []string{"b", "a"}, Outputs: []string{"d"}})))
	f.Add(uint64(len(sample)), slices.Concat(sample, marshal(f, &controlpb.Plan{Inputs: []string{"a\x00"}})))
	f.Fuzz(func(t *testing.T, modelBytes uint64, data []byte) {
		modelBytes = min(modelBytes, uint64(len(data)))
		c.ask(t, "model", modelBytes, data)
		model, plan, options := new(controlpb.Model), new(controlpb.Plan), proto.UnmarshalOptions{DiscardUnknown: true}
		if cmp.Or(options.Unmarshal(data[:modelBytes], model), options.Unmarshal(data[modelBytes:], plan)) != nil {
			return
		}
		sent := marshal(t, model)
		got := strings.Split(c.ask(t, "model", uint64(len(sent)), slices.Concat(sent, marshal(t, plan))), ";")
		valid, err := schema.FromProto(model)
		if err != nil {
			require.Equal(t, []string{refused}, got, err)
			return
		}
		want := []proto.Message{valid.Proto()}
		if picked, err := valid.PlanFromProto(plan); err == nil {
			want = append(want, valid.PlanProto(picked))
		}
		require.Len(t, got, len(want))
		for i, message := range want {
			encoded, err := hex.DecodeString(got[i])
			require.NoError(t, err)
			decoded := message.ProtoReflect().New().Interface()
			require.NoError(t, proto.Unmarshal(encoded, decoded))
			if model, ok := decoded.(*controlpb.Model); ok { // Go sorts the policies, and keeps one of each level
				normal, err := schema.FromProto(model)
				require.NoError(t, err)
				decoded = normal.Proto()
			}
			require.True(t, proto.Equal(message, decoded), "Go has %v, and C has %v", message, decoded)
		}
	})
}

func FuzzSizeAgainstC(f *testing.F) {
	c := startDecoders(f)
	for _, text := range []string{"4096", "512MiB", " 1.5 GB ", "2Gi", "1048576TiB"} {
		addMutants(f, 0, []byte(text))
	}
	f.Fuzz(func(t *testing.T, _ uint64, text []byte) {
		if bytes.ContainsFunc(text, func(r rune) bool { return r == 0 || r > 127 }) {
			return // Go knows more spaces and capitals
		}
		got := c.ask(t, "size", 0, append(slices.Clone(text), 0))
		want, err := settings.ParseSize(string(text))
		if err != nil {
			require.Equal(t, refused, got)
			return
		}
		size, err := strconv.Atoi(got)
		require.NoError(t, err)
		require.InDelta(t, want, size, float64(want)/1e14, "beyond the rounding of a float64")
	})
}

func TestCFindsTheTightestCgroupLimit(t *testing.T) {
	c := startDecoders(t)
	for memberships, want := range map[string]uint64{
		"3:cpu:/a\n2:cpuset,memory:/a\n0::/a/b\n": 5,
		"0::/a/b\n":        7,
		"0::/a/b/c\n":      6,
		"0::/\n3:cpu:/a\n": math.MaxUint64,
		"nonsense\n":       math.MaxUint64,
	} {
		root := t.TempDir()
		for path, text := range map[string]string{
			"proc/self/cgroup": memberships,
			"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "5\n",
			"sys/fs/cgroup/a/b/c/memory.max":               "6\n",
			"sys/fs/cgroup/a/b/memory.max":                 "max\n",
			"sys/fs/cgroup/a/memory.max":                   "7\n",
		} {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, path), []byte(text), 0o600))
		}
		assert.Equal(t, fmt.Sprint(want), c.ask(t, "cgroup", 0, []byte(root+"\x00")), memberships)
	}
}
