// Package ordeal tests real processes through kills, stops, long runs and limits.
//
// The tests steer peers, written in Go (./peer), Python (ordeal_peer.py) and C (core/tests/ordeal), with one
// [Command] on each line of their input. A peer runs its commands concurrently,
// prints a [Reply] for each, and exits if it ever sees a wrong byte.
//
// A model takes x, in which word i is x[0]+i. Its response number k has y, in which
// word i is ^x[i]+k, and same, which is x passed through. The model called "stream"
// is decoupled. Every call has a random x[0], so no other call's bytes can pass.
//
// The model "batched" has priorities and batches. The model "sequence" has sequences, and
// exits unless a call's parameter "step" counts the calls that its sequence has run.
package ordeal

// Command is a job for a peer.
type Command struct {
	ID int
	// Op is one of:
	//   - call: make one call, on a handle that it opens if need be;
	//   - flood: make Count calls at once;
	//   - hammer: make random calls, from a worker for each of Models, until a halt;
	//   - halt: let the hammer finish;
	//   - open, close: do that to the handle on Model;
	//   - resume: go on from a pause;
	//   - release: check and let go of all held tensors but the latest Count;
	//   - tally: report on the hammer's calls;
	//   - census: collect garbage, and report Tasks and Objects.
	Op     string
	Model  string
	Models []string
	Seed   uint64

	Words          int      // the length of x
	Sparse         bool     // touch only the words at the ends and around each multiple of 2 GiB
	Count          int      // for a call, the responses of a stream
	Want           []string // the requested outputs
	Seconds        float64  // the deadline, if not zero
	Hold           bool     // the backend holds on to the response
	Keep           bool     // the stub holds on to x
	Priority       int      // if not zero
	Sequence, Step int64    // the id and the place of a call in a sequence, whose first step is 1
	Last           bool     // it ends the sequence
	// Pause is where to report the event "paused" and await a resume: "input" or
	// "stream" in the backend, "handler" or "output" in the stub.
	Pause string
}

// Reply ends a command, or with no ID reports the event "paused".
type Reply struct {
	ID    int
	Event string
	Code  uint32 // a gRPC status code
	Error string

	Right, Expired, Cancelled, Lost int     // how the hammer's calls have ended
	OldestSeconds                   float64 // the age of its oldest call in flight
	Tasks                           int     // goroutines, or threads
	Objects                         int     // live ones on the language's heap
}
