package supervisor

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"strings"

	"github.com/tensorduct/tensorduct/internal/logging"
)

const (
	maxLineBytes = 16 << 10
	// maxRecordBytes holds the longest text that tensorduct/_triton/logs.py sends, once escaped.
	maxRecordBytes = 256 << 10
	tailLines      = 30
	// recordMark begins a line that is a record, from tensorduct/_triton/logs.py. The process's key follows, and then JSON.
	recordMark     = '\x1e'
	tracebackStart = "Traceback (most recent call last):"
)

// output logs what a process prints, under its instance's name. A record is a line, a traceback
// that Python has printed, or a text that the process has logged with a level.
type output struct {
	label     string
	key       string // that only the process knows, so that a client's text which a model prints is no record
	to        io.Writer
	partial   []byte
	traceback []byte // the lines so far
	last      []string
}

func (o *output) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		if at := bytes.IndexByte(line, recordMark); at >= 0 {
			o.partial = append(o.partial, line[:at]...)
			o.endLine()
			line = line[at:]
		}
		o.partial = append(o.partial, line...)
		most := maxLineBytes
		if o.partial[0] == recordMark {
			most = maxRecordBytes
		}
		if bytes.HasSuffix(line, []byte("\n")) || len(o.partial) > most {
			o.endLine()
		}
	}
	return len(data), nil
}

// flush follows the process's last output.
func (o *output) flush() {
	o.endLine()
	o.endTraceback()
}

func (o *output) endLine() {
	if len(o.partial) == 0 {
		return
	}
	line := strings.TrimRight(string(o.partial), "\r\n")
	o.partial = o.partial[:0]
	var record struct {
		Level slog.Level
		Text  string
	}
	encoded, isMarked := strings.CutPrefix(line, string(recordMark)+o.key)
	switch {
	case isMarked && json.Unmarshal([]byte(encoded), &record) == nil:
		o.remember(record.Text)
		logging.Logged(o.to, o.label, record.Level, record.Text)
	case line == tracebackStart:
		o.endTraceback()
		o.traceback = append(o.traceback, line...)
	case len(o.traceback) > 0:
		o.traceback = append(append(o.traceback, '\n'), line...)
		if !strings.HasPrefix(line, " ") || len(o.traceback) > maxRecordBytes { // the exception follows the frames
			o.endTraceback()
		}
	default:
		o.remember(line)
		logging.Printed(o.to, o.label, slog.LevelInfo, line)
	}
}

func (o *output) endTraceback() {
	if len(o.traceback) > 0 {
		o.remember(string(o.traceback))
		logging.Printed(o.to, o.label, slog.LevelError, string(o.traceback))
		o.traceback = nil
	}
}

func (o *output) remember(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		o.last = append(o.last[max(0, len(o.last)+1-tailLines):], logging.Printable(line))
	}
}

func (o *output) tail() string { return strings.Join(o.last, "\n") }
