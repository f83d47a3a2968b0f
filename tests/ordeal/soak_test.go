package ordeal

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

// seat is a place in the soak, which a new process takes when the last is killed.
type seat struct {
	in     language
	serves string // empty for a backend
	odds   int    // its share of the kills; one with none shows what leaks

	*process
	hammer, tally job
	asked         time.Time // for the tally
	latest        Reply
}

type soak struct {
	*world
	random     *rand.Rand
	seats      []*seat
	ended      Reply // the calls of backends that were killed
	supervised []int // pids of the stubs of daemons that were killed
}

const daemonOdds = 10 // to one, against

// Only Go serves "quick", which lets a run reach millions of calls.
var soakModels = []string{"echo", "stream", "quick", "supervised", "batched", "sequence"}

func TestSoak(t *testing.T) {
	s := &soak{
		world:  newWorld(t, "--model-repository", repository(t, "supervised")),
		random: rand.New(rand.NewPCG(*seed, 0)),
		seats: []*seat{
			{in: golang, serves: "echo"}, {in: python, serves: "echo"}, {in: golang}, {in: python},
			{in: golang, serves: "echo", odds: 4}, {in: python, serves: "echo", odds: 1},
			{in: golang, serves: "stream", odds: 3}, {in: python, serves: "stream", odds: 1},
			{in: golang, serves: "quick", odds: 3}, {in: golang, odds: 6}, {in: python, odds: 2},
			{in: clang, serves: "echo"}, {in: clang},
			{in: clang, serves: "echo", odds: 2}, {in: clang, serves: "stream", odds: 2}, {in: clang, odds: 3},
			{in: clang, serves: "batched"}, {in: clang, serves: "batched", odds: 3},
			{in: golang, serves: "sequence", odds: 2}, {in: clang, serves: "sequence", odds: 2},
		},
	}
	for _, seat := range s.seats {
		s.fill(seat)
	}
	s.awaitLinks()
	before := map[*process]footprint{}
	for _, seat := range s.seats {
		if seat.odds == 0 {
			before[seat.process] = seat.footprint()
		}
	}
	daemonBefore, began := s.daemon.footprint(), time.Now()

	for _, seat := range s.backends() {
		s.startHammer(seat)
	}
	for kill := 1; kill <= *kills; kill++ {
		time.Sleep(time.Duration(s.random.Int64N(int64(100 * time.Millisecond))))
		s.awaitCalls(*calls * kill / (*kills + 1))
		// The last daemon too lives long enough to leak.
		if half := (*kills + 1) / 2; kill == half || kill < half && s.random.IntN(daemonOdds) == 0 {
			s.killDaemon()
		} else {
			s.killPeer()
		}
	}
	s.awaitCalls(*calls)
	for _, seat := range s.backends() {
		seat.do(Command{Op: "halt"})
		seat.hammer.succeeds()
	}
	total, took := s.count(), time.Since(began)

	for _, seat := range s.seats {
		seat.do(Command{Op: "release"})
		seat.do(Command{Op: "census"}) // collects the tracebacks of Python's cancelled tasks, which hold arrays
	}
	t.Parallel() // the rest is waiting
	s.awaitLinks()
	s.eventually("all shared memory is given back", func() bool {
		for _, all := range s.counters() {
			if slices.ContainsFunc(all, func(c *controlpb.Counters) bool { return !atRest(c) || c.GetMemoryBytes() > 0 }) {
				return false
			}
		}
		return true
	})
	before[s.daemon] = daemonBefore
	for p, start := range before {
		p.returnsTo(start)
	}
	s.eventually("no stub has outlived its daemon", func() bool { return !slices.ContainsFunc(s.supervised, alive) })
	require.Positive(t, min(total.Expired, total.Cancelled), "no deadline or no cancel won its race")
	fmt.Printf("soak: seed %d, %d kills in %s; %d calls right, %d expired, %d cancelled, %d lost with their stub; no wrong byte, hang or leak\n",
		*seed, *kills, took.Round(time.Second), total.Right, total.Expired, total.Cancelled, total.Lost)
}

func (s *soak) backends() []*seat {
	return slices.DeleteFunc(slices.Clone(s.seats), func(seat *seat) bool { return seat.serves != "" })
}

func (s *soak) fill(seat *seat) {
	seat.process, seat.latest = s.peer(seat.in, 0, "--serve="+seat.serves), Reply{}
}

// awaitLinks waits until the daemon lists the living and no others, with a link from each backend to each stub.
func (s *soak) awaitLinks() {
	backends := s.backends()
	for _, seat := range backends {
		for _, model := range soakModels {
			seat.do(Command{Op: "open", Model: model})
		}
	}
	stubs := len(s.seats) - len(backends) + 1
	s.eventually("every backend has a link to every stub", func() bool {
		listed, ends := s.counters(), 0
		for _, all := range listed {
			for _, c := range all {
				ends += len(c.GetLinks())
			}
		}
		return len(listed) == len(backends)+stubs && ends == 2*len(backends)*stubs
	})
}

func (s *soak) startHammer(seat *seat) {
	models := slices.Clone(soakModels)
	if seat.in == python {
		models = slices.DeleteFunc(models, func(model string) bool { return model == "sequence" })
	} else {
		models = append(models, "batched", "batched", "batched", "sequence", "sequence")
		models = append(models, slices.Repeat([]string{"echo", "quick", "quick"}, 12)...)
	}
	seat.hammer = seat.send(Command{Op: "hammer", Models: models, Seed: s.random.Uint64()})
	seat.tally, seat.asked = seat.send(Command{Op: "tally"}), time.Now()
}

func (s *soak) killDaemon() {
	s.supervised = append(s.supervised, children(s.daemon.pid)...)
	s.daemon.kill()
	s.startDaemon()
}

func (s *soak) killPeer() {
	var draw []*seat
	for _, seat := range s.seats {
		for range seat.odds {
			draw = append(draw, seat)
		}
	}
	victim := draw[s.random.IntN(len(draw))]
	if s.random.IntN(8) > 0 { // most die at work, and some as they start
		victim.until("the victim is at work", func(c *controlpb.Counters) bool { return c.GetCalls() > 0 })
	}
	victim.kill()
	s.ended.add(victim.latest)
	if s.fill(victim); victim.serves == "" {
		s.startHammer(victim)
	}
}

func (r *Reply) add(other Reply) {
	r.Right += other.Right
	r.Expired += other.Expired
	r.Cancelled += other.Cancelled
	r.Lost += other.Lost
}

// count adds up the calls so far, and fails if one hangs.
func (s *soak) count() Reply {
	total := s.ended
	for _, seat := range s.backends() {
		if seat.tally.done() || !alive(seat.pid) || time.Since(seat.asked) > *hangLimit { // one that is starting holds up nobody
			seat.latest = seat.tally.succeeds()
			seat.tally, seat.asked = seat.send(Command{Op: "tally"}), time.Now()
		}
		require.Less(s, seat.latest.OldestSeconds, hangLimit.Seconds(), "a call hangs in %s", seat.process)
		total.add(seat.latest)
	}
	return total
}

func (s *soak) awaitCalls(least int) {
	for s.count().Right < least {
		time.Sleep(20 * time.Millisecond)
	}
}
