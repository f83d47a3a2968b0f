package backend

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// A call is bound to an instance as late as can be, by docs/queue-protocol.md. This file moves
// calls from the line to the instances. model.mu guards all of it.

// waiting returns the number of calls that the handle holds.
func (m *Model) waiting() int { return m.line.count + m.sequences.behind }

// advance sends the calls that can go, and tells the instances of the rest. It follows any change.
func (m *Model) advance() {
	if m.closed {
		return
	}
	m.sequences.advance()
	obstacle := m.sendLine()
	for m.sequences.changed { // a call that failed in the line may have left others to go on
		m.sequences.advance()
		obstacle = m.sendLine()
	}
	first := m.publishWords()
	if first != nil && obstacle != planComing { // or else the call would go to whichever instance has its plan first
		m.offer(first)
	}
	if k := m.lastResort; k != nil {
		k.closeIfDone()
	}
	if !m.reviewDue && (m.waiting() > 0 || m.mayHaveSplitBatch()) {
		m.reviewDue = true
		time.AfterFunc(patience, m.review)
	}
}

// sendLine returns what came of the last call that it tried.
func (m *Model) sendLine() (last attempt) {
	for c := range m.line.all {
		last = m.sendToBest(c)
		if last == planComing || last == noRoom {
			break
		}
	}
	return last
}

// sendToBest sends a call of the line, or fails the call, or leaves it.
func (m *Model) sendToBest(c *call) attempt {
	var passed []*conn
	for k := m.best(nil); k != nil; k = m.best(passed) {
		if result := k.take(c); result != unable {
			return result
		}
		passed = append(passed, k) // another instance beats waiting
	}
	if len(passed) > 0 {
		return unable
	}
	return noRoom
}

// attempt is what came of giving a call to an instance.
type attempt uint8

const (
	taken      attempt = iota // the call is in flight, or has failed
	planComing                // in a moment
	unable                    // the plan is overdue, or the link is full or closed
	noRoom                    // in any instance
)

// take sends a call that waits in the handle.
func (k *conn) take(c *call) attempt {
	if k.inFlight == wire.MaxCalls {
		return unable
	}
	p, overdue, err := k.planFor(c.request)
	if err == nil && k.schema.Decoupled != c.decoupled {
		err = fault.New(codes.Unavailable, "model %q was replaced by one of another kind while the call waited", k.model.name)
	}
	switch {
	case err != nil:
	case p == nil && overdue:
		return unable
	case p == nil:
		return planComing
	default:
		err = k.sendWaiting(c, p)
	}
	if errors.Is(err, link.ErrClosed) {
		return unable
	}
	if err != nil {
		c.reject(err)
	}
	return taken
}

func (k *conn) sendWaiting(c *call, p *plan) error {
	m := k.model
	c.stateWait(k)
	if err := k.send(c.request, p); err != nil {
		return err
	}
	c.leavePlace()
	k.track(c, p)
	if k.shared {
		k.sentSize += c.size(&k.schema.Scheduling)
	}
	if c.order < m.latestSent {
		k.urge(c.id) // the replies to later calls may stay unread until this call is answered
	}
	m.latestSent = max(m.latestSent, c.order)
	return nil
}

// best returns the instance that the next call of the line is to go to, or nil.
func (m *Model) best(except []*conn) (best *conn) {
	if len(m.conns) == 0 && !slices.Contains(except, m.lastResort) {
		return m.lastResort
	}
	var bestAppeal appeal
	for _, k := range m.conns {
		if slices.Contains(except, k) {
			continue
		}
		a := k.appeal()
		if a.room > 0 && (best == nil || a.beats(bestAppeal)) {
			best, bestAppeal = k, a
		}
	}
	return best
}

// appeal is how much an instance wants a call.
type appeal struct {
	room      int64
	gathering bool
	burden    int64
}

func (a appeal) beats(other appeal) bool {
	if a.gathering != other.gathering {
		return a.gathering
	}
	return a.burden < other.burden
}

func (k *conn) appeal() appeal {
	if k.inFlight == wire.MaxCalls {
		return appeal{}
	}
	if !k.shared {
		return appeal{room: 1, burden: int64(k.load())}
	}
	table, row := k.link.PeerCounters()
	// In this order a stale reading overstates the room. That costs a hand-back, where the opposite could split a batch.
	room := int64(uint32(table.Room.Load()))
	onTheWay := int64(uint32(k.sentSize - row.Received.Load()))
	a := appeal{room: room - onTheWay}
	switch scheduling := &k.schema.Scheduling; {
	case scheduling.Sequences:
		a.burden = -a.room
	case scheduling.Batches: // with no burden, so that every handle picks the same idle instance
		a.gathering = onTheWay > 0 || table.Gathering.Load() != 0
	default:
		a.burden = int64(k.load())
	}
	return a
}

