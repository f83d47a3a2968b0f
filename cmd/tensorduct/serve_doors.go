package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/daemon"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/stats"
	"github.com/tensorduct/tensorduct/internal/settings"
)

type doorFlags struct {
	daemon.Doors
	maxInputSize, rawOrder string
	httpPolicy, grpcPolicy policyFlags
	metricsConfig          []string
}

func (f *doorFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	for _, door := range []struct {
		name, title string
		address     *daemon.Address
		port        uint16
	}{{"http", "KServe's HTTP protocol", &f.HTTP, 8000}, {"grpc", "KServe's gRPC protocol", &f.GRPC, 8001}, {"metrics", "Prometheus metrics", &f.Metrics, 8002}} {
		addSwitch(cmd, &door.address.Allow, "allow-"+door.name, true, "serve "+door.title)
		flags.StringVar(&door.address.Host, door.name+"-address", "127.0.0.1", "the `ADDRESS` for "+door.title+"; 0.0.0.0 admits other hosts")
		flags.Uint16Var(&door.address.Port, door.name+"-port", door.port, "the `PORT` for "+door.title+"; 0 takes a free one")
	}
	flags.StringVar(&f.maxInputSize, "http-max-input-size", "64MiB", "the largest HTTP request, decompressed (`SIZE`)")
	flags.Int64Var(&f.MaxRequests, "max-requests", 1024, "refuse inference requests beyond this `NUMBER` at once")
	f.TransferTimeout = time.Minute
	addDurationFlag(cmd, &f.TransferTimeout, "transfer-timeout", "drop a client that takes `DURATION` to send one request or to take one reply")
	f.AdmissionTimeout = time.Minute
	addDurationFlag(cmd, &f.AdmissionTimeout, "admission-timeout", "refuse a request that waits for memory while nothing ahead finishes for `DURATION`")
	flags.StringVar(&f.rawOrder, "raw-byte-order", "little", "the `ORDER` of clients' raw tensors and regions: little or big")
	addSwitch(cmd, &f.AllowClientShm, "allow-client-shm", false, "let clients register shared memory, and so read and write any file of this user in /dev/shm")
	f.httpPolicy.add(cmd, "http", "HTTP", "http-restricted-api")
	f.grpcPolicy.add(cmd, "grpc", "gRPC", "grpc-restricted-protocol")
	flags.StringArrayVar(&f.metricsConfig, "metrics-config", nil, "a `SETTING` such as summary_latencies=true or histogram_latencies=true; repeatable")
}

func (f *doorFlags) parse(cmd *cobra.Command) error {
	size, err := settings.ParseSize(f.maxInputSize)
	if err != nil {
		return usageError(cmd, "--http-max-input-size: %w", err)
	}
	f.MaxHTTPBytes = int64(size)
	f.RawOrder, err = door.ParseOrder(f.rawOrder)
	if err != nil {
		return usageError(cmd, "--raw-byte-order: %w", err)
	}
	for _, address := range []*daemon.Address{&f.HTTP, &f.GRPC, &f.Metrics} {
		address.Host = strings.TrimSuffix(strings.TrimPrefix(address.Host, "["), "]") // as an IPv6 address is written in a URL
	}
	f.HTTP.Policy, err = f.httpPolicy.parse(cmd)
	if err != nil {
		return err
	}
	f.GRPC.Policy, err = f.grpcPolicy.parse(cmd)
	if err != nil {
		return err
	}
	f.Latencies, err = stats.ParseLatencies(f.metricsConfig)
	if err != nil {
		return usageError(cmd, "--metrics-config %w", err)
	}
	switch {
	case f.MaxRequests < 1 || f.TransferTimeout == 0 || f.AdmissionTimeout == 0:
		return usageError(cmd, "--admission-timeout, --max-requests and --transfer-timeout must be above 0")
	case f.HTTP.Host == "" || f.GRPC.Host == "" || f.Metrics.Host == "":
		return usageError(cmd, "an address is empty; 0.0.0.0 admits other hosts")
	}
	return nil
}
