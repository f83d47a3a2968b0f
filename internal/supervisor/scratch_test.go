package supervisor

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// useScratch points $TMPDIR at a directory that does not exist yet, as if a cleaner had removed it.
func useScratch(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "tmp")
	t.Setenv("TMPDIR", dir)
	return dir
}

func requireEmptyDirectory(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestANamelessFileIsOutOfACleanersReach(t *testing.T) {
	scratch := useScratch(t)
	file, err := namelessFile()
	require.NoError(t, err)
	defer file.Close()
	requireEmptyDirectory(t, scratch)
}

func TestAFolderIsRemovedWithItsReadOnlyDirectories(t *testing.T) {
	scratch := useScratch(t)
	f, err := newFolder("test-")
	require.NoError(t, err)
	deploy(t, filepath.Join(f.path, "locked/file"), "")
	require.NoError(t, os.Chmod(filepath.Join(f.path, "locked"), 0o500))
	f.remove()
	requireEmptyDirectory(t, scratch)
}

func TestAFolderSparesAnotherDirectoryOfTheSameName(t *testing.T) {
	useScratch(t)
	f, err := newFolder("test-")
	require.NoError(t, err)
	require.NoError(t, os.Remove(f.path))
	deploy(t, filepath.Join(f.path, "theirs"), "")
	f.remove()
	require.FileExists(t, filepath.Join(f.path, "theirs"))
}

func TestABundleIsUnpackedAgainIfAFileHasGone(t *testing.T) {
	scratch := useScratch(t)
	b := &bundle{prefix: "test-", unpack: func(dir string) error { return os.WriteFile(filepath.Join(dir, "file"), nil, 0o600) }}
	use := func() (string, func()) {
		dir, done, err := b.use()
		require.NoError(t, err)
		require.FileExists(t, filepath.Join(dir, "file"))
		return dir, done
	}
	first, done := use()
	done()
	again, doneWithFirst := use()
	require.Equal(t, first, again)

	require.NoError(t, os.Remove(filepath.Join(first, "file")))
	second, doneWithSecond := use()
	require.DirExists(t, first, "a process still uses the first copy")
	doneWithFirst()
	require.NoDirExists(t, first)

	b.close()
	require.DirExists(t, second)
	doneWithSecond()
	requireEmptyDirectory(t, scratch)
}

func TestAFailedUnpackingLeavesNothing(t *testing.T) {
	scratch := useScratch(t)
	b := &bundle{prefix: "test-", unpack: func(dir string) error {
		deploy(t, filepath.Join(dir, "half"), "")
		return io.ErrUnexpectedEOF
	}}
	_, _, err := b.use()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	requireEmptyDirectory(t, scratch)
}

func TestModelsShareAPackedEnvironmentThatOutlastsItsFile(t *testing.T) {
	model := modelOf(t, map[string]string{
		"config.pbtxt": `parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/env.tar" } }`,
		"1/model.py":   "", "unpacked/bin/python": "",
	})
	require.NoError(t, exec.Command("tar", "-cf", model.Environment(), "-C", filepath.Join(model.Dir, "unpacked"), "bin").Run())
	scratch := useScratch(t)
	runtime := newPythonRuntime("unused")
	locate := func(i *interpreter) string {
		var cleanup cleanups
		defer cleanup.run()
		program, _, err := i.locate(&cleanup)
		require.NoError(t, err)
		return program
	}
	first, second := runtime.interpreterFor(t.Context(), model), runtime.interpreterFor(t.Context(), model)
	program := locate(first)
	require.Equal(t, program, locate(second))
	first.release()
	require.FileExists(t, program)

	require.NoError(t, os.Remove(model.Environment()))
	require.NoError(t, os.RemoveAll(scratch))
	require.FileExists(t, locate(second))
	second.release()
	requireEmptyDirectory(t, scratch)
}
