package testkit

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// BuildC compiles a program of core/tests, such as "stub", once, and returns the command that
// runs it. core/tests/build says how TENSORDUCT_TEST_C picks a sanitizer or another processor.
func BuildC(t testing.TB, program string) []string {
	t.Helper()
	build, _ := builds.LoadOrStore("core/tests/"+program, sync.OnceValues(func() (string, error) {
		goMod, err := exec.Command("go", "env", "GOMOD").Output()
		if err != nil {
			return "", err
		}
		var complaints bytes.Buffer
		script := exec.Command(filepath.Join(filepath.Dir(string(goMod)), "core/tests/build"), program)
		script.Stderr = &complaints
		lines, err := script.Output()
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, &complaints)
		}
		return string(lines), nil
	}))
	lines, err := build.(func() (string, error))()
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(lines), "\n")
}

// StartC is [Start] for a program of core/tests. The test fails if a sanitizer reports anything.
func StartC(t testing.TB, socket, program string, args ...string) *Process {
	t.Helper()
	p := Start(t, socket, BuildC(t, program), args...)
	t.Cleanup(func() { RequireNoFinding(t, p.Output()) })
	return p
}

// RequireNoFinding fails the test if a C program's output has a sanitizer's report.
func RequireNoFinding(t testing.TB, output string) {
	t.Helper()
	require.NotRegexp(t, `Sanitizer|: runtime error: `, output)
}
