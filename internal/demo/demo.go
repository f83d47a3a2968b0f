// Package demo is a tour of the transport: it sends an image to a model in another
// process, checks the answer, and times the trip beside plain gRPC.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/tensor"
)

// Run gives the tour on out. stubArgs, followed by a directory, must make this
// executable call [Stub] with that directory.
func Run(ctx context.Context, out io.Writer, image Image, stubArgs []string) error {
	want, err := computeLocally(ctx, image.File)
	if err != nil {
		return fmt.Errorf("%s: %w", image.Name, err)
	}
	return withRig(ctx, stubArgs, func(ctx context.Context, r rig) error {
		fmt.Fprintf(out, "Image  %s (%s, %dx%d, %s)\n", image.Name, strings.ToUpper(want.format),
			want.width, want.height, settings.FormatSize(len(image.File)))
		fmt.Fprintf(out, "Model  %q in process %d, called from process %d\n", preprocessModel.Name, r.stubPID, os.Getpid())
		t := tour{r, out, image.File, want}
		for _, step := range []func(context.Context) error{t.allOutputs, t.oneOutput, t.compareTimes} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// expected is what the model should answer.
type expected struct {
	header
	pixels []float32
}

// computeLocally does the model's work in this process. A decoder cannot be
// interrupted, so it is left behind if ctx ends.
func computeLocally(ctx context.Context, file []byte) (expected, error) {
	h, err := readHeader(file)
	if err != nil {
		return expected{}, err
	}
	pixels, done := make([]float32, tensorSize), make(chan error, 1)
	go func() { done <- preprocess(pixels, file) }()
	select {
	case err := <-done:
		return expected{h, pixels}, err
	case <-ctx.Done():
		return expected{}, ctx.Err()
	}
}

// send calls a model on an image file.
func send(ctx context.Context, model *backend.Model, file []byte, outputs ...string) (backend.Response, error) {
	request := model.NewRequest()
	defer request.Release()
	if err := request.Copy(ctx, tensor.FromSlice("image", file, int64(len(file)))); err != nil {
		return backend.Response{}, err
	}
	request.Want(outputs...)
	return request.Call(ctx)
}

type tour struct {
	rig
	out  io.Writer
	file []byte
	want expected
}

func (t tour) allOutputs(ctx context.Context) error {
	fmt.Fprintln(t.out, "\n1. Request every output")
	response, err := send(ctx, t.preprocess, t.file)
	if err != nil {
		return err
	}
	defer response.Release()
	if err := t.show(response, "pixels", "size", "format"); err != nil {
		return err
	}
	fmt.Fprintf(t.out, "   Checked: all %d values equal the same computation in this process.\n", tensorSize)
	return nil
}

func (t tour) oneOutput(ctx context.Context) error {
	fmt.Fprintln(t.out, "\n2. Request only \"size\"")
	response, err := send(ctx, t.preprocess, t.file, "size")
	if err != nil {
		return err
	}
	defer response.Release()
	if err := t.show(response, "size"); err != nil {
		return err
	}
	if response.Params()[decodedParam] != false {
		return errors.New("the handler decoded the image, though nobody wanted its pixels")
	}
	fmt.Fprintln(t.out, "   Nothing else came back, and the handler skipped decoding and resizing.")
	return nil
}

// show prints a response, and fails unless it holds just these outputs, all correct.
func (t tour) show(response backend.Response, names ...string) error {
	var got []string
	for _, output := range response.Outputs() {
		values, correct := t.inspect(output)
		fmt.Fprintf(t.out, "   %-7s %-5s %-12s %s\n", output.Name, output.DataType, output.Shape, values)
		if !correct {
			return fmt.Errorf("output %q differs from the same computation in this process", output.Name)
		}
		got = append(got, output.Name)
	}
	if !slices.Equal(got, names) {
		return fmt.Errorf("the response holds the outputs %q, not %q", got, names)
	}
	return nil
}

// inspect reads an output where the stub wrote it.
func (t tour) inspect(output tensor.Tensor) (values string, correct bool) {
	switch output.Name {
	case "pixels":
		pixels, err := tensor.View[float32](output)
		if err != nil {
			return "", false
		}
		return fmt.Sprintf("from %.3f to %.3f", slices.Min(pixels), slices.Max(pixels)), slices.Equal(pixels, t.want.pixels)
	case "size":
		size, err := tensor.View[int64](output)
		return fmt.Sprint(size), err == nil && slices.Equal(size, []int64{t.want.width, t.want.height})
	default:
		format, err := tensor.Strings[string](output)
		return fmt.Sprintf("%q", strings.Join(format, "")), err == nil && slices.Equal(format, []string{t.want.format})
	}
}

func (t tour) compareTimes(ctx context.Context) error {
	pixels := tensor.FromSlice("", t.want.pixels, tensorSize).Data
	fmt.Fprintf(t.out, "\n3. Time the round trip: %s there, %s back\n", settings.FormatSize(len(t.file)), settings.FormatSize(len(pixels)))
	ours, grpc, err := t.measure(ctx, t.file, pixels)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(t.out, `   tensorduct %6d µs   median of %d calls
   plain gRPC %6d µs   median of %d calls, %.1fx as long
   The two took turns. The model's time is kept out: the stub replays its result.
   Both times include copying each payload in, and reading every byte of it.
`, ours.median.Microseconds(), ours.calls, grpc.median.Microseconds(), grpc.calls, float64(grpc.median)/float64(ours.median))
	return err
}
