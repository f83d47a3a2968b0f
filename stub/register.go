package stub

import (
	"context"
	"time"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// quietWait is how long the daemon may be away before the log says so.
const quietWait = time.Second

func (s *server) party() meet.Party {
	features := wire.FeatureUrge | wire.FeatureBell | wire.FeatureQueue | wire.FeatureQuietReleases
	if s.endpoint.Poller.Spins() {
		features |= wire.FeatureExpect
	}
	return meet.Party{Control: s.control, Endpoint: s.endpoint, Features: features}
}

// stayRegistered offers this instance to one daemon after another. It returns nil
// when ctx ends, or a daemon's refusal.
func (s *server) stayRegistered(ctx context.Context) error {
	id := meet.NewID()
	for pace := retry.Start(); pace.Wait(ctx); {
		err := s.register(ctx, id)
		if ctx.Err() == nil && meet.IsRefusal(err) {
			return fault.From(err)
		}
	}
	return nil
}

// register obeys a daemon's commands until its stream ends, or ctx does. A stub that has sequences
// then retires, and obeys until the control channel is closed.
func (s *server) register(ctx context.Context, id uint64) error {
	notice := time.AfterFunc(quietWait, func() { s.log.Info("waiting for the daemon", "reason", s.control.Unreachable()) })
	err := s.control.WaitReady(ctx, "")
	notice.Stop()
	if err != nil {
		return err
	}
	registration, err := s.party().Register(ctx, id, s.model.Proto())
	if err != nil {
		if ctx.Err() == nil {
			s.log.Warn("cannot register", "reason", err)
		}
		return err
	}
	ended := make(chan error, 1)
	s.setRegistered(true)
	s.retirement.Go(func() {
		err := registration.Obey(s.obey)
		s.setRegistered(false)
		ended <- err
	})
	select {
	case err = <-ended:
		return err
	case <-ctx.Done():
	}
	if s.sequences != nil {
		registration.Retire()
		return nil
	}
	registration.End()
	return <-ended
}

func (s *server) setRegistered(registered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.registered = registered
	s.noteIfDrained()
}

func (s *server) obey(command *controlpb.StubCommand) (id uint64, err error) {
	switch c := command.GetCommand().(type) {
	case *controlpb.StubCommand_AcceptLink:
		return s.acceptLink(c.AcceptLink)
	case *controlpb.StubCommand_AddPlan:
		return s.addPlan(c.AddPlan)
	}
	return 0, meet.ErrUnknownCommand
}
