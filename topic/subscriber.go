package topic

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Subscriber receives a topic's messages, from all its publishers as they come and go. It is safe for
// concurrent use, and each message then goes to one goroutine.
type Subscriber struct {
	member
	depth int
	drops bool

	unread  []*message // the oldest first
	missed  uint64
	inlets  map[*inlet]struct{}
	awaited map[uint64]bool // publishers that were there first, and have not joined; nil until the daemon has named them
}

// Subscribe returns a subscriber that gets every message sent from then on. It waits for the daemon and for the topic's present
// publishers until ctx ends or, if ctx has no deadline, for 30 seconds ([WithWaitLimit]). ctx has no effect once Subscribe has returned.
func Subscribe(ctx context.Context, name string, opts ...Option) (*Subscriber, error) {
	o := newOptions(opts)
	if o.depth < 1 || o.depth > wire.MaxDepth {
		return nil, fault.New(codes.InvalidArgument, "the depth is %d; it must be from 1 to %d", o.depth, wire.MaxDepth)
	}
	s := &Subscriber{depth: o.depth, drops: o.drops, inlets: map[*inlet]struct{}{}}
	if err := s.open(name, o); err != nil {
		return nil, err
	}
	s.background.Go(s.stayRegistered)
	if err := s.awaitStart(ctx, s.obstacle); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Subscriber) obstacle() error {
	switch {
	case s.awaited == nil:
		return fmt.Errorf("the daemon has not answered about topic %q; if it is from before topics, upgrade it", s.name)
	case len(s.awaited) > 0:
		return fmt.Errorf("a publisher of topic %q has not answered", s.name)
	}
	return nil
}

// Next returns the oldest unread message, to be released. It waits until ctx ends or the subscriber is closed,
// also while the topic has no publisher.
func (s *Subscriber) Next(ctx context.Context) (Message, error) {
	for {
		m, err := s.take(ctx)
		if err != nil {
			return Message{}, err
		}
		err = m.accept()
		if err == nil {
			return Message{m, m.generation.Load()}, nil
		}
		m.recycle()
		slog.Warn("dropped a message that is not valid", "topic", s.name, "reason", err)
		s.mu.Lock()
		s.miss(1)
		s.mu.Unlock()
	}
}

// take takes the lock.
func (s *Subscriber) take(ctx context.Context) (*message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(ctx, func() bool { return len(s.unread) > 0 }); err != nil {
		return nil, err
	}
	m := s.remove(0)
	if m.from.owed >= (s.depth+1)/2 {
		m.from.giveCredit()
	}
	s.party.Endpoint.Table.Calls.Add(1)
	return m, nil
}

// remove leaves the message's publisher owed a credit.
func (s *Subscriber) remove(at int) *message {
	m := s.unread[at]
	s.unread = slices.Delete(s.unread, at, at+1)
	m.from.unread--
	m.from.owed++
	s.party.Endpoint.Table.InFlight.Add(-1)
	return m
}

func (s *Subscriber) miss(messages uint32) {
	s.missed += uint64(messages)
	if !s.closed {
		s.party.Endpoint.Table.Failed.Add(int64(messages))
	}
}

// Messages ranges over [Subscriber.Next], and releases each message after the loop's body. The loop's last turn has the error.
func (s *Subscriber) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for more := true; more; {
			m, err := s.Next(ctx)
			more = func() bool {
				defer m.Release()
				return yield(m, err) && err == nil
			}()
		}
	}
}

// Missed returns how many messages have been dropped. It counts every message that is older than the last one taken.
func (s *Subscriber) Missed() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.missed
}

// Close drops the unread messages, and leaves the topic. A Next that is waiting fails. The
// messages that you have stay valid until they are released.
func (s *Subscriber) Close() {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.closed = true
		s.notify()
		for len(s.unread) > 0 {
			s.remove(len(s.unread) - 1).recycle()
		}
		s.mu.Unlock()
		s.shut()
		s.party.Endpoint.Close()
	})
}

func (s *Subscriber) stayRegistered() {
	id := meet.NewID()
	declared := &controlpb.Model{Name: s.name, Subscription: &controlpb.Subscription{Depth: uint32(s.depth), Drops: s.drops}}
	for pace := retry.Start(); pace.Wait(s.alive); {
		if err := s.register(id, declared); meet.IsRefusal(err) {
			s.refused(err)
		}
	}
}

func (s *Subscriber) register(id uint64, declared *controlpb.Model) error {
	if err := s.party.Control.WaitReady(s.alive, ""); err != nil {
		return err
	}
	registration, err := s.party.Register(s.alive, id, declared)
	if err != nil {
		return err
	}
	return registration.Obey(s.obey)
}

func (s *Subscriber) obey(command *controlpb.StubCommand) (id uint64, err error) {
	switch c := command.GetCommand().(type) {
	case *controlpb.StubCommand_AcceptLink:
		return s.acceptLink(c.AcceptLink)
	case *controlpb.StubCommand_Publishers:
		s.expect(c.Publishers.GetIds())
		return 0, nil
	}
	return 0, meet.ErrUnknownCommand
}

// expect takes the lock, and takes in the daemon's list of publishers.
func (s *Subscriber) expect(publishers []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awaited == nil {
		s.awaited = map[uint64]bool{}
		for _, id := range publishers {
			s.awaited[id] = true
		}
		for in := range s.inlets {
			delete(s.awaited, in.publisher)
		}
	}
	maps.DeleteFunc(s.awaited, func(id uint64, _ bool) bool { return !slices.Contains(publishers, id) })
	s.notify()
}

func (s *Subscriber) acceptLink(command *controlpb.AcceptLink) (id uint64, err error) {
	l, err := s.party.Accept(command)
	if err != nil {
		return 0, err
	}
	if err := s.admit(l); err != nil {
		return 0, err
	}
	in := &inlet{Link: l, subscriber: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inlets[in] = struct{}{}
	in.Start(in)
	return l.ID, nil
}
