package repository

import (
	"path/filepath"
	"regexp"
)

const maxLabelsBytes = 64 << 20

var lineEnd = regexp.MustCompile("\r\n|\r|\n")

// readLabels reads each output's label_filename: a class's name on each line.
func (m *Model) readLabels() {
	m.Labels = map[string][]string{}
	for _, output := range m.Config.GetOutput() {
		if name := output.GetLabelFilename(); name != "" {
			text, err := readText(filepath.Join(m.Dir, name), maxLabelsBytes)
			if err != nil {
				m.fault("label_filename of output %q: %v", output.GetName(), err)
			}
			m.Labels[output.GetName()] = lineEnd.Split(string(text), -1)
		}
	}
}
