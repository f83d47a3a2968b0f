package supervisor

import (
	"cmp"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestRestartsBackOffUntilAProcessIsSteady(t *testing.T) {
	var delays backoff
	var milliseconds []int64
	for range 11 {
		milliseconds = append(milliseconds, delays.next(time.Second).Milliseconds())
	}
	require.Equal(t, []int64{100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000}, milliseconds)
	require.Equal(t, firstDelay, delays.next(steadyTime+time.Second))
	require.Equal(t, 2*firstDelay, delays.next(0))
}

func TestADeadInstanceIsRestartedUntilItLoads(t *testing.T) {
	w := newWorld(t)
	runs := filepath.Join(t.TempDir(), "runs")
	failSecondRun := fmt.Sprintf("echo >>'%s'\n[ $(wc -l <'%[1]s') = 2 ] && exit 1\n", runs)
	w.writeProgram("m", 1, failSecondRun+w.adder("m", 1))
	w.start()
	w.mustLoad("m")

	w.crash("m")
	w.awaitReady()
	require.Equal(t, roster.Entry{Name: "m", Version: "1", State: roster.Ready, Loaded: true, Restarts: 2}, w.entry("m"))
	w.requireAdds("m", 1)
}

func TestARestartRunsTheProgramThatWasLoaded(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("m", 1)
	w.start()
	w.mustLoad("m")

	w.writeAdder("m", 2)
	w.crash("m")
	w.requireAdds("m", 1)
}

func TestWithNoRestartsADeadModelStaysUnavailable(t *testing.T) {
	w := newWorld(t)
	w.options.Restart = false
	w.writeAdder("m", 1)
	w.start()
	w.mustLoad("m")

	w.crash("m")
	v := w.version("m", "")
	v.generation.running.Wait() // nothing keeps the instance any more
	require.False(t, v.Ready())
	require.Equal(t, `model "m" has no ready instance`, w.NotReady())
	require.Equal(t, roster.Entry{Name: "m", Version: "1", State: roster.Unavailable, Reason: "it has no ready instance", Loaded: true}, w.entry("m"))
}

func TestAHungCallEndsItsProcessAndLearnsWhy(t *testing.T) {
	w := newWorld(t)
	w.options.ExecuteTimeout = 50 * time.Millisecond
	w.writeAdder("m", 1)
	w.start()
	w.mustLoad("m")

	_, err := w.call("m", hangingInput)
	require.ErrorContains(t, err, "a call outlasted --execute-timeout of 50ms")
	testkit.Eventually(t, "the instance is restarted", func() bool { return w.entry("m").Restarts == 1 && w.NotReady() == "" })
}

// A Python model keeps its own paths unless more than its source has changed.
func TestWhereAPythonModelRestartsFrom(t *testing.T) {
	const ownDirectory, savedCode, savedDirectory = "own directory", "saved code", "saved directory"
	for _, c := range []struct {
		name     string
		changed  []string
		rejected bool
		want     string
	}{
		{name: "no change", want: ownDirectory},
		{name: "data", changed: []string{"1/data"}, want: ownDirectory},
		{name: "code", changed: []string{"1/model.py"}, want: savedCode},
		{name: "code and data", changed: []string{"1/model.py", "1/data"}, want: savedDirectory},
		{name: "a rejected reload", rejected: true, want: savedCode},
		{name: "data and a rejected reload", changed: []string{"1/data"}, rejected: true, want: savedDirectory},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := snapshotOf(t, map[string]string{"1/model.py": "old", "1/data": "old"})
			g := &generation{snapshot: s}
			g.rejectedReload.Store(c.rejected)
			v := &Version{Version: roster.Version{Model: s.model}, generation: g, file: "1/model.py", python: new(interpreter)}
			for _, path := range c.changed {
				deploy(t, s.original(path), "newer")
			}

			var cleanup cleanups
			from, err := v.sourceForRestart(&cleanup)
			require.NoError(t, err)
			require.Equal(t, c.want != savedDirectory, from.dir == s.model.Dir)
			require.Equal(t, c.want == savedCode, from.savedCode != "")
			code := cmp.Or(from.savedCode, from.dir)
			requireContents(t, filepath.Join(code, "1/model.py"), "old")
			cleanup.run()
			require.Equal(t, c.want == ownDirectory, exists(code))
		})
	}
}
