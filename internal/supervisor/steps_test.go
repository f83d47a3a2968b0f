package supervisor

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/stub"
)

func TestAnEnsembleLoadsItsSteps(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("a", 1)
	w.writeAdder("b", 10)
	w.writeChain("inner", "a", "b")
	w.writeChain("outer", "inner", "a")
	w.start()
	w.mustLoad("outer")
	w.requireAdds("outer", 12)
	require.True(t, w.version("outer", "").Ready())
}

func TestAnInitialEnsembleWaitsForItsSteps(t *testing.T) {
	w := newWorld(t)
	w.options.Explicit = false
	awaitStart, finish := w.writeSlowAdder("a", 1)
	w.writeChain("chain", "a")
	w.start("chain", "a")
	awaitStart()
	require.Equal(t, roster.Loading, w.entry("chain").State)
	finish()
	w.awaitReady()
	w.requireAdds("chain", 1)
}

func TestAStepMayBeIndependent(t *testing.T) {
	w := newWorld(t)
	w.writeChain("chain", "free")
	w.start()
	ctx, stop := context.WithCancel(t.Context())
	served := inBackground(func() error { return serveAdder(ctx, "free", "7", stub.WithSocket(w.Socket)) })
	defer stop()
	w.requireAdds("free", 7)
	w.mustLoad("chain")
	w.requireAdds("chain", 7)
	require.Empty(t, w.NotReady())

	stop()
	require.NoError(t, <-served)
	testkit.Eventually(t, "the step is missed", func() bool { return w.NotReady() == `model "chain" has a step "free" that is not loaded` })
}

func TestEnsemblesThatFormACycleAreRefused(t *testing.T) {
	w := newWorld(t)
	w.writeChain("a", "b")
	w.writeChain("b", "a")
	w.start()
	requireFault(t, w.tryLoad("a"), codes.InvalidArgument, "the ensembles form a cycle: a -> b -> a")
}

func TestAFailedEnsembleUnloadsTheStepsThatItLoaded(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("good", 1)
	w.writeProgram("bad", 1, "exit 1")
	w.writeChain("chain", "good", "bad")
	w.start()
	requireFault(t, w.tryLoad("chain"), codes.InvalidArgument, `step 2: model "bad" failed to load`)
	testkit.Eventually(t, "the good step is unloaded", func() bool { return w.entry("good").Reason == "unloaded" })
}

func TestUnloadingDependentsSparesStepsThatAreStillWanted(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"named", "shared", "own"} {
		w.writeAdder(name, 1)
	}
	w.writeChain("chain", "named", "shared", "own")
	w.writeChain("other", "shared")
	w.start()
	for _, name := range []string{"named", "chain", "other"} {
		w.mustLoad(name)
	}

	require.NoError(t, w.Unload(t.Context(), "chain", true))
	testkit.Eventually(t, "the chain's own step is unloaded", func() bool { return !w.entry("own").Loaded })
	w.requireAdds("other", 1)
	require.NoError(t, w.Unload(t.Context(), "other", true))
	testkit.Eventually(t, "the shared step is unloaded", func() bool { return !w.entry("shared").Loaded })
	require.True(t, w.entry("named").Loaded)
}

func TestAnEnsembleIsUnavailableWithoutAStep(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("a", 1)
	w.writeChain("chain", "a:1")
	w.start()
	w.mustLoad("chain")

	require.NoError(t, w.Unload(t.Context(), "a", false))
	requireFault(t, w.holdError("chain", ""), codes.Unavailable, `needs model "a", which is not loaded`)
	require.Equal(t, `it has a step "a" that is not loaded`, w.entry("chain").Reason)

	w.mustLoad("a")
	require.True(t, w.version("chain", "").Ready())

	w.writeProgram("a", 2, w.adder("a", 2))
	w.mustLoad("a")
	requireFault(t, w.holdError("chain", ""), codes.Unavailable, `needs version 1 of model "a"`)
}

func TestLoadingAnEnsembleReloadsOnlyItsChangedSteps(t *testing.T) {
	w := newWorld(t)
	w.writeAdder("same", 1)
	w.writeAdder("changed", 10)
	w.writeAdder("overridden", 100)
	w.writeChain("chain", "same", "changed", "overridden")
	w.start()
	require.NoError(t, w.Load(t.Context(), "overridden", repository.Override{Config: `{"backend": "executable"}`}))
	w.mustLoad("chain")
	same := w.version("same", "")

	w.writeAdder("changed", 20)
	w.writeAdder("overridden", 200)
	w.mustLoad("chain")
	w.requireAdds("chain", 121)
	require.Same(t, same, w.version("same", ""))

	w.writeProgram("changed", 1, "exit 1")
	requireFault(t, w.tryLoad("chain"), codes.InvalidArgument, `a step of ensemble "chain"`)
	w.requireAdds("chain", 121)
}
