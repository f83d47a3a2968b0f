package repository

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
)

const (
	configName     = "config.pbtxt"
	maxConfigBytes = 4 << 20
)

var (
	// configPiece matches a string, a comment, or a line end that has a carriage return.
	configPiece = regexp.MustCompile(`"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\r\n]*|\r+\n|\r`)
	// configLike matches the names that a config gets by mistake.
	configLike = regexp.MustCompile(`(?i)^[^.].*\.pbtxt|^\s*config\.(pb|proto|txt)`)
)

// parse takes the config from configJSON, unless that is empty. It leaves the config empty if there is none.
func (m *Model) parse(configJSON string) error {
	if configJSON != "" {
		return parseError("the config parameter", protojson.Unmarshal([]byte(configJSON), m.Config))
	}
	path := filepath.Join(m.Dir, configName)
	text, err := readText(path, maxConfigBytes)
	if errors.Is(err, errAbsent) {
		m.reviewMisnamedConfigs()
		return nil
	} else if err != nil {
		return err
	}
	if len(text) == 0 {
		m.warn("%q is empty, so the model has no config", path)
	}
	text = withoutComments(text)
	if err := checkText(text); err != nil {
		return parseError(path, err)
	}
	return parseError(path, prototext.Unmarshal(text, m.Config))
}

func parseError(source string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", source, strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
}

// withoutComments also ends every line with "\n", which is the only line end that
// prototext knows. A comment may be in any encoding.
func withoutComments(text []byte) []byte {
	return configPiece.ReplaceAllFunc(text, func(piece []byte) []byte {
		switch piece[0] {
		case '#':
			return nil
		case '\r':
			return []byte("\n")
		default:
			return piece
		}
	})
}

func (m *Model) reviewMisnamedConfigs() {
	entries, _ := os.ReadDir(m.Dir) // chooseVersions reports a failure
	for _, entry := range entries {
		if configLike.MatchString(entry.Name()) {
			m.warn("%q is not read, and the model has no config; a config's name is %s", filepath.Join(m.Dir, entry.Name()), configName)
		}
	}
}
