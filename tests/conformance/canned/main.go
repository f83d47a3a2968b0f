// This server gives every request a reply that was made beforehand, from net/http and grpc-go as
// they come. It shows what the client and the network cost, with no model behind them.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/grpc"

	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

const (
	model       = "identity"
	outputBytes = 64
)

func main() {
	httpAddress := flag.String("http", "", "the `HOST:PORT` for HTTP")
	grpcAddress := flag.String("grpc", "", "the `HOST:PORT` for gRPC")
	flag.Parse()
	listener, err := net.Listen("tcp", *grpcAddress)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.NumStreamWorkers(32))
	pb.RegisterGRPCInferenceServiceServer(server, service{})
	go func() { log.Fatal(server.Serve(listener)) }()
	log.Fatal(http.ListenAndServe(*httpAddress, routes()))
}

func routes() http.Handler {
	mux := http.NewServeMux()
	answer := func(path, text, binary string) {
		body := []byte(text + binary)
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if binary != "" {
				w.Header().Set("Inference-Header-Content-Length", strconv.Itoa(len(text)))
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(body)
		})
	}
	const path = "/v2/models/" + model
	answer("/v2", `{"extensions":[]}`, "")
	answer("/v2/health/ready", `{}`, "")
	answer(path, `{"name":"identity","versions":["1"],"inputs":[{"name":"X","datatype":"UINT8","shape":[-1]}],
		"outputs":[{"name":"X_OUT","datatype":"UINT8","shape":[-1]}]}`, "")
	answer(path+"/config", `{"name":"identity","platform":"","max_batch_size":0}`, "")
	answer(path+"/infer", fmt.Sprintf(`{"model_name":"identity","outputs":[{"name":"X_OUT","datatype":"UINT8","shape":[%d],
		"parameters":{"binary_data_size":%[1]d}}]}`, outputBytes), strings.Repeat("\x00", outputBytes))
	return mux
}

type service struct {
	pb.UnimplementedGRPCInferenceServiceServer
}

func (service) ServerMetadata(context.Context, *pb.ServerMetadataRequest) (*pb.ServerMetadataResponse, error) {
	return &pb.ServerMetadataResponse{}, nil
}

func (service) ModelMetadata(context.Context, *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	vector := func(name string) []*pb.TensorMetadata {
		return []*pb.TensorMetadata{{Name: name, Datatype: "UINT8", Shape: []int64{-1}}}
	}
	return &pb.ModelMetadataResponse{Name: model, Versions: []string{"1"}, Inputs: vector("X"), Outputs: vector("X_OUT")}, nil
}

func (service) ModelConfig(context.Context, *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	return &pb.ModelConfigResponse{Config: &pb.ModelConfig{Name: model}}, nil
}

var reply = &pb.ModelInferResponse{
	ModelName:         model,
	Outputs:           []*pb.InferTensor{{Name: "X_OUT", Datatype: "UINT8", Shape: []int64{outputBytes}}},
	RawOutputContents: [][]byte{make([]byte, outputBytes)},
}

func (service) ModelInfer(context.Context, *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
	return reply, nil
}
