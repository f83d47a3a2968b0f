package supervisor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// largeText is too large for a snapshot to copy.
var largeText = strings.Repeat("w", maxCopiedFileBytes+1)

// modelOf writes files, by path, as the model "m" of a new repository.
func modelOf(t *testing.T, files map[string]string) *repository.Model {
	dir := t.TempDir()
	for path, contents := range files {
		deploy(t, filepath.Join(dir, "m", path), contents)
	}
	return findModel(t, dir, "m")
}

func snapshotOf(t *testing.T, files map[string]string) *snapshot {
	model := modelOf(t, files)
	s, err := takeSnapshot(model, listFiles(model))
	require.NoError(t, err)
	t.Cleanup(s.close)
	return s
}

func requireContents(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, want == string(got), "%s has %.50q", path, got)
}

func TestAListingOpensOnlyWhatIsServed(t *testing.T) {
	model := modelOf(t, map[string]string{
		"config.pbtxt": `parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/env" } }`,
		"1/model.py":   "", "2/model.py": "", "2/__pycache__/model.pyc": "", "env/bin/python": "",
	})
	require.NoError(t, os.Symlink("..", filepath.Join(model.Dir, "2/up")))
	require.NoError(t, os.Symlink("nowhere", filepath.Join(model.Dir, "dangling")))
	kinds := map[string]entryKind{}
	for _, entry := range listFiles(model) {
		kinds[entry.path] = entry.kind
	}
	require.Equal(t, map[string]entryKind{
		".": directory, "config.pbtxt": plainFile, "env": unexplored, "1": unexplored,
		"2": directory, "2/model.py": plainFile, "2/up": unexplored,
	}, kinds)
}

func TestASnapshotSeesChangesOfContentsAlone(t *testing.T) {
	s := snapshotOf(t, map[string]string{
		"config.pbtxt": "", "1/model.py": "old", "deleted": "old", "redeployed": "old", "chmodded": largeText, "replaced": largeText,
	})
	require.Empty(t, s.changes())

	deploy(t, s.original("config.pbtxt"), "max_batch_size: 1")
	deploy(t, s.original("added"), "new")
	deploy(t, s.original("redeployed"), "old")
	require.NoError(t, os.Chmod(s.original("chmodded"), 0o400))
	require.Empty(t, s.changes())

	deploy(t, s.original("1/model.py"), "new")
	deploy(t, s.original("replaced"), strings.ToUpper(largeText))
	require.NoError(t, os.Remove(s.original("deleted")))
	require.ElementsMatch(t, []string{"1/model.py", "deleted", "replaced"}, s.changes())
}

func TestASnapshotRestoresWhatWasLoaded(t *testing.T) {
	s := snapshotOf(t, map[string]string{
		"1/model.py": "old", "deleted": "gone", "replaced": largeText, "untouched": largeText, "../shared/words": "beside",
	})
	deploy(t, s.original("1/model.py"), "newer")
	deploy(t, s.original("replaced"), "newer")
	deploy(t, s.original("added"), "newer")
	require.NoError(t, os.Remove(s.original("deleted")))

	dir, err := s.restore(t.TempDir(), s.changes())
	require.NoError(t, err)
	requireContents(t, filepath.Join(dir, "1/model.py"), "old")
	requireContents(t, filepath.Join(dir, "deleted"), "gone")
	requireContents(t, filepath.Join(dir, "replaced"), largeText)
	requireContents(t, filepath.Join(dir, "../shared/words"), "beside")
	require.NoFileExists(t, filepath.Join(dir, "added"))
	target, err := os.Readlink(filepath.Join(dir, "untouched"))
	require.NoError(t, err)
	require.Equal(t, s.original("untouched"), target)
}

func TestALargeFileThatIsWrittenInPlaceCannotBeRestored(t *testing.T) {
	s := snapshotOf(t, map[string]string{"1/model.py": "", "weights": largeText})
	require.NoError(t, os.WriteFile(s.original("weights"), []byte("newer"), 0o600))
	_, err := s.restore(t.TempDir(), s.changes())
	require.ErrorContains(t, err, "load the model again")
}
