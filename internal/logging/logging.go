// Package logging is the daemon's log: its levels and format, which can change while the daemon
// runs, and the writing of records.
//
// No text can forge a record. In JSON a text is a string. In the other formats a record is a line
// that begins with its time, and any further lines of its text begin with a tab. In [Plain], each
// line of a model's begins with its instance's name.
package logging

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Format is how records are written.
type Format string

// The formats. Default and ISO8601 are Triton's names.
const (
	// Plain is Default, except that a model's lines have no time or level. Programs read those lines,
	// so Plain holds until another format is chosen.
	Plain   Format = "plain"
	Default Format = "default"
	ISO8601 Format = "ISO8601"
	JSON    Format = "json"
)

// ParseFormat takes a format's name.
func ParseFormat(name string) (Format, error) {
	if !slices.Contains([]Format{Plain, Default, ISO8601, JSON}, Format(name)) {
		return "", fmt.Errorf("the log format %.50q is not plain, default, ISO8601 or json", name)
	}
	return Format(name), nil
}

// Settings are what is logged, and how.
type Settings struct {
	Info, Warning, Error bool
	Verbose              uint32 // above 0, verbose records are logged
	Format               Format
	File                 string // the name of where the log goes, or "" for standard error
}

// Logs reports whether records of a level are logged.
func (s Settings) Logs(level slog.Level) bool {
	switch {
	case level >= slog.LevelError:
		return s.Error
	case level >= slog.LevelWarn:
		return s.Warning
	case level >= slog.LevelInfo:
		return s.Info
	}
	return s.Verbose > 0
}

// The settings belong to the process, as [slog.Default] does.
var (
	settings atomic.Pointer[Settings]
	changing sync.Mutex
	writing  sync.Mutex // so that long records do not mingle
)

// Current returns the process's settings.
func Current() Settings {
	if s := settings.Load(); s != nil {
		return *s
	}
	return Settings{Info: true, Warning: true, Error: true, Format: Plain}
}

// Change alters the process's settings, unless edit fails.
func Change(edit func(*Settings) error) error {
	changing.Lock()
	defer changing.Unlock()
	next := Current()
	if err := edit(&next); err != nil {
		return err
	}
	settings.Store(&next)
	return nil
}

// Start has [slog.Default] write with these settings.
func Start(to io.Writer, s Settings) {
	settings.Store(&s)
	slog.SetDefault(slog.New(&handler{to: to}))
}

// Logged writes a text that a model's process has logged with a level, if that level is logged.
func Logged(to io.Writer, instance string, level slog.Level, text string) {
	current := Current()
	if !current.Logs(level) {
		return
	}
	switch {
	case current.Format == Plain && level == slog.LevelWarn:
		text = "WARNING " + text // as Python names the level
	case current.Format == Plain:
		text = level.String() + " " + text
	}
	Printed(to, instance, level, text)
}

// Printed writes a text that a model's process has printed, whatever the levels that are logged.
// It ignores failures, since a log that cannot be written must not stop a model.
func Printed(to io.Writer, instance string, level slog.Level, text string) {
	r := slog.NewRecord(time.Now(), level, text, 0)
	switch Current().Format {
	case Plain:
		var lines strings.Builder
		for line := range strings.SplitSeq(text, "\n") {
			fmt.Fprintf(&lines, "[%s] %s\n", Printable(instance), Printable(line))
		}
		_ = write(to, lines.String())
		return
	case JSON:
		r.AddAttrs(slog.String("instance", instance))
	default:
		r.Message = "[" + instance + "] " + text
	}
	_ = (&handler{to: to}).Handle(context.Background(), r)
}

// handler implements [slog.Handler].
type handler struct {
	to   io.Writer
	with []func(slog.Handler) slog.Handler
}

func (h *handler) Enabled(_ context.Context, level slog.Level) bool { return Current().Logs(level) }

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.to, append(slices.Clip(h.with), func(inner slog.Handler) slog.Handler { return inner.WithAttrs(attrs) })}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{h.to, append(slices.Clip(h.with), func(inner slog.Handler) slog.Handler { return inner.WithGroup(name) })}
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	var encoded bytes.Buffer
	var inner slog.Handler
	format := Current().Format
	if format == JSON {
		r.Time = r.Time.UTC()
		inner = slog.NewJSONHandler(&encoded, &slog.HandlerOptions{ReplaceAttr: asText})
	} else {
		inner = slog.NewTextHandler(&encoded, &slog.HandlerOptions{ReplaceAttr: onlyAttributes})
	}
	for _, with := range h.with {
		inner = with(inner)
	}
	if err := inner.Handle(ctx, r); err != nil {
		return err
	}
	record := encoded.String()
	if format != JSON {
		record = textRecord(r, format, strings.TrimSuffix(record, "\n"))
	}
	return write(h.to, record)
}

func write(to io.Writer, record string) error {
	writing.Lock()
	defer writing.Unlock()
	_, err := io.WriteString(to, record)
	return err
}

func textRecord(r slog.Record, format Format, attributes string) string {
	when := r.Time.Format("2006/01/02 15:04:05")
	if format == ISO8601 {
		when = r.Time.UTC().Format("2006-01-02T15:04:05.000000Z")
	}
	lines := strings.Split(r.Message, "\n")
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	if attributes != "" {
		attributes = " " + attributes
	}
	return when + " " + r.Level.String() + " " + strings.Join(lines, "\n\t") + attributes + "\n"
}

func onlyAttributes(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && (a.Key == slog.TimeKey || a.Key == slog.LevelKey || a.Key == slog.MessageKey) {
		return slog.Attr{}
	}
	return a
}

// asText keeps addresses and lengths of time readable.
func asText(_ []string, a slog.Attr) slog.Attr {
	if value, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
		return slog.String(a.Key, value.String())
	}
	return a
}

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
