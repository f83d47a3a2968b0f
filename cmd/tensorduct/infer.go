package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/schema"
)

// inference is the one call that "infer" makes.
type inference struct {
	socket, model   string
	wait, timeout   time.Duration
	inputs, outputs []namedFile
	params          map[string]any
}

func newInferCommand() *cobra.Command {
	var (
		call                    inference
		inputs, outputs, params []string
	)
	cmd := &cobra.Command{
		Use:   "infer MODEL -i NAME=FILE ... [-o NAME[=FILE]] ...",
		Short: "Call a model on .npy files",
		Long: `Call a model once, with inputs from NumPy's .npy files.

The -o names are the requested outputs; with none, all are. An output with a FILE
is saved as .npy, and any other is summarised. A decoupled model's files get the
response's number: y.npy becomes y.1.npy, y.2.npy and so on. No file is replaced
unless the whole call succeeds.

A parameter's VALUE is typed as in JSON: true, 3, 0.5, "3". Anything else is a string.`,
		Example: "  tensorduct infer scale -i x=x.npy\n  tensorduct infer scale -i x=x.npy -o y=y.npy -o sum",
		Args:    atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usageError(cmd, "name the model to call")
			}
			call.model = args[0]
			if err := call.parse(inputs, outputs, params); err != nil {
				return usageError(cmd, "%w", err)
			}
			signal.Ignore(syscall.SIGPIPE) // a closed pipe must not leave temporary files behind
			return call.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	// StringArray, unlike StringSlice, leaves commas alone.
	cmd.Flags().StringArrayVarP(&inputs, "input", "i", nil, "an input and its .npy file, as `NAME=FILE`")
	cmd.Flags().StringArrayVarP(&outputs, "output", "o", nil, "an output to request, and a .npy file for it, as `NAME[=FILE]`")
	cmd.Flags().StringArrayVarP(&params, "param", "p", nil, "a request parameter, as `KEY=VALUE`")
	addSocketFlag(cmd, &call.socket)
	addDurationFlag(cmd, &call.wait, "wait", "wait up to `DURATION` for the daemon and the model")
	addDurationFlag(cmd, &call.timeout, "timeout", "cancel the call after `DURATION`")
	return cmd
}

func (c *inference) parse(inputs, outputs, params []string) (err error) {
	if err = schema.CheckModelName(c.model); err != nil {
		return err
	}
	if c.inputs, err = parseInputs(inputs); err != nil {
		return err
	}
	if c.outputs, err = parseOutputs(outputs); err != nil {
		return err
	}
	c.params, err = parseParams(params)
	return err
}

func (c *inference) run(ctx context.Context, stdout, stderr io.Writer) error {
	if _, err := askDaemon(ctx, c.socket, c.model, false, c.wait); err != nil {
		return err
	}
	model, err := backend.Open(ctx, c.model, backend.WithSocket(c.socket), backend.WithWaitLimit(max(c.wait, answerLimit)))
	if err != nil {
		return err
	}
	defer model.Close()

	results, err := newResults(model.Metadata(), c.outputs, stdout, stderr)
	if err != nil {
		return err
	}
	defer results.discard()
	request := model.NewRequest()
	defer request.Release()
	if err := c.fill(ctx, request, model.Metadata()); err != nil {
		return err
	}
	if err := c.call(ctx, request, results); err != nil {
		if len(results.files.staged) > 0 {
			return fmt.Errorf("%w; no file was saved", err)
		}
		return err
	}
	return results.finish()
}

func (c *inference) fill(ctx context.Context, request backend.Request, model backend.Metadata) error {
	for _, input := range c.inputs {
		t, err := readInput(input, model.Inputs)
		if err == nil {
			err = request.Copy(ctx, t)
		}
		if err != nil {
			return err
		}
	}
	for _, output := range c.outputs {
		request.Want(output.name)
	}
	for key, value := range c.params {
		if err := request.SetParam(key, value); err != nil {
			return err
		}
	}
	return nil
}

// call sends the request and hands over each response while it is in shared memory.
func (c *inference) call(ctx context.Context, request backend.Request, results *results) error {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	call, err := request.Submit(ctx)
	if err != nil {
		return c.explain(ctx, err)
	}
	for response, err := range call.Responses() {
		if err != nil {
			return c.explain(ctx, err)
		}
		if err := results.add(response); err != nil {
			return err
		}
	}
	return nil
}

// explain tells this call's timeout from one that the model met in its own work.
func (c *inference) explain(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("model %q did not finish within the --timeout of %s", c.model, c.timeout)
	}
	return err
}
