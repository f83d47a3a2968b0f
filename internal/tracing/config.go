package tracing

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
)

// Config is the daemon's --trace-config flags.
type Config struct {
	// Exports is whether the mode is opentelemetry. Triton's other mode, which writes files, is not supported.
	Exports  bool
	sampling sampling
	url      string // "" if no flag has one
	resource map[string]string
	batching []sdk.BatchSpanProcessorOption
}

// ParseConfig takes settings as Triton does, such as "rate=100" and "opentelemetry,url=URL".
func ParseConfig(settings []string) (*Config, error) {
	c := &Config{sampling: sampling{rate: 1000, count: unlimited}, resource: map[string]string{}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		if err := c.set(key, value); err != nil {
			return nil, fmt.Errorf("%.100q: %w", key, err)
		}
	}
	return c, nil
}

// defaultURL is Triton's, and a collector's. The SDK's own default would speak TLS to that port.
const defaultURL = "http://localhost:4318/v1/traces"

// endpoint returns where spans go, or "" if the SDK's environment variables say where.
func (c *Config) endpoint() string {
	if c.url == "" && os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" && os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return defaultURL
	}
	return c.url
}

var batchOptions = map[string]func(int) sdk.BatchSpanProcessorOption{
	"opentelemetry,bsp_max_queue_size":        sdk.WithMaxQueueSize,
	"opentelemetry,bsp_max_export_batch_size": sdk.WithMaxExportBatchSize,
	"opentelemetry,bsp_schedule_delay": func(ms int) sdk.BatchSpanProcessorOption {
		return sdk.WithBatchTimeout(time.Duration(ms) * time.Millisecond)
	},
}

func (c *Config) set(key, value string) error {
	switch {
	case key == "mode":
		if value != "opentelemetry" && value != "triton" {
			return errors.New("it must be opentelemetry")
		}
		c.Exports = value == "opentelemetry"
	case key == "level" || key == "rate" || key == "count":
		return c.sampling.set("trace_"+key, []string{value})
	case key == "opentelemetry,url":
		parsed, err := url.Parse(value)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return errors.New("it must be a URL such as " + defaultURL)
		}
		c.url = value
	case key == "opentelemetry,resource":
		name, text, isPair := strings.Cut(value, "=")
		if !isPair || name == "" {
			return errors.New("it must be KEY=VALUE")
		}
		c.resource[name] = text
	case batchOptions[key] != nil:
		number, err := strconv.ParseUint(value, 10, 24)
		if err != nil || number == 0 {
			return errors.New("it must be a whole number above 0")
		}
		c.batching = append(c.batching, batchOptions[key](int(number)))
	case !strings.HasPrefix(key, "triton,"): // those are for the mode that writes files
		return errors.New("there is no such setting")
	}
	return nil
}
