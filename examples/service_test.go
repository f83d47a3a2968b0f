package examples

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestTheServiceAnswersWithItsPythonModel(t *testing.T) {
	command := testkit.Build(t, "examples/service", "")
	t.Setenv("TENSORDUCT_PYTHON", os.Getenv("TENSORDUCT_TEST_PYTHON"))
	service := testkit.Start(t, "", command, "-address=127.0.0.1:0", "-model=service/outliers.py")
	announcement := regexp.MustCompile(`serving on (\S+)\n`)
	testkit.Eventually(t, "the service listens", func() bool { return announcement.MatchString(service.Output()) })

	post := func(body string) (int, string) {
		url := "http://" + announcement.FindStringSubmatch(service.Output())[1] + "/outliers"
		response, err := http.Post(url, "application/json", strings.NewReader(body))
		require.NoError(t, err)
		defer func() { assert.NoError(t, response.Body.Close()) }()
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(text)
	}
	code, text := post("[1, 2, 3, 4, 100]")
	assert.Equal(t, http.StatusOK, code)
	assert.JSONEq(t, "[2, 1, 0, 1, 97]", text)
	code, text = post("[1]")
	assert.Equal(t, http.StatusBadRequest, code)
	assert.Contains(t, text, "send at least 3 values")
}
