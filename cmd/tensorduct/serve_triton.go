package main

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// A launch line that was written for Triton carries over. A flag that tensorduct lacks is ignored, unless
// that would change a result or weaken security.

// Triton's flags that have no effect here, with what the log says of each.
var ignoredFlags = []struct{ names, reason string }{
	{
		`repoagent-directory cache-directory pinned-memory-pool-byte-size
		cuda-memory-pool-byte-size cuda-virtual-address-size buffer-manager-thread-count model-load-thread-count
		model-load-gpu-limit min-supported-compute-capability enable-peer-access http-thread-count grpc-infer-thread-count
		grpc-infer-allocation-pool-size grpc-max-response-pool-size grpc-infer-response-compression-level
		metrics-interval-ms allow-gpu-metrics allow-cpu-metrics`,
		"it tunes Triton's internals",
	},
	{
		`grpc-keepalive-time grpc-keepalive-timeout grpc-keepalive-permit-without-calls grpc-http2-max-pings-without-data
		grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes`,
		"the daemon answers every ping, and finds dead clients with TCP's keepalive",
	},
	{"grpc-max-connection-age grpc-max-connection-age-grace", "a connection has no greatest age"},
	{"reuse-http-port reuse-grpc-port", "each daemon needs ports of its own"},
	{
		`allow-sagemaker sagemaker-port sagemaker-safe-port-range sagemaker-thread-count
		allow-vertex-ai vertex-ai-port vertex-ai-thread-count vertex-ai-default-model`,
		"the daemon serves the KServe v2 protocol alone",
	},
	{"trace-file trace-level trace-rate trace-count trace-log-frequency", "use --trace-config"},
	{"cache-config response-cache-byte-size", "responses are not cached"},
	{"rate-limit rate-limit-resource", "limit a model with instance_group and max_queue_size"},
	{"host-policy", "start the daemon under numactl or taskset"},
	{"model-load-retry-count", "a load is tried once, and a stub that has loaded is restarted"},
	{"id", "the server's name is always tensorduct"},
}

// Triton's flags that stop the daemon, with what to do instead.
var refusedFlags = []struct{ names, advice string }{
	{"model-config-name", "name the config config.pbtxt"},
	{"model-namespacing", "give each model a name of its own"},
	{"http-header-forward-pattern grpc-header-forward-pattern", "send the values as request parameters"},
}

// The switches among those, which ask for nothing when they are false.
const tritonSwitches = "allow-sagemaker allow-vertex-ai model-namespacing reuse-http-port reuse-grpc-port"

func addTritonFlags(cmd *cobra.Command) {
	add := func(names string) {
		for name := range strings.FieldsSeq(names) {
			if slices.Contains(strings.Fields(tritonSwitches), name) {
				addSwitch(cmd, new(bool), name, false, "")
			} else {
				cmd.Flags().StringArray(name, nil, "")
			}
			cmd.Flags().Lookup(name).Hidden = true
		}
	}
	for _, ignored := range ignoredFlags {
		add(ignored.names)
	}
	for _, refused := range refusedFlags {
		add(refused.names)
	}
}

// asksForSomething reports whether the command line has a flag, other than a switch that is false.
func asksForSomething(cmd *cobra.Command, name string) bool {
	flag := cmd.Flags().Lookup(name)
	return flag.Changed && flag.Value.String() != "false"
}

func reviewTritonFlags(cmd *cobra.Command) error {
	for _, refused := range refusedFlags {
		for name := range strings.FieldsSeq(refused.names) {
			if asksForSomething(cmd, name) {
				return usageError(cmd, "Triton's --%s is not supported: %s", name, refused.advice)
			}
		}
	}
	for _, ignored := range ignoredFlags {
		for name := range strings.FieldsSeq(ignored.names) {
			if asksForSomething(cmd, name) {
				slog.Info("flag ignored: "+ignored.reason, "flag", "--"+name)
			}
		}
	}
	return nil
}
