package door

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/tensor"
)

type number interface {
	uint8 | uint16 | uint32 | uint64 | int8 | int16 | int32 | int64 | float32 | float64
}

var rankers = map[tensor.DataType]func(tensor.Tensor, int, int, []string) ([]string, error){
	tensor.Uint8: rank[uint8], tensor.Uint16: rank[uint16], tensor.Uint32: rank[uint32], tensor.Uint64: rank[uint64],
	tensor.Int8: rank[int8], tensor.Int16: rank[int16], tensor.Int32: rank[int32], tensor.Int64: rank[int64],
	tensor.FP32: rank[float32], tensor.FP64: rank[float64],
}

func checkClassifiable(dataType tensor.DataType) error {
	if rankers[dataType] == nil {
		return Invalid("classification needs integers, FP32 or FP64, not %s", dataType)
	}
	return nil
}

// classify returns the largest elements of each row as "value:index[:label]".
func classify(t tensor.Tensor, classes int64, batched bool, labels []string) (tensor.Tensor, error) {
	if err := checkClassifiable(t.DataType); err != nil {
		return t, err
	}
	var shape []int64
	row := t.Shape
	if batched && len(row) > 0 {
		shape, row = []int64{row[0]}, row[1:]
	}
	width, _ := row.Elements()
	classes = min(classes, width)
	texts, err := rankers[t.DataType](t, int(width), int(classes), labels)
	if err != nil {
		return t, err
	}
	return tensor.FromStrings(t.Name, texts, append(shape, classes)...)
}

func rank[T number](t tensor.Tensor, width, classes int, labels []string) (texts []string, err error) {
	values, err := tensor.View[T](t)
	if err != nil || len(values) == 0 {
		return nil, err
	}
	format := "%d:%d"
	if t.DataType == tensor.FP32 || t.DataType == tensor.FP64 {
		format = "%f:%d"
	}
	var best []int
	for row := range slices.Chunk(values, width) {
		best = largest(row, classes, best[:0])
		for _, class := range best {
			text := asInC.Replace(fmt.Sprintf(format, row[class], class))
			if class < len(labels) && labels[class] != "" {
				text += ":" + labels[class]
			}
			texts = append(texts, text)
		}
	}
	return texts, nil
}

// largest appends the positions of the largest elements, keeping few candidates at a time.
func largest[T number](row []T, count int, best []int) []int {
	order := func(a, b int) int { return cmp.Or(cmp.Compare(row[b], row[a]), a-b) }
	last := -1 // the smallest candidate that was kept at the latest cut
	for i := range row {
		if last < 0 || order(i, last) < 0 {
			best = append(best, i)
		}
		if len(best) > 2*count+16 || i == len(row)-1 {
			slices.SortFunc(best, order)
			best = best[:count]
			last = best[count-1]
		}
	}
	return best
}

var asInC = strings.NewReplacer("NaN", "nan", "+Inf", "inf", "-Inf", "-inf")
