package door

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// A gRPC client's own timer races with the door's answer, so only a test here can see that answer every time.
func TestADeadlineThatPassesWhileAModelIsOpened(t *testing.T) {
	m := &model{name: "m", address: "m", socket: filepath.Join(t.TempDir(), "s"), opening: make(chan struct{}, 1)}
	open := func() codes.Code {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := m.open(ctx)
		return fault.Code(err)
	}
	require.Equal(t, codes.DeadlineExceeded, open())
	m.opening <- struct{}{} // another request is opening the model
	require.Equal(t, codes.DeadlineExceeded, open())
}
