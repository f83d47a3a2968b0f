package topics

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
	"github.com/tensorduct/tensorduct/topic"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const frameWords, frameBytes = 25_000, 4 * 25_000

// peers starts the program that peer/main.go describes, in each language.
var peers = map[string]func(w *world, args ...string) *testkit.Process{
	"go":     (*world).startGo,
	"c":      (*world).startC,
	"python": (*world).startPython,
}

// world is a daemon, and what a test starts around it.
type world struct {
	*testing.T
	ctx    context.Context
	socket string
	daemon *testkit.Process
	start  func(args ...string) *testkit.Process // a peer
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, socket: testkit.Socket(t)}
	w.daemon = w.startGo("daemon")
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	t.Cleanup(cancel)
	w.ctx, w.start = ctx, w.startGo
	return w
}

func eachPeer(t *testing.T, test func(w *world)) {
	for language, start := range peers {
		t.Run(language, func(t *testing.T) {
			w := newWorld(t)
			w.start = func(args ...string) *testkit.Process { return start(w, args...) }
			test(w)
		})
	}
}

func (w *world) startGo(args ...string) *testkit.Process {
	return testkit.Start(w.T, w.socket, testkit.Build(w.T, "tests/topics/peer", ""), args...)
}

func (w *world) startC(args ...string) *testkit.Process {
	return testkit.StartC(w.T, w.socket, "topic", args...)
}

func (w *world) startPython(args ...string) *testkit.Process {
	path, err := filepath.Abs("../../python")
	require.NoError(w, err)
	python := cmp.Or(os.Getenv("TENSORDUCT_TEST_PYTHON"), "python3")
	return testkit.Start(w.T, w.socket, []string{"env", "PYTHONPATH=" + path, python, "peer/peer.py"}, args...)
}

func (w *world) awaitOutput(p *testkit.Process, text string) {
	testkit.Eventually(w, "the peer prints "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func (w *world) startSubscriber(depth int, whenFull string) *testkit.Process {
	p := w.start("subscribe", fmt.Sprint(depth), whenFull)
	w.awaitOutput(p, "subscribed\n")
	return p
}

// hasRead waits until a subscriber has printed the numbers from first to last, with none missed.
func (w *world) hasRead(p *testkit.Process, first, last int) {
	want := "subscribed\n"
	for n := first; n <= last; n++ {
		want += fmt.Sprintln(n, 0)
	}
	w.awaitOutput(p, fmt.Sprint("\n", last, " "))
	assert.Equal(w, want, p.Output())
}

func (w *world) publish(opts ...topic.Option) *topic.Publisher {
	publisher, err := topic.Publish(w.ctx, "camera", append(opts, topic.WithSocket(w.socket))...)
	require.NoError(w, err)
	w.Cleanup(publisher.Close)
	return publisher
}

func (w *world) subscribe(opts ...topic.Option) *topic.Subscriber {
	subscriber, err := topic.Subscribe(w.ctx, "camera", append(opts, topic.WithSocket(w.socket))...)
	require.NoError(w, err)
	w.Cleanup(subscriber.Close)
	return subscriber
}

func (w *world) draft(publisher *topic.Publisher, n int) topic.Draft {
	draft := publisher.NewDraft()
	frame, err := topic.Alloc[uint32](w.ctx, draft, "frame", frameWords)
	require.NoError(w, err)
	for i := range frame {
		frame[i] = uint32(n)
	}
	require.NoError(w, draft.Copy(w.ctx, tensor.FromSlice("n", []uint64{uint64(n)})))
	require.NoError(w, draft.SetParam("label", fmt.Sprint("message ", n)))
	return draft
}

func (w *world) send(publisher *topic.Publisher, first, last int) {
	for n := first; n <= last; n++ {
		require.NoError(w, w.draft(publisher, n).Send(w.ctx))
	}
}

func (w *world) next(subscriber *topic.Subscriber) topic.Message {
	message, err := subscriber.Next(w.ctx)
	require.NoError(w, err)
	w.Cleanup(message.Release)
	return message
}

// numberOf checks a message, and releases it.
func (w *world) numberOf(message topic.Message) int {
	defer message.Release()
	frame, err := topic.View[uint32](message, "frame")
	require.NoError(w, err)
	n, err := topic.View[uint64](message, "n")
	require.NoError(w, err)
	require.True(w, slices.Equal(slices.Repeat([]uint32{uint32(n[0])}, frameWords), frame), "frame %d is wrong", n[0])
	require.Equal(w, map[string]any{"label": fmt.Sprint("message ", n[0])}, message.Params())
	return int(n[0])
}

func (w *world) status() *controlpb.TopicStatus {
	client, err := control.NewClient(w.socket)
	require.NoError(w, err)
	defer func() { assert.NoError(w, client.Close()) }()
	require.NoError(w, client.WaitReady(w.ctx, ""))
	answer, err := client.Status(w.ctx, new(controlpb.StatusRequest))
	require.NoError(w, err)
	assert.Empty(w, answer.GetModels())
	assert.Empty(w, answer.GetBackends())
	if len(answer.GetTopics()) == 0 {
		return nil
	}
	return answer.GetTopics()[0]
}
