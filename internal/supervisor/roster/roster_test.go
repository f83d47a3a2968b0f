package roster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/schema"
)

func TestAnAddressIsToldFromOtherNames(t *testing.T) {
	require.True(t, IsAddress(Address("m", 2, 7)))
	for name, model := range map[string]string{"m": "m", "m:2": "m", "m@7": "m@7", "m:x@7": "m:x@7"} {
		require.False(t, IsAddress(name), name)
		require.Equal(t, model, ModelOf(name))
	}
	require.Equal(t, "m", ModelOf(Address("m", 2, 7)))
}

func TestTheAddressOfALongNameIsAValidName(t *testing.T) {
	require.NoError(t, schema.CheckModelName(Address(strings.Repeat("m", 255), 1<<62, 1<<30)))
}
