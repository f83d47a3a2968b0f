package supervisor

import "strings"

// The lines of Python's tracebacks that never vary.
const (
	tracebackStart = "Traceback (most recent call last):"
	groupStart     = "  + Exception Group " + tracebackStart
	causeLink      = "The above exception was the direct cause of the following exception:"
	contextLink    = "During handling of the above exception, another exception occurred:"
)

// tracebackPart is how far a traceback has come.
//
//	              +-> inFrames -> afterException -+
//	beforeStart --+                               +-> afterLink, which goes on as beforeStart does
//	              +-> inGroup --------------------+
type tracebackPart int

const (
	beforeStart tracebackPart = iota
	inFrames
	inGroup // of exceptions, whose lines are all indented
	afterException
	afterLink
)

// traceback gathers the lines that Python prints for an exception, and for the exceptions that led to it.
type traceback struct {
	text []byte
	part tracebackPart
}

// add takes a line only if the line begins or continues the traceback.
func (t *traceback) add(line string) bool {
	mayStart, isIndented := t.part == beforeStart || t.part == afterLink, strings.HasPrefix(line, " ")
	switch {
	case len(t.text) > maxRecordBytes:
		return false
	case mayStart && line == tracebackStart:
		t.part = inFrames
	case mayStart && line == groupStart:
		t.part = inGroup
	case t.part == beforeStart:
		return false
	case isIndented && (t.part == inFrames || t.part == inGroup):
	case t.part == inFrames:
		t.part = afterException
	case line == causeLink || line == contextLink:
		t.part = afterLink
	case line != "":
		return false
	}
	if len(t.text) > 0 {
		t.text = append(t.text, '\n')
	}
	t.text = append(t.text, line...)
	return true
}

// mayBeWhole reports whether the traceback has begun, and need have no further line.
func (t *traceback) mayBeWhole() bool { return t.part != beforeStart && t.part != inFrames }
