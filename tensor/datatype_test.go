package tensor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

var fixedSizeTypes = []DataType{Bool, Uint8, Uint16, Uint32, Uint64, Int8, Int16, Int32, Int64, FP16, FP32, FP64, BF16}

// The numbers are part of the shared-memory format.
func TestDataTypeNumbersNamesAndSizes(t *testing.T) {
	known := map[DataType]struct {
		name string
		size int
	}{
		1: {"BOOL", 1}, 2: {"UINT8", 1}, 3: {"UINT16", 2}, 4: {"UINT32", 4}, 5: {"UINT64", 8},
		6: {"INT8", 1}, 7: {"INT16", 2}, 8: {"INT32", 4}, 9: {"INT64", 8},
		10: {"FP16", 2}, 11: {"FP32", 4}, 12: {"FP64", 8}, 13: {"BYTES", 0}, 14: {"BF16", 2},
	}
	for number := range 256 {
		dataType := DataType(number)
		want, valid := known[dataType]
		if !valid {
			want.name = fmt.Sprintf("DataType(%d)", number)
		}
		assert.Equal(t, valid, dataType.Valid(), number)
		assert.Equal(t, want.name, dataType.String())
		assert.Equal(t, want.size, dataType.Size(), number)
	}
}
