package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/bench/load"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/logging"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/tensor"
)

const maxConcurrency = 4096

// modelBench is "bench --model".
type modelBench struct {
	inference
	files, wanted, shapes, parameters []string
	concurrency                       []int
	kserve                            string
}

// loadReport is what "bench --model --json" prints.
type loadReport struct {
	Rows    []load.Row        `json:"rows"`
	Outputs map[string]string `json:"outputs,omitempty"` // against the other server's
}

var modelFlags = []string{"input", "shape", "output", "param", "concurrency", "kserve", "socket"}

func (b *modelBench) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&b.model, "model", "", "measure this served model (`NAME`) instead")
	flags.StringArrayVarP(&b.files, "input", "i", nil, "an input of --model and its .npy file, as `NAME=FILE`")
	flags.StringArrayVar(&b.shapes, "shape", nil, "an input of --model to make up, as `NAME=1,3,224,224`")
	flags.StringArrayVarP(&b.wanted, "output", "o", nil, "an output of --model to request (`NAME`); the default is all")
	flags.StringArrayVarP(&b.parameters, "param", "p", nil, "a request parameter of --model, as `KEY=VALUE`")
	flags.IntSliceVar(&b.concurrency, "concurrency", []int{1}, "`NUMBERS` of calls to --model to keep in flight, such as 1,4,16")
	flags.StringVar(&b.kserve, "kserve", "", "send the same load to a KServe v2 server's gRPC door, at `HOST:PORT`, and compare")
	addSocketFlag(cmd, &b.socket)
}

func (b *modelBench) run(cmd *cobra.Command, duration time.Duration, asJSON bool) error {
	ctx := cmd.Context()
	if err := b.parse(b.files, nil, b.parameters); err != nil {
		return usageError(cmd, "%w", err)
	} else if duration <= 0 || len(b.concurrency) == 0 || slices.Min(b.concurrency) < 1 || slices.Max(b.concurrency) > maxConcurrency {
		return usageError(cmd, "--duration must be positive, and --concurrency from 1 to %d", maxConcurrency)
	} else if _, err := askDaemon(ctx, b.socket, b.model, false, 0); err != nil {
		return err
	}
	model, err := backend.Open(ctx, b.model, backend.WithSocket(b.socket))
	if err != nil {
		return err
	}
	defer model.Close()
	client, err := control.NewClient(b.socket)
	if err != nil {
		return err
	}
	defer client.Close() //nolint:errcheck // it fails only the second time
	work := load.Work{Model: b.model, Outputs: b.wanted, Params: b.params}
	if work.Inputs, err = b.makeInputs(model.Metadata().Inputs); err != nil {
		return err
	}
	report, err := b.measure(ctx, work, load.NewDirect(work, model, client), duration)
	if err != nil {
		return err
	} else if asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	return report.print(cmd.OutOrStdout())
}

// makeInputs makes up any required input that was not given, if its shape is fixed but for a first dimension.
func (b *modelBench) makeInputs(specs []tensor.Spec) (inputs []tensor.Tensor, err error) {
	shapes, names := map[string]tensor.Shape{}, make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.Name
	}
	for _, arg := range b.shapes {
		name, dims, ok := strings.Cut(arg, "=")
		if shapes[name] = (tensor.Shape{}); !ok || !slices.Contains(names, name) {
			return nil, fmt.Errorf("--shape %q is not NAME=DIMENSIONS for one of the model's inputs, %q", arg, names)
		}
		for _, text := range strings.FieldsFunc(dims, func(r rune) bool { return strings.ContainsRune(",x []()", r) }) {
			dim, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return nil, fmt.Errorf("--shape %q: %q is not a number", arg, text)
			}
			shapes[name] = append(shapes[name], dim)
		}
	}
	for _, file := range b.inputs {
		t, err := readInput(file, specs)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, t)
	}
	for _, spec := range specs {
		shape, given := shapes[spec.Name]
		if !given {
			if spec.Optional || slices.ContainsFunc(b.inputs, func(f namedFile) bool { return f.name == spec.Name }) {
				continue
			} else if shape = slices.Clone(spec.Shape); len(shape) > 1 && shape[0] == -1 {
				shape[0] = 1
			}
			if spec.AnyShape || slices.Contains(shape, -1) {
				return nil, fmt.Errorf("input %q has no fixed shape; give --shape %[1]q=DIMENSIONS, or -i %[1]q=FILE", spec.Name)
			}
		}
		t, err := load.Generate(spec, shape)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, t)
	}
	return inputs, nil
}

func (b *modelBench) measure(ctx context.Context, work load.Work, direct load.Server, duration time.Duration) (report loadReport, err error) {
	ours, err := direct.Sample(ctx)
	if err != nil {
		return report, err
	}
	var other *load.KServe
	if b.kserve != "" {
		var theirs []tensor.Tensor
		if other, err = load.NewKServe(work, b.kserve); err == nil {
			defer other.Close()
			theirs, err = other.Sample(ctx)
		}
		if err != nil {
			return report, fmt.Errorf("--kserve: %w", err)
		}
		report.Outputs = load.Compare(ours, theirs)
	}
	alone, err := load.Measure(ctx, "direct", direct, 1, duration/4)
	for _, concurrency := range b.concurrency {
		var row load.Row
		if err == nil {
			if row, err = load.Measure(ctx, "direct", direct, concurrency, duration); concurrency > 1 {
				load.SplitQueue(&row, alone)
			}
			report.Rows = append(report.Rows, row)
		}
		if err == nil && other != nil {
			row, err = load.Measure(ctx, "kserve", other, concurrency, duration)
			report.Rows = append(report.Rows, row)
		}
	}
	return report, err
}

func (r loadReport) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "server\tin flight\tcalls/s\tp50\tp90\tp99\tqueue\tmodel\ttransport\tcopied/call\t")
	optional := func(value *int64, format func(int64) string) string {
		if value == nil {
			return "-"
		}
		return format(*value)
	}
	for _, row := range r.Rows {
		fmt.Fprintf(w, "%s\t%d\t%.1f\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t\n", row.Server, row.Concurrency, row.CallsPerSec,
			shortTime(row.P50Nanos), shortTime(row.P90Nanos), shortTime(row.P99Nanos), optional(row.QueueNanos, shortTime),
			optional(row.ModelNanos, shortTime), optional(row.TransportNanos, shortTime), optional(row.CopiedBytes, settings.FormatSize))
	}
	err := w.Flush()
	for _, name := range slices.Sorted(maps.Keys(r.Outputs)) {
		fmt.Fprintf(out, "output %s: %s\n", logging.Printable(name), r.Outputs[name])
	}
	return err
}
