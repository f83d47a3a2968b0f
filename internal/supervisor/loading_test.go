package supervisor

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestEachVersionHasItsOwnNames(t *testing.T) {
	w := newWorld(t)
	w.writeConfig("m", "version_policy { latest { num_versions: 2 } }")
	for _, version := range []int{1, 2, 10} {
		w.writeProgram("m", version, w.adder("m", version))
	}
	w.start()
	w.mustLoad("m")

	require.Equal(t, []roster.Entry{
		{Name: "m", Version: "2", State: roster.Ready, Loaded: true},
		{Name: "m", Version: "10", State: roster.Ready, Loaded: true},
	}, w.Index())
	require.Equal(t, "10", w.version("m", "").Number)
	w.requireAdds("m", 10)
	w.requireAdds("m:10", 10)
	w.requireAdds("m:2", 2)
	w.requireAdds(w.version("m", "2").Address, 2)
	requireFault(t, w.holdError("m", "1"), codes.NotFound, `has no version "1"`)
	requireFault(t, w.holdError("other", ""), codes.NotFound, `there is no model "other"`)
}

func TestAHeldGenerationOutlastsAReload(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("m", 1)
	w.start()
	w.mustLoad("m")
	old, err := w.Hold("m", "")
	require.NoError(t, err)
	release := sync.OnceFunc(old.Release)
	defer release()
	oldProcess := w.instances(old)[0]

	w.writeAdder("m", 2)
	reload := inBackground(func() error { return w.tryLoad("m") })
	testkit.Eventually(t, "the new generation takes over", func() bool { return w.version("m", "") != old })
	w.requireAdds(w.version("m", "").Address, 2)
	w.requireAdds(old.Address, 1)
	require.NoError(t, old.Life().Err())

	release()
	require.NoError(t, <-reload)
	<-oldProcess.exited
	require.Equal(t, "exited with code 0", oldProcess.fate)
	require.Error(t, old.Life().Err())
	w.requireAdds("m", 2)
}

func TestTheOldGenerationServesDuringAReload(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("m", 1)
	w.start()
	w.mustLoad("m")

	awaitStart, finish := w.writeSlowAdder("m", 2)
	reload := inBackground(func() error { return w.tryLoad("m") })
	awaitStart()
	w.requireAdds("m", 1)
	require.Equal(t, roster.Ready, w.entry("m").State)
	require.Empty(t, w.NotReady())

	finish()
	require.NoError(t, <-reload)
	w.requireAdds("m", 2)
}

func TestARejectedReloadLeavesTheOldGeneration(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("m", 1)
	w.start()
	w.mustLoad("m")
	old := w.version("m", "")

	w.writeProgram("m", 1, "echo no weights; exit 3")
	requireFault(t, w.tryLoad("m"), codes.InvalidArgument, "exited with code 3 while loading; its last output:\nno weights")
	require.Same(t, old, w.version("m", ""))
	require.Equal(t, roster.Entry{Name: "m", Version: "1", State: roster.Ready, Loaded: true}, w.entry("m"))
	w.requireAdds("m", 1)
}

func TestAFailedInstanceFailsTheWholeLoad(t *testing.T) {
	w := newWorld(t)
	w.writeConfig("m", "instance_group { kind: KIND_CPU count: 2 }")
	w.writeProgram("m", 1, "case $TENSORDUCT_INSTANCE_NAME in *_1) exit 3; esac\n"+w.adder("m", 1))
	w.start()

	requireFault(t, w.tryLoad("m"), codes.InvalidArgument, "exited with code 3")
	requireFault(t, w.holdError("m", ""), codes.Unavailable, "failed to load")
	require.Equal(t, roster.Unavailable, w.entry("m").State)
	require.Contains(t, w.entry("m").Reason, "exited with code 3")
	w.mu.Lock()
	defer w.mu.Unlock()
	require.Empty(t, w.processes)
}

func TestAProgramMustDeclareItsDirectorysName(t *testing.T) {
	w := newWorld(t)
	w.writeProgram("m", 1, w.adder("other", 1))
	w.start()
	requireFault(t, w.tryLoad("m"), codes.InvalidArgument, `it declares the model "other", but its directory is "m"`)
}

