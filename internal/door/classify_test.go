package door

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLargestAreThoseOfAFullSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		row, all := make([]int32, 1+random.IntN(200)), []int{}
		for i := range row {
			row[i], all = random.Int32N(50), append(all, i)
		}
		slices.SortStableFunc(all, func(a, b int) int { return int(row[b] - row[a]) })
		count := 1 + random.IntN(min(len(row), 1<<random.IntN(9)))
		require.Equal(t, all[:count], largest(row, count, nil))
	}
}
