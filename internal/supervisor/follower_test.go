package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

// polledWorld is a world whose repository is polled when the test says so, and not by the clock.
type polledWorld struct {
	*world
	follower *follower
}

func newPolledWorld(t *testing.T) polledWorld {
	w := newWorld(t)
	w.options.Explicit = false
	w.start()
	return polledWorld{w, w.newFollower()}
}

// poll polls a number of times, and each time waits for the loads and unloads that began.
func (w polledWorld) poll(times int) {
	for range times {
		w.follower.poll()
		for _, m := range w.follower.models {
			testkit.Eventually(w.t, "the load ends", func() bool { return !m.isBusy() })
		}
	}
}

// loads counts the loads that have begun.
func (w *world) loads() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.generations
}

// writeReader writes a model whose addend is the contents of its file "addend", and returns that file's path.
// The model runs a script after it has read the file.
func (w *world) writeReader(name, script string) string {
	self, err := os.Executable()
	require.NoError(w.t, err)
	path := filepath.Join(w.dir, name, "1", "addend")
	w.writeProgram(name, 1, fmt.Sprintf("addend=$(cat '%s')\n%s\nexec '%s' %s %s $addend", path, script, self, adderCommand, name))
	return path
}

func appendTo(t *testing.T, path, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	require.NoError(t, err)
	_, err = file.WriteString(text)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func TestPollLoadsReloadsAndUnloads(t *testing.T) {
	w := newPolledWorld(t)
	w.writeAdder("a", 1)
	w.writeAdder("b", 2)
	w.poll(2)
	w.requireAdds("a", 1)

	w.writeProgram("a", 2, w.adder("a", 10))
	w.poll(4)
	w.requireAdds("a:2", 10)
	require.Equal(t, 3, w.loads(), "a model that has not changed was loaded again")

	require.NoError(t, os.RemoveAll(filepath.Join(w.dir, "a")))
	w.poll(1)
	w.requireAdds("a", 10)
	w.poll(2)
	requireFault(t, w.holdError("a", ""), codes.NotFound, "unloaded")
	require.NotContains(t, w.follower.models, "a")
	w.requireAdds("b", 2)

	w.writeAdder("a", 3)
	w.poll(2)
	w.requireAdds("a", 3)
}

func TestPollWaitsForACopyToEnd(t *testing.T) {
	for _, growing := range []string{"addend", ".other.Xa81"} { // as cp writes, and as rsync does
		t.Run(growing, func(t *testing.T) {
			w := newPolledWorld(t)
			addend := w.writeReader("m", "")
			appendTo(t, addend, "1")
			for range 3 {
				appendTo(t, filepath.Join(filepath.Dir(addend), growing), "0")
				w.poll(1)
				require.Zero(t, w.loads())
			}
			w.poll(1)
			w.requireAdds("m", map[string]int64{"addend": 1000, ".other.Xa81": 1}[growing])
		})
	}
}

func TestPollDropsALoadDuringWhichACopyWentOn(t *testing.T) {
	w := newPolledWorld(t)
	w.writeAdder("m", 1)
	w.poll(2)
	marks := t.TempDir()
	addend := w.writeReader("m", fmt.Sprintf(": >'%s/read'\nuntil [ -e '%[1]s/gate' ]; do sleep 0.01; done", marks))
	appendTo(t, addend, "2")
	w.poll(1)
	w.follower.poll()
	testkit.Eventually(t, "the model reads half of its file", func() bool { return exists(marks + "/read") })
	appendTo(t, addend, "5")
	deploy(t, marks+"/gate", "")
	<-w.follower.models["m"].done
	w.requireAdds("m", 1)
	w.poll(2)
	w.requireAdds("m", 25)
}

func TestPollTriesABrokenModelOnceAndKeepsTheOldOne(t *testing.T) {
	w := newPolledWorld(t)
	w.writeAdder("m", 1)
	w.poll(2)
	w.writeProgram("m", 1, "exit 3")
	w.writeProgram("new", 1, "exit 3")
	w.poll(5)
	require.Equal(t, 3, w.loads())
	w.requireAdds("m", 1)
	require.Equal(t, roster.Unavailable, w.entry("new").State)
	require.Empty(t, w.NotReady(), "one bad update would take every replica out of service")

	w.writeAdder("m", 2)
	w.poll(2)
	w.requireAdds("m", 2)
}

func TestPollEndsALoadThatHangsOnceItsFilesChange(t *testing.T) {
	w := newPolledWorld(t)
	awaitStart, _ := w.writeSlowAdder("m", 1)
	w.poll(1)
	w.follower.poll()
	awaitStart()

	w.writeAdder("other", 5)
	w.follower.poll()
	w.follower.poll()
	<-w.follower.models["other"].done
	w.requireAdds("other", 5)

	w.writeAdder("m", 2)
	w.follower.poll()
	w.poll(2)
	w.requireAdds("m", 2)
}

func TestPollIgnoresFilesThatAreNoPartOfTheModel(t *testing.T) {
	w := newPolledWorld(t)
	w.writeProgram("m", 2, w.adder("m", 2))
	w.poll(2)
	for _, path := range []string{"m/2/__pycache__/a.pyc", "m/2/.model.swp", "m/.cache/a", "m/1/model", ".staging/1/model"} {
		deploy(t, filepath.Join(w.dir, path), "x")
	}
	w.poll(3)
	require.Equal(t, 1, w.loads())
}

func TestPollKeepsTheModelsOfARepositoryThatCannotBeRead(t *testing.T) {
	w := newPolledWorld(t)
	w.writeAdder("m", 1)
	w.poll(2)
	away := filepath.Join(t.TempDir(), "away")
	require.NoError(t, os.Rename(w.dir, away))
	w.poll(3)
	w.requireAdds("m", 1)
	require.NoError(t, os.Rename(away, w.dir))
	w.poll(3)
	require.Equal(t, 1, w.loads())
}

// The kubelet writes a new hidden directory, turns the link "..data" to it, and removes the old directory.
func TestPollFollowsAConfigMap(t *testing.T) {
	w := newPolledWorld(t)
	for update := range 3 {
		fresh := fmt.Sprint("..2026_", update)
		deploy(t, filepath.Join(w.dir, fresh, "m/1/model"), "#!/bin/sh\n"+w.adder("m", update))
		require.NoError(t, os.Symlink(fresh, filepath.Join(w.dir, "..data_tmp")))
		require.NoError(t, os.Rename(filepath.Join(w.dir, "..data_tmp"), filepath.Join(w.dir, "..data")))
		if update == 0 {
			require.NoError(t, os.Symlink("..data/m", filepath.Join(w.dir, "m")))
		}
		require.NoError(t, os.RemoveAll(filepath.Join(w.dir, fmt.Sprint("..2026_", update-1))))
		w.poll(3)
		w.requireAdds("m", int64(update))
		require.Equal(t, update+1, w.loads())
	}
}

func TestPollReloadsEnsemblesAfterTheirSteps(t *testing.T) {
	w := newPolledWorld(t)
	w.writeChain("a_outer", "b_inner", "step")
	w.writeChain("b_inner", "step")
	w.writeAdder("step", 1)
	w.poll(2)
	w.requireAdds("a_outer", 2)

	w.writeProgram("step", 2, w.adder("step", 10))
	w.writeChain("b_inner", "step:2")
	w.poll(3)
	w.requireAdds("a_outer", 20)
	require.Equal(t, 6, w.loads())
}

func TestPollRefusesEnsemblesThatFormACycle(t *testing.T) {
	w := newPolledWorld(t)
	w.writeChain("a", "b")
	w.writeChain("b", "a")
	w.poll(2)
	requireFault(t, w.holdError("a", ""), codes.Unavailable, "cycle")
	requireFault(t, w.holdError("b", ""), codes.Unavailable, "cycle")
}

func TestPollModeStartsWithEveryModelAndRefusesClientsLoads(t *testing.T) {
	w := newWorld(t)
	w.options.Explicit, w.options.PollInterval = false, 10*time.Millisecond
	w.writeAdder("m", 1)
	w.writeChain("chain", "m", "m")
	w.start("chain", "m")
	w.awaitReady()
	w.requireAdds("chain", 2)
	requireFault(t, w.tryLoad("m"), codes.Unavailable, "explicit")
	requireFault(t, w.Unload(t.Context(), "m", false), codes.Unavailable, "explicit")

	w.writeAdder("m", 2)
	testkit.Eventually(t, "the new model answers", func() bool {
		sum, err := w.call("chain", 0)
		return err == nil && sum == 4
	})
}

func TestPollModeExitsIfAnInitialModelFails(t *testing.T) {
	w := newWorld(t)
	w.options.Explicit, w.options.ExitOnError, w.options.PollInterval = false, true, time.Hour
	w.writeProgram("m", 1, "exit 3")
	w.start("m")
	<-w.ended
	require.ErrorContains(t, w.failure, `model "m" failed to load`)
}
