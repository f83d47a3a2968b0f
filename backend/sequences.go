package backend

import (
	"container/list"
	"io"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	seq "github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// A sequence lives in one instance, which publishes the sequence's key. This file sends a
// sequence's calls there, in order. model.mu guards all of it.

// rememberedLosses is how many ended links' sequences a handle can name as lost.
const rememberedLosses = 64

// sequences is the sequences that a handle has calls of.
type sequences struct {
	byID    map[seq.ID]*sequence
	due     map[*sequence]struct{} // whose first waiting call may be able to go
	changed bool                   // one has fallen due since the last advance
	behind  int                    // calls that wait in all of them
	losses  []loss                 // the latest last
}

// loss is the sequences that were live when a link ended.
type loss struct {
	keys  map[uint64]struct{}
	cause error
}

type sequence struct {
	model   *Model
	id      seq.ID
	calls   int       // that have not ended
	conn    *conn     // that the latest of those went to, or nil
	opening *call     // which has no seat yet, and holds up the rest
	waiting list.List // of calls that are not sent
}

// join puts a new call at the end of its sequence.
func (ss *sequences) join(c *call, id seq.ID) {
	s := ss.byID[id]
	if s == nil {
		s = &sequence{model: c.model, id: id}
		ss.byID[id] = s
	}
	s.calls++
	c.sequence = s
	s.add(c)
}

func (s *sequence) add(c *call) {
	c.place, c.element = behindInSequence, insertByAge(&s.waiting, c)
	s.model.sequences.behind++
	s.fallDue()
}

func (s *sequence) remove(c *call) {
	s.waiting.Remove(c.element)
	c.place, c.element = nowhere, nil
	s.model.sequences.behind--
}

func (s *sequence) fallDue() {
	if ss := &s.model.sequences; s.waiting.Len() > 0 {
		ss.due[s], ss.changed = struct{}{}, true
	}
}

// all yields the calls that wait behind others.
func (ss *sequences) all(yield func(*call) bool) {
	for _, s := range ss.byID {
		if !eachCall(&s.waiting, yield) {
			return
		}
	}
}

func (ss *sequences) advance() {
	ss.changed = false
	for s := range ss.due {
		if s.advance() {
			delete(ss.due, s)
		}
	}
}

// advance sends the waiting calls. It reports false if the first is held up by its link, and so must try again.
func (s *sequence) advance() (settled bool) {
	for s.opening == nil && s.waiting.Len() > 0 {
		c, k := s.waiting.Front().Value.(*call), s.home()
		switch {
		case k != nil:
			if k.take(c) != taken {
				return false
			}
		case s.model.opening > 0:
			return false // the sequence may live in an instance that is being linked
		case c.opens:
			s.remove(c)
			s.opening = c
			c.joinLine()
		default:
			c.reject(s.errNotLive())
		}
	}
	return true
}

// home returns the instance that has the sequence, or nil.
func (s *sequence) home() (home *conn) {
	if s.conn != nil {
		return s.conn
	}
	key := s.id.Key()
	for k := range s.model.linked {
		if (home == nil || k.instance < home.instance) && k.hasSeated(key) {
			home = k
		}
	}
	return home
}

// keepsSequences reports whether the instance publishes its sequences.
func (k *conn) keepsSequences() bool {
	return k.schema.Scheduling.Sequences && k.link.Has(wire.FeatureQueue)
}

func (k *conn) hasSeated(wanted uint64) bool {
	if !k.keepsSequences() {
		return false
	}
	table, _ := k.link.PeerCounters()
	for key := range table.SeatedKeys {
		if key == wanted {
			return true
		}
	}
	return false
}

// sent follows the sending of one of the sequence's calls.
func (s *sequence) sent(c *call, k *conn) {
	s.conn = k
	if c.opens {
		s.opening = c
		for _, l := range s.model.sequences.losses {
			delete(l.keys, s.id.Key())
		}
	}
}

// seated lets the calls behind an opening call go.
func (s *sequence) seated(c *call) {
	if s.opening == c {
		s.opening = nil
		s.fallDue()
	}
}

// takeBack puts a call that an instance has not started before the later calls.
func (s *sequence) takeBack(c *call) {
	if s.opening == c {
		s.opening = nil
	}
	s.conn = nil
	s.add(c)
}

// leave follows the end of a call. reached says whether the call was in flight. The calls behind one that
// never reached its sequence would run on a state with a gap, so they end too.
func (s *sequence) leave(c *call, reached bool) {
	unseated := s.opening == c
	s.seated(c)
	if (unseated || !reached) && c.end != io.EOF { //nolint:errorlint // the mark is never wrapped
		s.failBehind(c)
	}
	s.calls--
	if s.calls == 0 {
		delete(s.model.sequences.byID, s.id)
	}
	s.fallDue()
}

func (s *sequence) failBehind(failed *call) {
	var doomed []*call
	for element := s.waiting.Front(); element != nil; element = element.Next() {
		c := element.Value.(*call)
		if c.order > failed.order && c.opens {
			break
		}
		if c.order > failed.order {
			doomed = append(doomed, c)
		}
	}
	err := fault.New(fault.Code(failed.end), "an earlier request of sequence %s has failed: %w", s.id, failed.end)
	for _, c := range slices.Backward(doomed) { // so that each finds none behind itself
		c.reject(err)
	}
}

// noteLoss follows the end of a link.
func (ss *sequences) noteLoss(k *conn, cause error) {
	for _, s := range ss.byID {
		if s.conn == k {
			s.conn = nil
			s.fallDue()
		}
	}
	if !k.keepsSequences() {
		return
	}
	table, _ := k.link.PeerCounters()
	lost := loss{map[uint64]struct{}{}, cause}
	for key := range table.SeatedKeys {
		lost.keys[key] = struct{}{}
	}
	if len(lost.keys) > 0 {
		ss.losses = append(ss.losses[max(len(ss.losses)+1-rememberedLosses, 0):], lost)
	}
}

func (s *sequence) errNotLive() error {
	for _, l := range slices.Backward(s.model.sequences.losses) {
		if _, lost := l.keys[s.id.Key()]; lost {
			return s.errLost(l.cause)
		}
	}
	return seq.ErrNotStarted(s.model.name, s.id)
}

func (s *sequence) errLost(cause error) error {
	return fault.New(codes.FailedPrecondition, "sequence %s was lost with its instance, and must start again: %s", s.id, cause.Error())
}
