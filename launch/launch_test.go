package launch_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/testkit"
	"github.com/tensorduct/tensorduct/launch"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// TestMain also plays the programs that the tests start.
func TestMain(m *testing.M) {
	_ = os.Setenv("TENSORDUCT_PYTHON", os.Getenv("TENSORDUCT_TEST_PYTHON"))
	switch os.Args[len(os.Args)-1] {
	case "as-stub":
		model := stub.Model{Name: "own name", Outputs: []tensor.Spec{{Name: "pid", DataType: tensor.Int64}}}
		panic(stub.Serve(context.Background(), model, func(call stub.Call) error {
			return call.SetOutput("pid", tensor.FromSlice("", []int64{int64(os.Getpid())}))
		}))
	case "as-parent":
		model, err := launch.Start(context.Background(), "testdata/models.py:Parent")
		if err != nil {
			panic(err)
		}
		fmt.Println(pids(model))
		time.Sleep(time.Hour)
	}
	os.Exit(m.Run())
}

func pids(model *backend.Model, inputs ...tensor.Tensor) ([]int64, error) {
	outputs, err := model.Infer(context.Background(), inputs)
	if err != nil {
		return nil, err
	}
	return tensor.View[int64](outputs[0])
}

func hasEnded(pid any) bool {
	stat, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/stat"))
	return err != nil || bytes.Contains(stat, []byte(") Z "))
}

// ownTempDir returns a function that reports whether the test's new TMPDIR is empty.
func ownTempDir(t *testing.T) (isEmpty func() bool) {
	dir := filepath.Dir(testkit.Socket(t))
	t.Setenv("TMPDIR", dir)
	return func() bool {
		entries, err := os.ReadDir(dir)
		return err == nil && len(entries) == 0
	}
}

func TestAHungPythonFunctionIsReplacedAndCloseLeavesNothing(t *testing.T) {
	isEmpty := ownTempDir(t)
	var output bytes.Buffer
	model, err := launch.Start(t.Context(), "testdata/models.py:nap",
		launch.WithExecuteTimeout(time.Second), launch.WithEnv("PLACE=a hammock"), launch.WithOutput(&output))
	require.NoError(t, err)
	defer model.Close()
	assert.Equal(t, "declared name", model.Metadata().Name)

	nap := func(seconds int64) ([]int64, error) {
		return pids(model, tensor.FromSlice("seconds", []int64{seconds}))
	}
	first, err := nap(0)
	require.NoError(t, err)
	_, err = nap(600)
	require.ErrorContains(t, err, "a call outlasted --execute-timeout of 1s")
	second, err := nap(0)
	require.NoError(t, err)
	assert.NotEqual(t, first, second)

	model.Close()
	assert.True(t, hasEnded(second[0]))
	assert.True(t, isEmpty())
	assert.Contains(t, output.String(), "[nap_0_0] napping in a hammock\n")
}

func TestAProgramNamesItsOwnModel(t *testing.T) {
	model, err := launch.Start(t.Context(), os.Args[0], launch.WithArgs("as-stub"), launch.WithInstances(3))
	require.NoError(t, err)
	defer model.Close()
	assert.Equal(t, "own name", model.Metadata().Name)
	pid, err := pids(model)
	require.NoError(t, err)
	model.Close()
	assert.True(t, hasEnded(pid[0]))
}

func TestAFolderRunsAsInARepository(t *testing.T) {
	model, err := launch.Start(t.Context(), "../examples/models/shout")
	require.NoError(t, err)
	defer model.Close()
	text, err := tensor.FromStrings("text", []string{"four"}, 1)
	require.NoError(t, err)
	outputs, err := model.Infer(t.Context(), []tensor.Tensor{text}, "length")
	require.NoError(t, err)
	lengths, err := tensor.View[int32](outputs[0])
	require.NoError(t, err)
	assert.Equal(t, []int32{4}, lengths)
}

func TestAFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	isEmpty := ownTempDir(t)
	for target, reason := range map[string]string{
		"testdata/models.py:Broken":            `in __init__\n +raise FileNotFoundError.*\n(.*\n)?FileNotFoundError: no weights$`,
		"testdata/models.py":                   "has the models nap, Parent, Broken; choose one",
		"testdata/absent.py":                   "there is no file",
		"absent":                               "there is no folder or program",
		"testdata":                             "it has no version to serve",
		"false":                                "exited with code 1",
		"../examples/pipeline/models/pipeline": "is an ensemble",
	} {
		_, err := launch.Start(t.Context(), target, launch.WithOutput(new(bytes.Buffer)))
		require.Error(t, err, target)
		assert.Regexp(t, reason, err.Error())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := launch.Start(ctx, "sleep", launch.WithArgs("600"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.True(t, isEmpty())
}

func TestAKilledParentLeavesNothing(t *testing.T) {
	isEmpty := ownTempDir(t)
	parent := testkit.Start(t, "", os.Args[:1], "as-parent")
	report := regexp.MustCompile(`\[(\d+) (\d+)\] <nil>`)
	testkit.Eventually(t, "the model has answered", func() bool { return report.MatchString(parent.Output()) })
	require.False(t, isEmpty())
	parent.Kill()
	found := report.FindStringSubmatch(parent.Output())
	testkit.Eventually(t, "nothing is left", func() bool { return hasEnded(found[1]) && hasEnded(found[2]) && isEmpty() })
}

func TestLibrariesImportNoMoreThanTheyNeed(t *testing.T) {
	for packages, unwanted := range map[string]string{
		"../backend ../stub ../stub/stubtest": `cobra|prometheus|internal/(door|supervisor|repository)|tensorduct/python`,
		".":                                   `cobra|internal/door`,
	} {
		imports, err := exec.Command("go", append([]string{"list", "-deps"}, strings.Fields(packages)...)...).Output()
		require.NoError(t, err)
		assert.Empty(t, regexp.MustCompile(unwanted).FindAllString(string(imports), -1), packages)
	}
}
