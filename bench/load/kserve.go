package load

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// KServe calls a model on a KServe v2 server, over gRPC with raw contents.
type KServe struct {
	conn    *grpc.ClientConn
	client  pb.GRPCInferenceServiceClient
	request *pb.ModelInferRequest
}

// NewKServe connects on first use.
func NewKServe(work Work, address string) (*KServe, error) {
	if strings.Contains(address, "://") {
		return nil, fmt.Errorf("%q is a URL; give the HOST:PORT of the server's gRPC door", address)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	name, version, _ := strings.Cut(work.Model, ":")
	request := &pb.ModelInferRequest{ModelName: name, ModelVersion: version, Parameters: pb.Parameters(work.Params)}
	for _, t := range work.Inputs {
		request.Inputs = append(request.Inputs, &pb.InferTensor{Name: t.Name, Datatype: t.DataType.String(), Shape: t.Shape})
		request.RawInputContents = append(request.RawInputContents, t.Clone().ConvertOrder(tensor.LittleEndian).Data)
	}
	for _, output := range work.Outputs {
		request.Outputs = append(request.Outputs, &pb.InferRequestedOutput{Name: output})
	}
	return &KServe{conn, pb.NewGRPCInferenceServiceClient(conn), request}, nil
}

// Close ends the connection.
func (k *KServe) Close() { _ = k.conn.Close() }

// Sample implements [Server].
func (k *KServe) Sample(ctx context.Context) (outputs []tensor.Tensor, err error) {
	response, err := k.client.ModelInfer(ctx, k.request)
	if fault.Code(err) == codes.Unavailable {
		return nil, fmt.Errorf("%w; is that its gRPC port, with no TLS?", fault.From(err))
	} else if err != nil {
		return nil, fault.From(err)
	} else if len(response.GetRawOutputContents()) != len(response.GetOutputs()) {
		return nil, nil // typed contents, which are not compared
	}
	for i, output := range response.GetOutputs() {
		t := tensor.Tensor{
			Name: output.GetName(), DataType: pb.ParseDataType(output.GetDatatype()), Order: tensor.LittleEndian,
			Shape: output.GetShape(), Data: response.GetRawOutputContents()[i],
		}
		if err := t.Validate(); err != nil {
			return nil, err
		}
		outputs = append(outputs, t.Clone().ConvertOrder(tensor.NativeOrder))
	}
	return outputs, nil
}

func (k *KServe) call(ctx context.Context) error {
	_, err := k.client.ModelInfer(ctx, k.request)
	return fault.From(err)
}

// totals has no times from a server without Triton's statistics.
func (k *KServe) totals(ctx context.Context) (totals, error) {
	t := totals{copiedBytes: -1}
	response, _ := k.client.ModelStatistics(ctx, &pb.ModelStatisticsRequest{Name: k.request.GetModelName(), Version: k.request.GetModelVersion()})
	for _, model := range response.GetModelStats() {
		stats := model.GetInferenceStats()
		t.calls += int64(stats.GetSuccess().GetCount())
		t.queue += time.Duration(stats.GetQueue().GetNs())
		t.model += time.Duration(stats.GetComputeInfer().GetNs())
	}
	return t, nil
}
