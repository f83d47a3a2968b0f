package tracing

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSpansGoToTheFlagsURLOrTheEnvironmentsOrTritons(t *testing.T) {
	endpoint := func(settings ...string) string {
		config, err := ParseConfig(settings)
		require.NoError(t, err)
		return config.endpoint()
	}
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "")
	require.Equal(t, "http://localhost:4318/v1/traces", endpoint())
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://one.invalid")
	require.Empty(t, endpoint())
	require.Equal(t, "http://two.invalid/spans", endpoint("opentelemetry,url=http://two.invalid/spans"))
}
