package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/backend"
)

// results prints and saves the responses of one call.
type results struct {
	outputs   []namedFile // in the order to show them
	decoupled bool
	text      io.Writer
	files     outputFiles
	responses int
}

// newResults fails if an output's file could not be written.
func newResults(model backend.Metadata, requested []namedFile, stdout, stderr io.Writer) (*results, error) {
	r := &results{outputs: requested, decoupled: model.Decoupled, text: stdout}
	if len(requested) == 0 {
		for _, spec := range model.Outputs {
			r.outputs = append(r.outputs, namedFile{name: spec.Name})
		}
	}
	owners := map[string]string{}
	for _, output := range requested {
		if output.path == "" {
			continue
		}
		to, err := r.destination(output.path, 1)
		if err == nil {
			err = to.check()
		}
		if err != nil {
			return nil, cannotWrite(output, err)
		}
		if owner, taken := owners[to.resolved]; taken && !to.stream {
			return nil, fmt.Errorf("outputs %q and %q would both be written to %s", owner, output.name, output.path)
		}
		if owners[to.resolved] = output.name; to.stdout {
			r.text = stderr
		}
	}
	return r, nil
}

// destination says where the file at path goes for a response, counted from 1.
func (r *results) destination(path string, response int) (destination, error) {
	to, err := findDestination(path)
	if err != nil || to.stream || !r.decoupled {
		return to, err
	}
	extension := filepath.Ext(path)
	return findDestination(fmt.Sprintf("%s.%d%s", strings.TrimSuffix(path, extension), response, extension))
}

func (r *results) add(response backend.Response) error {
	var text bytes.Buffer
	if r.responses++; r.decoupled {
		fmt.Fprintf(&text, "response %d\n", r.responses)
	}
	for _, output := range r.outputs {
		t, err := response.Output(output.name)
		switch {
		case err != nil && r.decoupled: // each response holds the outputs that it likes
		case err != nil && output.path != "":
			fmt.Fprintf(&text, "%s: left out by the model, so %s was not written\n", output.name, output.path)
		case err != nil:
			fmt.Fprintf(&text, "%s: left out by the model\n", output.name)
		case output.path == "":
			fmt.Fprintf(&text, "%s: %s %s\n", t.Name, t.DataType, t.Shape)
			lines, err := summarise(t)
			if err != nil {
				return err
			}
			for _, line := range lines {
				fmt.Fprintf(&text, "  %s\n", line)
			}
		default:
			to, err := r.destination(output.path, r.responses)
			if err == nil {
				err = r.files.write(to, t)
			}
			if err != nil {
				return cannotWrite(output, err)
			}
			fmt.Fprintf(&text, "%s: %s %s -> %s\n", t.Name, t.DataType, t.Shape, to.path)
		}
	}
	params := response.Params()
	for _, key := range slices.Sorted(maps.Keys(params)) {
		fmt.Fprintf(&text, "parameter %q = %s\n", key, formatParam(params[key]))
	}
	_, err := text.WriteTo(r.text)
	return err
}

// finish follows a call that succeeded.
func (r *results) finish() error {
	if r.responses == 0 {
		fmt.Fprintln(r.text, "no responses")
	}
	return r.files.commit()
}

// discard removes the files of a call that did not finish.
func (r *results) discard() { r.files.discard() }

func cannotWrite(output namedFile, err error) error {
	return fmt.Errorf("cannot write output %q to %s: %w", output.name, output.path, withoutPath(err))
}

// formatParam shows a value's type the way -p reads it.
func formatParam(value any) string {
	text := fmt.Sprint(value)
	switch value.(type) {
	case string:
		return fmt.Sprintf("%q", text)
	case float64:
		if jsonInteger.MatchString(text) {
			return text + ".0"
		}
	}
	return text
}
