package repository

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

const maxLabelsBytes = 64 << 20

// otherLineEnd matches the line ends besides "\n". A file that was converted twice has "\r\r\n".
var otherLineEnd = regexp.MustCompile(`\r+\n|\r`)

// readLabels reads each output's label_filename: a class's name on each line. Only
// classification needs labels, so what is wrong inside a file does not fail the load.
func (m *Model) readLabels() {
	m.Labels = map[string][]string{}
	for _, output := range m.Config.GetOutput() {
		if output.GetLabelFilename() != "" {
			m.Labels[output.GetName()] = m.labelsOf(output)
		}
	}
}

func (m *Model) labelsOf(output *tritonpb.ModelOutput) []string {
	path := filepath.Join(m.Dir, output.GetLabelFilename())
	subject := fmt.Sprintf("label_filename of output %q", output.GetName())
	text, err := readText(path, maxLabelsBytes)
	if errors.Is(err, errLFSPointer) {
		m.warn("%s: %v. Until then, classes have no labels", subject, err)
		return nil
	} else if err != nil {
		m.fault("%s: %v", subject, err)
		return nil
	}
	text = otherLineEnd.ReplaceAll(text, []byte("\n"))
	if err := checkText(text); errors.Is(err, errNUL) {
		m.warn("%s: %q: %v. Until then, classes have no labels", subject, path, err)
		return nil
	} else if err != nil {
		m.warn("%s: %q: %v. Until then, such a label is sent as its bytes, and a JSON reply that needs it fails", subject, path, err)
	}
	labels := splitLabels(string(text))
	if len(labels) == 0 {
		m.Ignored = append(m.Ignored, fmt.Sprintf("label_filename %q is empty", output.GetLabelFilename()))
	} else if err := checkLabelCount(labels, output.GetDims()); err != nil {
		m.warn("%s: %q: %v", subject, path, err)
	}
	return labels
}

// splitLabels keeps a blank line's place, unless no label follows it.
func splitLabels(text string) []string {
	text = strings.TrimRight(text, " \t\n\x1a") // DOS ends a file with 0x1a
	if text == "" {
		return nil
	}
	labels := strings.Split(text, "\n")
	for i, line := range labels {
		line = strings.TrimLeft(line, "\uFEFF") // files that were joined each bring a byte order mark
		labels[i] = strings.TrimRight(line, " \t")
	}
	return labels
}

// checkLabelCount catches a heading or a stray blank line, which gives each later class its neighbour's label.
func checkLabelCount(labels []string, dims tensor.Shape) error {
	classes, err := dims.Elements()
	fixed := err == nil && len(dims) > 0
	if fixed && classes == int64(len(labels)) {
		return nil
	}
	if blank := slices.Index(labels, ""); blank >= 0 {
		return fmt.Errorf("line %d is blank, and counts as class %d; remove it unless that class has no label", blank+1, blank)
	}
	if fixed {
		return fmt.Errorf("it has %d lines for %d classes; line 1 is the label of class 0, and so on", len(labels), classes)
	}
	return nil
}
