package settings

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLimitYieldsToADeadline(t *testing.T) {
	limited, cancel := Limit(t.Context(), 0)
	defer cancel()
	assert.ErrorIs(t, limited.Err(), context.DeadlineExceeded)

	own, cancelOwn := context.WithTimeout(t.Context(), time.Hour)
	defer cancelOwn()
	limited, cancel = Limit(own, 0)
	cancel()
	assert.NoError(t, limited.Err())
}
