package access

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASecretIsReadAsEditorsSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	for _, saved := range []string{"a=b", "a=b\n\n", "a=b \r\n", "\uFEFFa=b\r\n", "\xff\xfea\x00=\x00b\x00\r\x00\n\x00"} {
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		rules := Rules{}
		require.NoError(t, rules.AddFromFile("health:key="+path), "%q", saved)
		require.True(t, rules[Health].Admits("a=b"), "%q", saved)
	}
	for _, saved := range []string{"", "\n", "\uFEFF\r\n", "a\nb\n"} {
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		require.ErrorContains(t, Rules{}.AddFromFile("health:key="+path), "is empty, or cannot be sent", "%q", saved)
	}
}
