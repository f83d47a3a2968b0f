package supervisor

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	maxLineBytes = 16 << 10
	tailLines    = 30
)

// output passes on what a process prints, a line at a time under its instance's name.
type output struct {
	label   string
	to      io.Writer
	partial []byte
	last    []string
}

func (o *output) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		o.partial = append(o.partial, line...)
		if bytes.HasSuffix(line, []byte("\n")) || len(o.partial) > maxLineBytes {
			o.flush()
		}
	}
	return len(data), nil
}

func (o *output) flush() {
	if len(o.partial) == 0 {
		return
	}
	line := Printable(strings.TrimRight(string(o.partial), "\r\n"))
	fmt.Fprintf(o.to, "[%s] %s\n", Printable(o.label), line)
	o.partial, o.last = o.partial[:0], append(o.last[max(0, len(o.last)+1-tailLines):], line)
}

func (o *output) tail() string { return strings.Join(o.last, "\n") }

// Printable escapes the characters that a terminal would act on.
func Printable(text string) string {
	var result strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) || r == '\t' {
			result.WriteRune(r)
		} else {
			result.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return result.String()
}
