// This program receives OTLP traces over HTTP on a free loopback port. It prints its address, and
// then each span as a line of JSON.
package main

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/proto"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	http.HandleFunc("POST /v1/traces", receive)
	log.Fatal(http.Serve(listener, nil))
}

func receive(w http.ResponseWriter, r *http.Request) {
	var request collector.ExportTraceServiceRequest
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = proto.Unmarshal(body, &request)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				_ = json.NewEncoder(os.Stdout).Encode(map[string]any{
					"name": s.GetName(), "trace": hex.EncodeToString(s.GetTraceId()), "state": s.GetTraceState(),
					"id": hex.EncodeToString(s.GetSpanId()), "parent": hex.EncodeToString(s.GetParentSpanId()),
					"start": s.GetStartTimeUnixNano(), "end": s.GetEndTimeUnixNano(), "error": s.GetStatus().GetMessage(),
					"attributes": texts(s.GetAttributes()), "resource": texts(resource.GetResource().GetAttributes()),
				})
			}
		}
	}
}

func texts(attributes []*common.KeyValue) map[string]string {
	result := map[string]string{}
	for _, a := range attributes {
		result[a.GetKey()] = a.GetValue().GetStringValue()
	}
	return result
}