// publishWords lets the instances compare this handle's first call, which it returns, with other handles'.
func (m *Model) publishWords() (first *call) {
	words, first := &m.endpoint.Table.Line, m.line.first()
	words.Behind.Set(uint64(m.sequences.behind))
	if first == nil {
		if words.Held.Load() != 0 {
			words.Held.Store(0)
			for k := range m.linked {
				k.offered = false
			}
		}
		return nil
	}
	words.FirstLevel.Set(first.ticket.level)
	words.FirstSince.Set(uint64(poll.UnixNanos(first.ticket.madeAt)))
	words.Held.Store(uint64(m.line.count))
	return first
}

// offer has the instances invite this handle when they have room.
func (m *Model) offer(first *call) {
	for _, k := range m.conns {
		if k.shared && !k.offered && k.canCarry(first) {
			k.offered = true
			k.link.Notify(wire.Header{Kind: wire.KindOffer})
		}
	}
}

// canCarry starts to prepare the call's plan if the instance lacks it.
func (k *conn) canCarry(c *call) bool {
	p, _, err := k.planFor(c.request)
	return (p != nil || err != nil) && k.inFlight < wire.MaxCalls
}

// answerInvitation gives an instance the first calls of the line.
func (k *conn) answerInvitation(room uint64) {
	m, start, sent := k.model, k.sentSize, k.serial
	for c := range m.line.all {
		if !k.shared || !k.takesCalls() || k.sentSize-start >= room || k.take(c) != taken {
			break
		}
	}
	if k.serial == sent {
		k.offered = false
	}
	m.publishWords() // or else the stub would invite again for nothing
	k.link.Notify(wire.Header{Kind: wire.KindAnswer, Arg: uint32(k.serial - sent)})
	m.advance()
}

// mayHaveSplitBatch reports whether the handle has calls in any but the first of several instances that form batches.
func (m *Model) mayHaveSplitBatch() bool {
	if len(m.conns) < 2 {
		return false
	}
	scheduling := &m.conns[0].schema.Scheduling
	return scheduling.Batches && !scheduling.Sequences &&
		slices.ContainsFunc(m.conns[1:], func(k *conn) bool { return k.shared && k.inFlight > 0 })
}

// mergeBatches recalls the calls that wait for a fuller batch in one instance while an earlier instance gathers too.
func (m *Model) mergeBatches() {
	firstFound := false
	for _, k := range m.conns {
		if table, _ := k.link.PeerCounters(); !k.shared || table.Gathering.Load() == 0 {
			continue
		}
		if firstFound && k.inFlight > 0 {
			k.link.Notify(wire.Header{Kind: wire.KindRecall})
		}
		firstFound = true
	}
}

// review takes the lock. It runs for as long as calls wait, since time alone makes a plan overdue and ends the wait limit.
func (m *Model) review() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reviewDue = false
	for _, c := range m.waitingCalls() {
		if c.place == inLine || c.place == behindInSequence {
			c.giveUpIfStranded()
		}
	}
	if m.mayHaveSplitBatch() {
		m.mergeBatches()
	}
	m.advance()
}

func (m *Model) waitingCalls() []*call {
	return slices.AppendSeq(slices.Collect(m.line.all), m.sequences.all)
}

// giveUpIfStranded fails a call with no deadline, once no instance has been able to take it for the wait limit.
func (c *call) giveUpIfStranded() {
	m, now := c.model, poll.Now()
	candidates := m.conns
	if c.place == behindInSequence && c.sequence.opening == nil {
		candidates = []*conn{c.sequence.home()}
	}
	hasPlan := func(k *conn) bool { return k != nil && (k.canCarry(c) || k.inFlight == wire.MaxCalls) }
	switch {
	case slices.ContainsFunc(candidates, hasPlan):
		c.ticket.strandedAt = 0
	case c.ticket.strandedAt == 0:
		c.ticket.strandedAt = now
	case now-c.ticket.strandedAt >= m.waitLimit && c.request.inputs.Deadline().IsZero():
		c.reject(m.errGaveUp())
	}
}
