package badpeer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/topic"
)

// The real ends are those of tests/topics/peer/main.go.
const (
	topicName, frameWords, depth = "camera", 25_000, 4

	featureTopic                   = 128
	kindCredit, kindJoin, kindFull = 4, 135, 136
	typeUint32, typeUint64         = 4, 5
	extensionNames                 = 7
	littleEndian, bigEndian        = 1, 2
	frameSegment, frameOffset      = 2, 4096
)

func againstTopics(t *testing.T, role string, test func(t *testing.T, w *world, start func(args ...string))) {
	for _, language := range []string{"go", "c"} {
		t.Run(language+" "+role, func(t *testing.T) {
			t.Parallel()
			w, command := emptyWorld(t, language, role), testkit.Build(t, "tests/topics/peer", "")
			if language == "c" {
				command = testkit.BuildC(t, "topic")
			}
			test(t, w, func(args ...string) { w.real = w.launch(command, args...) })
		})
	}
}

// watchTopic returns the topic's one subscriber.
func (m *mock) watchTopic() uint64 {
	ctx, leave := context.WithCancel(m.context())
	defer leave()
	stream, err := m.control.Watch(ctx, &controlpb.WatchRequest{Model: topicName, PublisherId: 1})
	require.NoError(m.t, err)
	for {
		event, err := stream.Recv()
		require.NoError(m.t, err)
		if len(event.GetInstanceIds()) > 0 {
			return event.GetInstanceIds()[0]
		}
	}
}

func (w *world) connectAsPublisher() *mock {
	m := w.connectOffering(featureTopic)
	m.post(announcement(frameSegment), m.create(frameOffset+4*frameWords, sizeSeals).File)
	m.send(record{kind: kindJoin, id: 1})
	return m
}

// messageNamed is message number 0, whose frame is all zeros.
func messageNamed(names string) record {
	const stringValue, shared = 5, 1
	return record{
		kind: kindCall,
		tensors: []entry{
			{dataType: typeUint32, order: littleEndian, place: lent, flags: shared, size: 4 * frameWords, shape: []uint64{frameWords}, lease: 1, offset: frameOffset, segment: frameSegment},
			{index: 1, dataType: typeUint64, order: littleEndian, size: 8, data: make([]byte, 8)},
		},
		extensions: append(parameter(stringValue, "label", 0, "message 0"), extension(extensionNames, []byte(names))...),
	}
}

func messageWith(change func(*record)) record {
	r := messageNamed("\x05frame\x01n")
	change(&r)
	return r
}

var goodMessage = messageWith(func(*record) {})

// prints waits until the real subscriber has taken one more message, and requires its count of those missed.
func (w *world) prints(send func(), missed int) {
	w.t.Helper()
	before := w.real.Output()
	send()
	want := fmt.Sprintln(0, missed)
	testkit.Eventually(w.t, "the subscriber prints "+want, func() bool {
		return slices.Contains(strings.SplitAfter(w.real.Output()[len(before):], "\n"), want)
	})
}

func TestASubscriberCountsAWrongMessageAsMissed(t *testing.T) {
	againstTopics(t, "subscriber", func(t *testing.T, w *world, start func(...string)) {
		start("subscribe", fmt.Sprint(depth), "wait")
		m, missed := w.connectAsPublisher(), 0
		for name, wrong := range map[string]record{
			"no names":            messageWith(func(r *record) { r.extensions = nil }),
			"too few names":       messageNamed("\x05frame"),
			"a name that is cut":  messageNamed("\x05frame\x02n"),
			"an empty name":       messageNamed("\x05frame\x00"),
			"one name twice":      messageNamed("\x01n\x01n"),
			"a zero in a name":    messageNamed("\x05frame\x02n\x00"),
			"a name of not UTF-8": messageNamed("\x05frame\x01\xff"),
			"no datatype":         messageWith(func(r *record) { r.tensors[1].dataType = 99 }),
			"no byte order":       messageWith(func(r *record) { r.tensors[1].order = 3 }),
			"a shape too large":   messageWith(func(r *record) { r.tensors[0].shape[0] = 1 << 62 }),
			"a wrong bool": messageWith(func(r *record) {
				r.tensors[1] = entry{index: 1, dataType: typeBool, order: littleEndian, size: 1, data: []byte{2}}
			}),
		} {
			t.Log(name)
			missed++
			w.prints(func() { m.send(wrong, goodMessage) }, missed)
		}
		unshared := messageWith(func(r *record) { r.tensors[0].order, r.tensors[0].flags = bigEndian, 0 })
		w.prints(func() { m.send(record{kind: 200}, record{kind: kindFull}, unshared) }, missed)
		w.prints(func() { m.send(messageWith(func(r *record) { r.arg = 7 })) }, missed+7)
	})
}

