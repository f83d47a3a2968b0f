// This HTTP service answers with a Python model, which it launches itself. Run it in its own folder:
//
//	go run .
//	curl -d '[1, 2, 3, 4, 100]' localhost:8080/outliers
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/launch"
	"github.com/tensorduct/tensorduct/tensor"
)

func main() {
	address := flag.String("address", "localhost:8080", "where to listen")
	file := flag.String("model", "outliers.py", "the model's file")
	flag.Parse()
	log.Fatal(serve(*address, *file))
}

func serve(address, file string) error {
	model, err := launch.Start(context.Background(), file, launch.WithInstances(2), launch.WithExecuteTimeout(10*time.Second))
	if err != nil {
		return err
	}
	defer model.Close()

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	log.Println("serving on", listener.Addr())
	http.Handle("POST /outliers", outliers{model})
	return (&http.Server{ReadTimeout: time.Minute}).Serve(listener)
}

type outliers struct{ model *backend.Model }

func (o outliers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var values []float64
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&values); err != nil {
		http.Error(w, "send a list of numbers: "+err.Error(), http.StatusBadRequest)
		return
	}
	scores, err := o.score(r.Context(), values)
	switch status.Code(err) {
	case codes.OK:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(scores) // it fails if the client has gone
	case codes.InvalidArgument:
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (o outliers) score(ctx context.Context, values []float64) ([]float64, error) {
	outputs, err := o.model.Infer(ctx, []tensor.Tensor{tensor.FromSlice("values", values, int64(len(values)))})
	if err != nil {
		return nil, err
	}
	return tensor.View[float64](outputs[0])
}
