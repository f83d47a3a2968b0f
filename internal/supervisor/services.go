package supervisor

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/tensorduct/tensorduct/internal/modelmetrics"
)

// serveRequests answers what a Python model asks of the daemon, until its process
// has gone. tensorduct/_triton/daemon.py is the other end.
func (p *process) serveRequests(socket io.ReadWriter) {
	metrics := p.version.supervisor.Metrics.NewOwner()
	defer metrics.Close()
	for decoder, encoder := json.NewDecoder(socket), json.NewEncoder(socket); ; {
		var message struct {
			Service string
			Request json.RawMessage
		}
		if decoder.Decode(&message) != nil {
			return
		}
		var value any
		err := fmt.Errorf("the daemon has no service %q", message.Service)
		if message.Service == "metric" {
			var request modelmetrics.Request
			if err = json.Unmarshal(message.Request, &request); err == nil {
				value, err = metrics.Do(request)
			}
		}
		answer := map[string]any{"value": value}
		if err != nil {
			answer = map[string]any{"error": err.Error()}
		}
		if encoder.Encode(answer) != nil {
			return
		}
	}
}
