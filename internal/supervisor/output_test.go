package supervisor

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOutputIsPassedOnInLabelledLines(t *testing.T) {
	var printed strings.Builder
	o := &output{label: "m_0", to: &printed}
	fmt.Fprint(o, "one\r\nt")
	fmt.Fprint(o, "wo\t\x1b[2J\nthr")
	require.Equal(t, "[m_0] one\n[m_0] two\t\\x1b[2J\n", printed.String())
	o.flush()
	require.Equal(t, "one\ntwo\t\\x1b[2J\nthr", o.tail())
}

func TestOutputKeepsLittle(t *testing.T) {
	o := &output{to: io.Discard}
	fmt.Fprint(o, strings.Repeat("x", maxLineBytes+1))
	require.Empty(t, o.partial, "a line with no end")
	fmt.Fprint(o, strings.Repeat("line\n", tailLines))
	require.Equal(t, strings.Repeat("line\n", tailLines), o.tail()+"\n")
}
