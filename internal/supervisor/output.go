package supervisor

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/tensorduct/tensorduct/internal/logging"
)

const (
	maxLineBytes = 16 << 10
	// maxRecordBytes holds the longest text that tensorduct/_triton/logs.py sends, once escaped.
	maxRecordBytes = 256 << 10
	tailLines      = 30
	quietTime      = 100 * time.Millisecond
	// recordMark begins a line that is a record, from tensorduct/_triton/logs.py. The process's key follows, and then JSON.
	recordMark = '\x1e'
)

// output logs what a process prints, under its instance's name. A record is a line, a traceback
// that Python has printed, or a text that the process has logged with a level.
type output struct {
	label string
	key   string // that only the process knows, so that a client's text which a model prints is no record
	to    io.Writer

	mu        sync.Mutex
	partial   []byte
	traceback traceback
	quiet     *time.Timer // ends a traceback that nothing has followed; nil before the first
	last      []string
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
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
	if o.traceback.mayBeWhole() {
		o.awaitQuiet()
	}
	return len(data), nil
}

// awaitQuiet logs the traceback soon, unless the traceback of a further exception follows.
func (o *output) awaitQuiet() {
	if o.quiet != nil {
		o.quiet.Stop()
	}
	o.quiet = time.AfterFunc(quietTime, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.traceback.mayBeWhole() {
			o.endTraceback()
		}
	})
}

// flush follows the process's last output.
func (o *output) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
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
	if isMarked && json.Unmarshal([]byte(encoded), &record) == nil {
		if o.traceback.mayBeWhole() {
			o.endTraceback()
		}
		o.remember(record.Text)
		logging.Logged(o.to, o.label, record.Level, record.Text)
		return
	}
	if o.traceback.add(line) {
		return
	}
	o.endTraceback()
	if !o.traceback.add(line) { // the line may begin another
		o.remember(line)
		logging.Printed(o.to, o.label, slog.LevelInfo, line)
	}
}

func (o *output) endTraceback() {
	if text := string(o.traceback.text); text != "" {
		o.remember(text)
		logging.Printed(o.to, o.label, slog.LevelError, text)
		o.traceback = traceback{}
	}
}

func (o *output) remember(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		o.last = append(o.last[max(0, len(o.last)+1-tailLines):], logging.Printable(line))
	}
}

func (o *output) tail() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.last, "\n")
}
