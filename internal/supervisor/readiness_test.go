package supervisor

import (
	"encoding/json"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestTheDaemonIsReadyOnceItsInitialModelsAre(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("quick", 1)
	_, finish := w.writeSlowAdder("slow", 1)
	w.start("quick", "slow")

	testkit.Eventually(t, "the quick model loads", func() bool { return w.NotReady() == "1 of its 2 models are still loading" })
	require.Equal(t, roster.Entry{Name: "slow", State: roster.Loading}, w.entry("slow"))
	require.True(t, w.version("quick", "").Ready())
	finish()
	w.awaitReady()
}

func TestAFailedInitialModelKeepsTheDaemonFromBeingReady(t *testing.T) {
	for name, remedy := range map[string]func(*world) error{
		"until it loads":       func(w *world) error { return w.tryLoad("m") },
		"until it is unloaded": func(w *world) error { return w.Unload(w.t.Context(), "m", false) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.writeProgram("m", 1, "exit 1")
			w.start("m")
			testkit.Eventually(t, "the load fails", func() bool { return w.NotReady() == `the models ["m"] failed to load` })
			w.writeAdder("m", 1)
			require.NoError(t, remedy(w))
			require.Empty(t, w.NotReady())
		})
	}
}

func TestLenientReadinessOverlooksAFailedModel(t *testing.T) {
	w := newWorld(t)
	w.options.StrictReadiness = false
	w.writeProgram("m", 1, "exit 1")
	w.start("m")
	w.awaitReady()
	require.Equal(t, roster.Unavailable, w.entry("m").State)
}

func TestExitOnErrorEndsTheRun(t *testing.T) {
	w := newWorld(t)
	w.options.ExitOnError = true
	w.writeProgram("bad", 1, "exit 1")
	w.writeSlowAdder("slow", 1)
	w.start("bad", "slow")
	<-w.ended
	requireFault(t, w.failure, codes.InvalidArgument, `model "bad" failed to load`)
}

func TestAProbeSharesOneCallAndReportsChanges(t *testing.T) {
	daemon, model := net.Pipe()
	changes := 0
	p := &probe{questions: daemon, answers: json.NewDecoder(daemon), changed: func() { changes++ }}
	answer := func(text string) {
		_, err := model.Read(make([]byte, 1))
		require.NoError(t, err)
		_, err = io.WriteString(model, text+"\n")
		require.NoError(t, err)
	}

	first := p.call()
	require.Same(t, first, p.call())
	require.Same(t, first, p.recent())
	require.False(t, p.ready(), "before any answer")
	answer("true")
	require.True(t, first.wait())
	require.True(t, p.ready())
	require.Equal(t, 1, changes)

	second := p.call()
	require.Same(t, first, p.recent(), "a call that is under way has no result")
	answer("true")
	require.True(t, second.wait())
	require.Equal(t, 1, changes)

	require.NoError(t, model.Close())
	require.False(t, p.call().wait(), "after the process has gone")
	require.Equal(t, 2, changes)
}
