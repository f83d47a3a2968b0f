package main

import (
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// Triton's flags that only tune its internals.
var tuningFlags = strings.Fields(`backend-directory backend-config repoagent-directory cache-directory
	pinned-memory-pool-byte-size cuda-memory-pool-byte-size cuda-virtual-address-size buffer-manager-thread-count
	model-load-thread-count model-load-gpu-limit min-supported-compute-capability enable-peer-access
	http-thread-count grpc-infer-thread-count grpc-infer-allocation-pool-size grpc-max-response-pool-size
	grpc-infer-response-compression-level metrics-interval-ms allow-gpu-metrics allow-cpu-metrics`)

// Its other flags, by the start of their names, and what to do instead.
var refusedFlags = [][2]string{
	{"model-store", "use --model-repository"},
	{"strict-model-config", "use --disable-auto-complete-config"},
	{"repository-poll-secs", "use --model-control-mode=explicit, and send a load request"},
	{"model-load-retry-count", "fix the load; a stub that has loaded once is restarted"},
	{"model-config-name", "name the config config.pbtxt"},
	{"model-namespacing", "give each model a name of its own"},
	{"log-", "it logs to standard error, and takes --log-verbose"},
	{"http-", useProxy}, {"grpc-", useProxy}, {"reuse-", useProxy},
	{"sagemaker-", useKServe}, {"vertex-ai-", useKServe}, {"allow-", useKServe},
	{"metrics-", "the metrics have no settings"}, {"trace-", "use the metrics, or the statistics"},
	{"cache-config", "cache in the model or the caller"}, {"response-cache-byte-size", "cache in the model or the caller"},
	{"rate-limit", "limit a model with instance_group and max_queue_size"},
	{"host-policy", "start the daemon under numactl or taskset"},
	{"id", "tell daemons apart with --socket"},
}

const (
	useProxy  = "put a proxy in front of the daemon"
	useKServe = "use the KServe v2 protocol, over HTTP or gRPC"
)

func addTritonFlags(cmd *cobra.Command) {
	for _, name := range tuningFlags {
		cmd.Flags().StringArray(name, nil, "")
		cmd.Flags().Lookup(name).Hidden = true
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if name, unknown := strings.CutPrefix(err.Error(), "unknown flag: --"); unknown {
			for _, refused := range refusedFlags {
				if strings.HasPrefix(name, refused[0]) {
					return usageError(cmd, "Triton's --%s is not supported: %s", name, refused[1])
				}
			}
		}
		return usageError(cmd, "%w", err)
	})
}

func noteTuningFlags(cmd *cobra.Command) {
	for _, name := range tuningFlags {
		if cmd.Flags().Changed(name) {
			slog.Info("flag ignored: it tunes Triton's internals", "flag", "--"+name)
		}
	}
}

// switchFlag is a bool with Triton's spellings.
type switchFlag bool

func addSwitch(cmd *cobra.Command, value *bool, name string, initial bool, usage string) {
	*value = initial
	cmd.Flags().VarPF((*switchFlag)(value), name, "", usage).NoOptDefVal = "true"
}

func (s *switchFlag) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 32)
	on, off := slices.Contains([]string{"true", "on"}, strings.ToLower(text)), slices.Contains([]string{"false", "off"}, strings.ToLower(text))
	if err != nil && !on && !off {
		return errors.New("expected true or false")
	}
	*s = switchFlag(on || err == nil && number > 0)
	return nil
}

func (s *switchFlag) String() string { return strconv.FormatBool(bool(*s)) }
func (*switchFlag) Type() string     { return "bool" }

// joinSwitches turns "--flag false" into "--flag=false", for the switches of the
// command that args name.
func joinSwitches(root *cobra.Command, args []string) (joined []string) {
	cmd, _, err := root.Find(args)
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if name, isFlag := strings.CutPrefix(arg, "--"); err == nil && isFlag && i+1 < len(args) && cmd.Flags().Lookup(name) != nil {
			if _, isSwitch := cmd.Flags().Lookup(name).Value.(*switchFlag); isSwitch && new(switchFlag).Set(args[i+1]) == nil {
				i++
				arg += "=" + args[i]
			}
		}
		joined = append(joined, arg)
	}
	return joined
}
