package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// awaitLoad waits for as long as the process lives: a slow import is not death.
func (p *process) awaitLoad(ctx context.Context, instance repository.Instance) error {
	var stages []chan struct{}
	if p.version.python != nil {
		stages = append(stages, p.loaded)
	}
	if p.version.python == nil || !instance.Passive {
		stages = append(stages, p.listed)
	}
	for _, stage := range stages {
		select {
		case <-stage:
		case <-p.exited:
			return p.loadFailure()
		case <-ctx.Done():
			p.stop()
			return ctx.Err()
		}
	}
	return nil
}

func (p *process) loadFailure() error {
	if p.answer.Error != "" {
		return errors.New(p.answer.Error)
	}
	return fmt.Errorf("its process %s while loading; its last output:\n%s", p.fate, p.output.tail())
}

// oversee returns once the process has ended, by itself, for hanging, or with ctx.
func (p *process) oversee(ctx context.Context) error {
	limit := p.version.supervisor.ExecuteTimeout
	var check <-chan time.Time
	if limit > 0 {
		check = time.Tick(max(limit/10, time.Millisecond))
	}
	for since, lastBusy := time.Now(), uint64(0); ; {
		select {
		case <-p.exited:
			return errors.New("its process " + p.fate)
		case <-ctx.Done():
			p.stop()
			return ctx.Err()
		case <-check:
		}
		if running, busy := p.progress(); !running || busy != lastBusy {
			since, lastBusy = time.Now(), busy
		} else if time.Since(since) > limit {
			p.kill(fmt.Sprintf("was killed, as a call outlasted --execute-timeout of %s", limit))
		}
	}
}

// progress reports whether a handler is running, and a figure that changes when a handler ends.
func (p *process) progress() (running bool, busy uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counters == nil {
		return false, 0
	}
	return p.counters.Running.Load() > 0, p.counters.BusyNanos.Load()
}

func (p *process) hasLiveSequences() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counters == nil || !p.counters.HasQueue() {
		return false
	}
	for range p.counters.SeatedKeys {
		return true
	}
	return false
}
