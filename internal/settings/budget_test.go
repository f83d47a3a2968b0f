package settings

import (
	"math"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/shm"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int{
		"1": 1, "4096": 4096, "12 B": 12, "2k": 2000, "512MiB": 512 << 20, " 1.5 GB ": 1_500_000_000, "2Gi": 2 << 30, "1tib": 1 << 40,
	} {
		size, err := ParseSize(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, size, text)
	}
	for _, text := range []string{"", "0", "-1", "0.5", "1e9", "MiB", "1iB", "1 PB", "1,5G", "9999999TiB"} {
		_, err := ParseSize(text)
		assert.ErrorContains(t, err, "is not a positive size", text)
	}
}

func TestFormatSize(t *testing.T) {
	for size, want := range map[uint64]string{
		0: "0 B", 1023: "1023 B", 1024: "1 KiB", 602112: "588 KiB", 1<<20 - 1: "1 MiB", 3 << 29: "1.5 GiB", math.MaxUint64: "16 EiB",
	} {
		assert.Equal(t, want, FormatSize(size))
	}
}

func TestCgroupLimit(t *testing.T) {
	for name, c := range map[string]struct {
		membership string
		files      map[string]string
		want       int
	}{
		"none":       {"", nil, math.MaxInt},
		"unlimited":  {"0::/a\n", map[string]string{"a/memory.max": "max\n"}, math.MaxInt},
		"container":  {"0::/\n", map[string]string{"memory.max": "100\n"}, 100},
		"parent":     {"0::/a/b\n", map[string]string{"a/b/memory.max": "300\n", "a/memory.max": "200\n", "c/memory.max": "1\n"}, 200},
		"version 1":  {"3:cpu:/c\n2:memory:/a\n", map[string]string{"memory/a/memory.limit_in_bytes": "400\n", "c/memory.max": "1\n"}, 400},
		"co-mounted": {"2:cpu,memory:/a\n", map[string]string{"memory/memory.limit_in_bytes": "500\n"}, 500},
	} {
		files := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.membership)}}
		for path, text := range c.files {
			files["sys/fs/cgroup/"+path] = &fstest.MapFile{Data: []byte(text)}
		}
		root := t.TempDir()
		require.NoError(t, os.CopyFS(root, files))
		assert.Equal(t, c.want, cgroupLimit(root), name)
	}
}

func TestBudgetFromEnvironment(t *testing.T) {
	t.Setenv(BudgetVariable, "3MiB")
	budget, err := budgetFromEnvironment()
	require.NoError(t, err)
	assert.Equal(t, 3<<20, budget.Limit())

	t.Setenv(BudgetVariable, "plenty")
	_, err = budgetFromEnvironment()
	assert.ErrorContains(t, err, `TENSORDUCT_BUDGET: "plenty"`)
	assert.Equal(t, codes.InvalidArgument, fault.Code(err))

	t.Setenv(BudgetVariable, "")
	budget, err = budgetFromEnvironment()
	require.NoError(t, err)
	assert.Greater(t, budget.Limit(), 16<<20)
}

func TestResolveBudget(t *testing.T) {
	t.Setenv(BudgetVariable, "")
	shared, err := Default().ResolveBudget("stub")
	require.NoError(t, err)
	assert.Equal(t, "TENSORDUCT_BUDGET in the stub's environment, or stub.WithBudget", shared.Setting)
	again, err := Default().ResolveBudget("backend")
	require.NoError(t, err)
	assert.Same(t, shared.Budget, again.Budget)

	own := shm.NewBudget(1)
	memory, err := Settings{Budget: own}.ResolveBudget("backend")
	require.NoError(t, err)
	assert.Equal(t, Memory{own, Alone, "backend.WithBudget"}, memory)
}

func TestOverdraft(t *testing.T) {
	const memory = 1000
	for name, c := range map[string]struct{ budget, doors, want int }{
		"a small budget":        {100, 50, 100},
		"a daemon's default":    {10 * daemonBudgetPercent, 5 * daemonBudgetPercent, 300},
		"a library's default":   {10 * libraryBudgetPercent, 0, 250},
		"nearly all the memory": {800, 400, 200},
	} {
		assert.Equal(t, c.want, overdraft(c.budget, c.doors, memory), name)
	}
}

func TestTheDefaultsLeaveAFifthOfTheMemory(t *testing.T) {
	t.Setenv(BudgetVariable, "")
	t.Cleanup(func() { daemonBudget = nil })
	d, err := ShareBudget(0)
	require.NoError(t, err)
	assert.Less(t, d.BudgetBytes+d.OverdraftBytes+d.DoorBytes, machineMemory()/5*4)
	library, err := budgetFromEnvironment()
	require.NoError(t, err)
	assert.Less(t, library.Limit()+library.Overdraft(), machineMemory()/5*4)
}
