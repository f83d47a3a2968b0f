package badpeer

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestThePythonHeapAgainstAModel(t *testing.T) {
	steps := strconv.Itoa(min(10*cases(t), 20000))
	p := testkit.Start(t, "", python(t, "peer/heap_model.py"), strconv.Itoa(setting(t, "SEED", 1)), steps)
	assert.Zero(t, p.Wait(t))
	assert.Contains(t, p.Output(), "agreed for "+steps+" steps")
}
