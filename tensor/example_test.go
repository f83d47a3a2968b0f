package tensor_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/tensorduct/tensorduct/tensor"
)

func Example() {
	pixels := []float32{1, 2, 3, 4, 5, 6}
	image := tensor.FromSlice("image", pixels, 2, 3)
	fmt.Println(image.DataType, image.Shape, len(image.Data))

	view, err := tensor.View[float32](image)
	if err != nil {
		log.Fatal(err)
	}
	view[0] = 10
	fmt.Println(pixels)
	// Output:
	// FP32 [2,3] 24
	// [10 2 3 4 5 6]
}

func ExampleFromStrings() {
	words, err := tensor.FromStrings("words", []string{"hi", "there"}, 2)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%q\n", words.Data)
	fmt.Println(tensor.Strings[string](words))
	// Output:
	// "\x02\x00\x00\x00hi\x05\x00\x00\x00there"
	// [hi there] <nil>
}

func ExampleTensor_ConvertOrder() {
	counts := tensor.Tensor{
		DataType: tensor.Uint16,
		Order:    tensor.BigEndian,
		Shape:    tensor.Shape{2},
		Data:     []byte{0, 1, 1, 0},
	}
	fmt.Println(tensor.View[uint16](counts.ConvertOrder(tensor.NativeOrder)))
	// Output: [1 256] <nil>
}

func ExampleSpec_Check() {
	spec := tensor.Spec{Name: "points", DataType: tensor.Int32, Shape: tensor.Shape{-1, 2}}
	fmt.Println(spec.Check(tensor.Int32, tensor.Shape{3, 2}))
	fmt.Println(spec.Check(tensor.Int32, tensor.Shape{2, 3}))
	// Output:
	// <nil>
	// tensor "points": shape is [2,3], but the model declares [-1,2]
}

func ExampleNewFloat16() {
	fmt.Println(tensor.NewFloat16(0.1).Float32(), tensor.NewFloat16(1e5).Float32())
	// Output: 0.099975586 +Inf
}

func ExampleReadNPY() {
	var file bytes.Buffer
	if err := tensor.WriteNPY(&file, tensor.FromSlice("ids", []int64{7, 8, 9}, 1, 3)); err != nil {
		log.Fatal(err)
	}

	ids, err := tensor.ReadNPY(&file)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ids.DataType, ids.Shape)
	fmt.Println(tensor.View[int64](ids.ConvertOrder(tensor.NativeOrder)))
	// Output:
	// INT64 [1,3]
	// [7 8 9] <nil>
}