func TestASubscriberCutsOffOnlyThePublisherThatBreaksTheFormat(t *testing.T) {
	againstTopics(t, "subscriber", func(t *testing.T, w *world, start func(...string)) {
		start("subscribe", fmt.Sprint(depth), "wait")
		steady := w.connectAsPublisher()
		for name, wrong := range map[string]record{
			"a reply":            {kind: kindReply},
			"a credit":           {kind: kindCredit, arg: 1},
			"a release":          {kind: kindRelease, id: 1},
			"a returned tensor":  messageWith(func(r *record) { r.tensors[0].place = returned }),
			"an unknown segment": messageWith(func(r *record) { r.tensors[0].segment = 9 }),
			"a range outside":    messageWith(func(r *record) { r.tensors[0].offset += 4 }),
			"position 512":       messageWith(func(r *record) { r.tensors[1].index = 512 }),
			"513 tensors":        messageWith(func(r *record) { r.tensors = slices.Repeat(r.tensors[1:], 513) }),
			"a cut extension":    messageWith(func(r *record) { r.extensions = r.extensions[:len(r.extensions)-8] }),
		} {
			m := w.connectAsPublisher()
			m.send(wrong)
			assert.Contains(t, m.awaitEnd(), "protocol violation", name)
			m.free()
			w.prints(func() { steady.send(goodMessage) }, 0)
		}
		greedy := w.connectAsPublisher()
		for range 200 {
			greedy.write(goodMessage.bytes())
		}
		greedy.publish(greedy.written)
		assert.Contains(t, greedy.awaitEnd(), "beyond the depth")

		caller := w.newMock()
		assert.ErrorContains(t, caller.greet(func() { caller.post(hello(), caller.own.File, caller.table.File()) }), "is a topic")
	})
}

// The frame's and the label's bytes are spared, since the real subscriber exits if it gets a valid message with others.
func TestASubscriberOutlastsRandomTensorsAndNames(t *testing.T) {
	againstTopics(t, "subscriber", func(t *testing.T, w *world, start func(...string)) {
		start("subscribe", "1024", "drop")
		random := rand.New(rand.NewPCG(uint64(setting(t, "SEED", 1)), 0))
		noise := func(count, limit int) (data []byte) {
			for range count {
				data = append(data, byte(random.IntN(limit)))
			}
			return data
		}
		m := w.connectAsPublisher()
		for range setting(t, "CASES", 300) {
			name, size := append([]byte("\x01x"), noise(random.IntN(3), 256)...), random.IntN(17)
			name[0] += byte(random.IntN(3))
			r := messageNamed("\x05frame\x01n" + string(name))
			extra := entry{index: 2, dataType: noise(1, 16)[0], order: noise(1, 4)[0], size: uint64(size), data: noise(size, 3)}
			for _, dim := range noise(random.IntN(3), 5) {
				extra.shape = append(extra.shape, uint64(dim))
			}
			r.tensors = append(r.tensors, extra)
			m.send(r)
			m.take()
		}
		const mark = 1_000_000_000
		m.send(messageWith(func(r *record) { r.arg = mark }))
		testkit.Eventually(t, "the subscriber takes the last message", func() bool { return strings.Contains(w.real.Output(), "\n0 1000000") })
		m.hangUp()
		assert.NotContains(t, m.bye, "violation")
	})
}

func TestAPublisherCutsOffOnlyTheSubscriberThatBreaksTheFormat(t *testing.T) {
	againstTopics(t, "publisher", func(t *testing.T, w *world, start func(...string)) {
		steady, err := topic.Subscribe(w.context(), topicName, topic.WithSocket(w.path), topic.WithDepth(1))
		require.NoError(t, err)
		defer steady.Close()
		start("publish", "1000000")
		taken := 0
		take := func(count int) {
			for range count {
				message, err := steady.Next(w.context())
				require.NoError(t, err)
				require.Equal(t, fmt.Sprint("message ", taken), message.Params()["label"])
				message.Release()
				taken++
			}
		}
		for name, wrong := range map[string]func(got record) []record{
			"too much credit":  func(record) []record { return []record{{kind: kindCredit, arg: depth + 1}} },
			"the most credit":  func(record) []record { return []record{{kind: kindCredit, arg: 1<<32 - 1}} },
			"a message":        func(got record) []record { return []record{got} },
			"a join":           func(record) []record { return []record{{kind: kindJoin}} },
			"an unknown lease": func(record) []record { return []record{{kind: kindRelease, id: 1 << 40}} },
			"a lease twice": func(got record) []record {
				return slices.Repeat([]record{{kind: kindRelease, id: got.tensors[0].lease}}, 2)
			},
		} {
			m := w.connectOffering(featureTopic)
			m.await("the publisher joins", func() bool { return m.peer.word(tailAt).Load() != 0 })
			take(2)
			var got record
			m.await("a message arrives", func() (ok bool) {
				got, ok = m.take()
				return ok
			})
			assert.Equal(t, "\x05frame\x01n", string(got.extension(extensionNames)))
			assert.EqualValues(t, 1, got.tensors[0].flags, "it is marked shared")
			m.send(wrong(got)...)
			assert.Contains(t, m.awaitEnd(), "protocol violation", name)
			m.free()
			take(2 * depth)
		}
	})
}
