package repository

import (
	"fmt"
	"path/filepath"
	"regexp"
)

const maxLabelsBytes = 64 << 20

var lineEnd = regexp.MustCompile("[ \t]*(\r\n|\r|\n|$)")

// readLabels reads each output's label_filename: a class's name on each line.
func (m *Model) readLabels() {
	m.Labels = map[string][]string{}
	for _, output := range m.Config.GetOutput() {
		if name := output.GetLabelFilename(); name != "" {
			text, err := readText(filepath.Join(m.Dir, name), maxLabelsBytes)
			if err != nil {
				m.fault("label_filename of output %q: %v", output.GetName(), err)
			} else if len(text) == 0 {
				m.Ignored = append(m.Ignored, fmt.Sprintf("label_filename %q is empty", name))
			}
			m.Labels[output.GetName()] = lineEnd.Split(string(text), -1)
		}
	}
}
