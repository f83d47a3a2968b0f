package supervisor

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// Restarts are spaced from firstDelay, doubling, until a process has served for steadyTime.
const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 30 * time.Second
	steadyTime = 10 * time.Second
)

// backoff spaces the restarts of one instance. The zero backoff has seen no restart.
type backoff struct{ last time.Duration }

// next returns the delay before the restart of a process that served for some time.
func (b *backoff) next(served time.Duration) time.Duration {
	if b.last == 0 || served > steadyTime {
		b.last = firstDelay
	} else {
		b.last = min(2*b.last, maxDelay)
	}
	return b.last
}

// keep runs an instance until ctx ends. The result of the first load goes to firstLoad, and an
// instance whose first load fails is not restarted.
func (v *Version) keep(ctx context.Context, instance repository.Instance, firstLoad chan<- error) {
	p, err := v.bringUp(ctx, toServe, instance)
	firstLoad <- err
	if err != nil {
		return
	}
	var delays backoff
	for {
		began := time.Now()
		if err == nil {
			err = p.oversee(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		if !v.supervisor.Restart {
			slog.Error("instance ended", "instance", instance.Name, "reason", err)
			return
		}
		delay := delays.next(time.Since(began))
		slog.Error("instance ended", "instance", instance.Name, "reason", err, "restart_in", delay)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
		v.countRestart()
		p, err = v.bringUp(ctx, toRestart, instance)
	}
}

// bringUp starts a process, and waits until the process has loaded its model.
func (v *Version) bringUp(ctx context.Context, why occasion, instance repository.Instance) (*process, error) {
	p, err := v.start(why, instance)
	if err != nil {
		return nil, err
	}
	return p, p.awaitLoad(ctx, instance)
}

func (v *Version) countRestart() {
	v.supervisor.mu.Lock()
	defer v.supervisor.mu.Unlock()
	v.supervisor.slot(v.Model.Name).restarts[v.Number]++
}

// sourceForRestart returns the files that were loaded, if other files have been deployed over them.
// A change of data alone is no sign of a deployment, since a model may write to its own directory.
func (v *Version) sourceForRestart(cleanup *cleanups) (source, error) {
	g := v.generation
	changes := g.snapshot.changes()
	isCode := func(path string) bool { return isPython(path) || path == v.file }
	if !g.rejectedReload.Load() && !slices.ContainsFunc(changes, isCode) {
		return source{dir: v.Model.Dir}, nil
	} else if len(changes) == 0 && v.python == nil {
		return source{dir: v.Model.Dir}, nil
	}
	folder, err := newFolder("tensorduct-restart-")
	if err != nil {
		return source{}, err
	}
	cleanup.add(folder.remove)
	restored, err := g.snapshot.restore(folder.path, changes)
	if err != nil {
		return source{}, err
	}
	slog.Warn("restarting with the files that were loaded", "model", v.Model.Name, "changed_since", changes[:min(len(changes), 10)])
	// Only imports can be redirected, so the model keeps its paths only if nothing else has changed.
	if v.python != nil && !slices.ContainsFunc(changes, func(path string) bool { return !isPython(path) }) {
		return source{dir: v.Model.Dir, savedCode: restored}, nil
	}
	return source{dir: restored}, nil
}
