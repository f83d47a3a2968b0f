package repository

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
)

const (
	labelled = `input { name: "x" data_type: TYPE_FP32 dims: 3 }
output { name: "y" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
`
	warmed = labelled + `model_warmup { name: "w" batch_size: 1
inputs { key: "x" value { data_type: TYPE_FP32 dims: 3 input_data_file: "x.bin" } } }`
	packed  = labelled + `parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/env.tar.gz" } }`
	pointer = lfsSignature + "v1\noid sha256:0123\nsize 12\n"

	// What a path in a tree may be, besides a file's text.
	absent    = "<absent>"
	directory = "<directory>"
	pipe      = "<pipe>"
	linkTo    = "<link>"
)

type tree map[string]string

func (files tree) write(t *testing.T, root string) {
	t.Helper()
	for name, content := range files {
		if content == absent {
			continue
		}
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch target, isLink := strings.CutPrefix(content, linkTo); {
		case isLink:
			require.NoError(t, os.Symlink(target, path))
		case content == directory:
			require.NoError(t, os.MkdirAll(path, 0o755))
		case content == pipe:
			require.NoError(t, unix.Mkfifo(path, 0o644))
		default:
			require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
}

// sound writes a repository with the model "m", less some changes to its directory.
func sound(t *testing.T, changes tree) (root string) {
	t.Helper()
	files := tree{"config.pbtxt": labelled, "labels.txt": "ant\nbee\ncat\n", "1/model.py": ""}
	for name, content := range changes {
		files[name] = content
	}
	root = t.TempDir()
	files.write(t, filepath.Join(root, "m"))
	return root
}

func only(t *testing.T, root string) *Model {
	t.Helper()
	models, err := Scan([]string{root}, Host{})
	require.NoError(t, err)
	require.Len(t, models, 1)
	return models[0]
}

func utf16(t *testing.T, text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestEveryLineEndEndsAComment(t *testing.T) {
	const config = "# caf\xe9's \"model\"\nmax_batch_size: 4 # rows\n" + labelled +
		`parameters { key: "#\"#" value { string_value: '"# ' } } # the end`
	for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
		m := only(t, sound(t, tree{"config.pbtxt": strings.ReplaceAll(config, "\n", end)}))
		require.NoError(t, m.Err())
		assert.EqualValues(t, 4, m.Config.GetMaxBatchSize())
		assert.Equal(t, `"# `, m.Config.GetParameters()[`#"#`].GetStringValue())

		m = only(t, sound(t, tree{"config.pbtxt": "# one" + end + end + "typo: 1"}))
		assert.ErrorContains(t, m.Err(), "(line 3:1): unknown field: typo")
	}
	m := only(t, sound(t, tree{"config.pbtxt": "parameters { key: 'k' value { string_value: 'a\rb' } }"}))
	assert.Equal(t, "a\rb", m.Config.GetParameters()["k"].GetStringValue())
}

func TestLabelsAsPeopleSaveThem(t *testing.T) {
	const clean = "ant\nbig bée\ncat\n"
	for _, text := range []string{
		clean, "ant\nbig bée\ncat", "ant \nbig bée\t\ncat\n\n \n", "ant\r\nbig bée\r\ncat\r\n\x1a", "ant\rbig bée\rcat\r",
		"ant\r\r\nbig bée\r\r\ncat\r\r\n", "\uFEFFant\n\uFEFFbig bée\ncat\n",
		utf16(t, clean, unicode.LittleEndian, unicode.UseBOM), utf16(t, clean, unicode.BigEndian, unicode.UseBOM),
	} {
		m := only(t, sound(t, tree{"labels.txt": text}))
		require.NoError(t, m.Err())
		assert.Empty(t, m.Warnings, "%q", text)
		assert.Equal(t, []string{"ant", "big bée", "cat"}, m.Labels["y"], "%q", text)
	}
	m := only(t, sound(t, tree{"labels.txt": "ant\n\ncat\n"}))
	assert.Equal(t, []string{"ant", "", "cat"}, m.Labels["y"])
	assert.Empty(t, m.Warnings)

	m = only(t, sound(t, tree{"config.pbtxt": strings.Replace(labelled, "labels.txt", "../all.txt", 1), "../all.txt": "a\nb\nc"}))
	assert.Equal(t, []string{"a", "b", "c"}, m.Labels["y"])
}

func TestDoubtfulLabelsAreNamedAndTheModelLoads(t *testing.T) {
	for _, c := range []struct {
		text, warning string
		labels        []string
	}{
		{"ant\r\nb\xe9e\r\ncat", `line 2, "b\xe9e", is not UTF-8; save the file as UTF-8`, []string{"ant", "b\xe9e", "cat"}},
		{utf16(t, "ant\nbee\ncat", unicode.LittleEndian, unicode.IgnoreBOM), "line 1 has a NUL byte", nil},
		{"ant\nbee\n\x00\x00\x00", "line 3 has a NUL byte", nil},
		{pointer, "run git lfs pull", nil},
		{"\nant\nbee\ncat", "line 1 is blank, and counts as class 0", []string{"", "ant", "bee", "cat"}},
		{"name\nant\nbee\ncat", "4 lines for 3 classes", []string{"name", "ant", "bee", "cat"}},
		{"ant,bee,cat", "1 lines for 3 classes", []string{"ant,bee,cat"}},
	} {
		m := only(t, sound(t, tree{"labels.txt": c.text}))
		require.NoError(t, m.Err())
		require.Len(t, m.Warnings, 1)
		assert.Contains(t, m.Warnings[0], filepath.Join(m.Dir, "labels.txt"))
		assert.Contains(t, m.Warnings[0], c.warning)
		assert.Equal(t, c.labels, m.Labels["y"])
	}
}

func TestAFileThatCannotBeReadFailsTheLoadByName(t *testing.T) {
	for name, config := range map[string]string{
		"config.pbtxt": labelled, "labels.txt": labelled, "1/model.py": labelled, "warmup/x.bin": warmed, "env.tar.gz": packed,
		"1/model": `backend: "executable"`,
	} {
		causes := map[string]string{
			pipe:                         "is a pipe",
			linkTo + "/dev/zero":         "a device",
			linkTo + "gone":              `is a link to "gone", which cannot be followed: no such file`,
			linkTo + filepath.Base(name): "too many levels",
		}
		if name != "env.tar.gz" {
			causes[directory] = "is a directory, not a file"
		}
		if name != "config.pbtxt" {
			causes[absent] = "there is no file"
		}
		if name != "labels.txt" && name != "warmup/x.bin" {
			causes[pointer] = "is a Git LFS pointer"
		}
		for content, cause := range causes {
			files := tree{"config.pbtxt": config, "1": directory}
			files[name] = content
			m := only(t, sound(t, files))
			require.Len(t, m.Faults, 1, "%s as %s", name, content)
			assert.Contains(t, m.Faults[0], filepath.Join(m.Dir, name))
			assert.Contains(t, m.Faults[0], cause)
			assert.Empty(t, m.Warnings)
		}
	}
}

func TestAMistakeThatFailsTheLoadIsExplained(t *testing.T) {
	for want, files := range map[string]tree{
		`config.pbtxt: line 3, "name: 'caf\xe9'", is not UTF-8`: {"config.pbtxt": labelled + "name: 'caf\xe9'"},
		"config.pbtxt: line 1 has a NUL byte":                   {"config.pbtxt": utf16(t, labelled, unicode.LittleEndian, unicode.IgnoreBOM)},
		"the limit is 4194304":                                  {"config.pbtxt": strings.Repeat(" ", maxConfigBytes+1)},
		`but there is "Labels.TXT"; rename it`:                  {"labels.txt": absent, "Labels.TXT": "ant"},
		`but there is "model.py.txt"; rename it`:                {"1/model.py": absent, "1/model.py.txt": ""},
		`x.bin" has 3 bytes, fewer than 12`:                     {"config.pbtxt": warmed, "warmup/x.bin": "abc"},
		"it needs chmod +x":                                     {"config.pbtxt": `backend: "executable"`, "1/model": "#!/bin/sh"},
		`v1" is not served`:                                     {"1/model.py": absent, "v1/model.py": ""},
		`Config.pbtxt" is not read`:                             {"config.pbtxt": absent, "1/model.py": absent, "Config.pbtxt": ""},
	} {
		assert.ErrorContains(t, only(t, sound(t, files)).Err(), want)
	}
}

func TestWhatIsPassedOverIsNamed(t *testing.T) {
	for name, content := range (tree{
		"02": directory, "v2": directory, "2.0": directory, "2 copy": directory, "version_2": directory,
		"2": linkTo + "gone", "3": "../releases/3", "weights.bin": pointer, "1/weights.bin": linkTo + "gone",
		"Config.pbtxt": labelled, "config.pbtxt.txt": labelled, "config.pbtx": labelled, "m.pbtxt": labelled, "config.pbtxt": "",
	}) {
		files := tree{"config.pbtxt": absent}
		files[name] = content
		m := only(t, sound(t, files))
		require.NoError(t, m.Err())
		assert.Equal(t, []int64{1}, m.Versions)
		require.Len(t, m.Warnings, 1, name)
		assert.Contains(t, m.Warnings[0], filepath.Join(m.Dir, name))
	}
}

func TestWhatToolsLeaveBesideModelsIsNoMatter(t *testing.T) {
	root := t.TempDir()
	tree{
		// As Kubernetes mounts a ConfigMap.
		"..2026_01_01/m/config.pbtxt": warmed, "..2026_01_01/m/1/model.py": "", "..2026_01_01/m/warmup/x.bin": "twelve bytes",
		"..2026_01_01/m/..data/labels.txt": "a\nb\nc", "..2026_01_01/m/labels.txt": linkTo + "..data/labels.txt",
		"..data": linkTo + "..2026_01_01", "m": linkTo + "..data/m",

		"__MACOSX/m/._config.pbtxt": "", ".ipynb_checkpoints": directory, "lost+found": directory, "@eaDir": directory,
		"System Volume Information": directory, "README.md": "", "pipe": pipe, ".#lock": linkTo + "gone",
		"..2026_01_01/m/__pycache__": directory, "..2026_01_01/m/config.json": "{}", "..2026_01_01/m/3d_tools": directory,
	}.write(t, root)
	m := only(t, root)
	require.NoError(t, m.Err())
	assert.Empty(t, m.Warnings)
	assert.Equal(t, []string{"a", "b", "c"}, m.Labels["y"])
}

func TestABrokenLinkToAModelIsNamedAndTheOthersLoad(t *testing.T) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	root := sound(t, tree{"../other": linkTo + "/not/mounted"})
	require.NoError(t, only(t, root).Err())
	assert.Contains(t, logged.String(), `other\" is a link to \"/not/mounted\"`)
	_, err := Find([]string{root}, "other", Host{}, Override{})
	assert.ErrorContains(t, err, `other" is a link to "/not/mounted"`)
}

func TestNamesThatAreNotWhatTheySeem(t *testing.T) {
	root := t.TempDir()
	tree{"caf\xe9/1/model.py": ""}.write(t, root)
	m := only(t, root)
	assert.ErrorContains(t, m.Err(), `"caf\xe9" is not UTF-8`)
	names, err := Names([]string{root})
	require.NoError(t, err)
	assert.Equal(t, []string{"caf\uFFFD"}, names)
	found, err := Find([]string{root}, names[0], Host{}, Override{})
	require.NoError(t, err)
	assert.Equal(t, m.Faults, found.Faults)

	root = filepath.Join(t.TempDir(), "mod\xe8les")
	tree{"m/1/model.py": ""}.write(t, root)
	assert.ErrorContains(t, only(t, root).Err(), `mod\xe8les/m" is not UTF-8`)
	tree{"m/config.pbtxt": "typo"}.write(t, root)
	assert.True(t, utf8.ValidString(only(t, root).Err().Error()))

	root = t.TempDir()
	tree{"cafe\u0301/1/model.py": "", "cafe\u0301/config.pbtxt": "name: 'caf\u00e9'"}.write(t, root)
	assert.ErrorContains(t, only(t, root).Err(), `name is "caf\u00e9", but the directory is "cafe\u0301"`)
}

func TestWhatTheUserMayNotReadIsNamed(t *testing.T) {
	runtime.LockOSThread() // for good, since the thread's user changes
	for _, name := range []string{"", "config.pbtxt", "labels.txt", "1", "1/model.py"} {
		root := sound(t, nil)
		require.NoError(t, os.Chmod(filepath.Dir(root), 0o755))
		require.NoError(t, filepath.WalkDir(root, func(path string, _ os.DirEntry, _ error) error { return os.Chmod(path, 0o755) }))
		path := filepath.Join(root, "m", name)
		require.NoError(t, os.Chmod(path, 0))

		_ = unix.Setfsuid(65534) // root may read anything; for another user this changes nothing
		models, err := Scan([]string{root}, Host{})
		_ = unix.Setfsuid(os.Geteuid())

		require.NoError(t, os.Chmod(path, 0o755))
		require.NoError(t, err)
		assert.ErrorContains(t, models[0].Err(), path)
		assert.ErrorContains(t, models[0].Err(), "permission denied")
	}
}