func TestALoadGoesOnWithoutItsClient(t *testing.T) {
	w := newWorld(t)
	awaitStart, finish := w.writeSlowAdder("m", 1)
	w.start()
	ctx, leave := context.WithCancel(t.Context())
	load := inBackground(func() error { return w.Load(ctx, "m", repository.Override{}) })
	awaitStart()
	leave()
	require.ErrorIs(t, <-load, context.Canceled)
	requireFault(t, w.holdError("m", ""), codes.Unavailable, "is still loading")

	finish()
	w.requireAdds("m", 1)
}

func TestUnloadStopsAModel(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("m", 1)
	w.start()
	require.NoError(t, w.Unload(t.Context(), "m", false), "a model that is not loaded")
	require.Empty(t, w.Index())
	w.mustLoad("m")
	process := w.instances(w.version("m", ""))[0]

	require.NoError(t, w.Unload(t.Context(), "m", false))
	<-process.exited
	require.Equal(t, "exited with code 0", process.fate)
	requireFault(t, w.holdError("m", ""), codes.NotFound, "is unloaded")
	require.Equal(t, []roster.Entry{{Name: "m", Version: "1", State: roster.Unavailable, Reason: "unloaded"}}, w.Index())
	require.Empty(t, w.NotReady())

	w.mustLoad("m")
	w.requireAdds("m", 1)
}

func TestUnloadEndsALoad(t *testing.T) {
	w := newWorld(t)
	awaitStart, _ := w.writeSlowAdder("m", 1)
	w.start()
	load := inBackground(func() error { return w.tryLoad("m") })
	awaitStart()

	require.NoError(t, w.Unload(t.Context(), "m", false))
	require.ErrorContains(t, <-load, "it was unloaded")
	requireFault(t, w.holdError("m", ""), codes.NotFound, "is unloaded")
}

func TestUnloadingAnInitialModelWhileItLoadsIsNoFailure(t *testing.T) {
	w := newWorld(t)
	w.options.ExitOnError = true
	awaitStart, _ := w.writeSlowAdder("m", 1)
	w.start("m")
	awaitStart()

	require.NoError(t, w.Unload(t.Context(), "m", false))
	testkit.Eventually(t, "the load ends", func() bool { return !strings.Contains(w.NotReady(), "still loading") })
	require.Empty(t, w.NotReady())
}

func TestLoadAndUnloadNeedExplicitMode(t *testing.T) {
	w := newWorld(t)
	w.options.Explicit = false
	w.writeAdder("m", 1)
	w.start()
	require.ErrorIs(t, w.tryLoad("m"), errNotExplicit)
	require.ErrorIs(t, w.Unload(t.Context(), "m", false), errNotExplicit)
}

func TestAStoppingSupervisorWaitsForHoldsAndTakesNoMore(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("m", 1)
	w.start("m")
	w.awaitReady()
	held, err := w.Hold("m", "")
	require.NoError(t, err)
	release := sync.OnceFunc(held.Release)
	defer release()

	w.cancel()
	<-w.alive.Done()
	require.Equal(t, "it is stopping", w.NotReady())
	testkit.Eventually(t, "holds are refused", func() bool {
		another, err := w.Hold("m", "")
		if err == nil {
			another.Release()
		}
		return errors.Is(err, errStopping)
	})
	require.ErrorIs(t, w.tryLoad("m"), errStopping)
	w.requireAdds(held.Address, 1)

	release()
	<-w.ended
	require.NoError(t, w.failure)
}

func TestAHoldDoesNotOutlastTheExitTimeout(t *testing.T) {
	w := newWorld(t)
	w.options.ExitTimeout = 0
	w.writeAdder("m", 1)
	w.start("m")
	w.awaitReady()
	held, err := w.Hold("m", "")
	require.NoError(t, err)
	defer held.Release()

	w.cancel()
	<-w.ended
	require.Error(t, held.Life().Err())
}

func TestAProcessGetsNoSecondExitTimeout(t *testing.T) {
	w := newWorld(t)
	w.options.ExitTimeout = time.Hour
	w.writeProgram("m", 1, "trap '' TERM\n("+w.adder("m", 1)+")") // the shell keeps the signal from the adder
	w.start("m")
	w.awaitReady()

	close(w.overdue) // as if the doors' requests had taken the whole hour
	w.cancel()
	testkit.Eventually(t, "the process is killed", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.processes) == 0
	})
}
