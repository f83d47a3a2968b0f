// This peer obeys the commands of package ordeal.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/tensorduct/tensorduct/tests/ordeal"
)

var (
	served      = flag.String("serve", "", "the model to serve, if any")
	waitSeconds = flag.Float64("wait", 120, "the wait limit")

	printing sync.Mutex
	resumed  = make(chan struct{}, 1)
)

func main() {
	flag.Parse()
	if *served == "" {
		obeyAll()
		return
	}
	go obeyAll()
	if err := serve(*served); err != nil {
		log.Fatal(err)
	}
}

func obeyAll() {
	for commands := json.NewDecoder(os.Stdin); ; {
		var c ordeal.Command
		if commands.Decode(&c) != nil {
			return
		}
		go func() {
			reply := ordeal.Reply{ID: c.ID}
			err := obey(c, &reply)
			report(reply, err)
		}()
	}
}

func obey(c ordeal.Command, reply *ordeal.Reply) (err error) {
	switch c.Op {
	case "call":
		err = callOnce(c)
	case "flood":
		err = flood(c)
	case "hammer":
		err = hammer(c)
	case "halt":
		halted.Store(true)
	case "open":
		ctx, cancel := limit(c)
		defer cancel()
		_, err = handle(ctx, c.Model)
	case "close":
		closeHandle(c.Model)
	case "resume":
		resumed <- struct{}{}
	case "release":
		release(c.Count)
	case "tally":
		tally(reply)
	case "census":
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties every sync.Pool
		runtime.ReadMemStats(&memory)
		reply.Tasks, reply.Objects = runtime.NumGoroutine(), int(memory.HeapObjects)
	default:
		err = fmt.Errorf("unknown command %q", c.Op)
	}
	return err
}

func report(reply ordeal.Reply, err error) {
	if err != nil {
		reply.Code, reply.Error = uint32(status.Code(err)), err.Error()
	}
	printing.Lock()
	defer printing.Unlock()
	_ = json.NewEncoder(os.Stdout).Encode(reply) // a failure means that the test has ended
}

func pauseIf(here bool) {
	if here {
		report(ordeal.Reply{Event: "paused"}, nil)
		<-resumed
	}
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
