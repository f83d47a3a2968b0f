package backend

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

func (m *Model) party() meet.Party {
	return meet.Party{Control: m.control, Endpoint: m.endpoint, Features: m.features}
}

// watchInstances follows the daemon's list of instances until the handle is closed.
func (m *Model) watchInstances() {
	for pace := retry.Start(); pace.Wait(m.alive); {
		err := m.party().Watch(m.alive, &controlpb.WatchRequest{Model: m.name}, m.list)
		m.mu.Lock()
		m.listed, m.watchErr = nil, fault.From(err)
		m.notify()
		m.mu.Unlock()
	}
}

// list takes in the daemon's list. An instance that drops off it keeps its link:
// the daemon may only have restarted.
func (m *Model) list(event *controlpb.WatchEvent) {
	instances, others, runningModels := event.GetInstanceIds(), event.GetOtherInstanceIds(), event.GetRunningModels()
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.reviewConns()
	m.listed, m.others, m.runningModels = map[uint64]bool{}, others, runningModels
	for _, id := range slices.Concat(instances, others) {
		m.listed[id] = true
		if !m.keepers[id] {
			m.keepers[id] = true
			m.opening++
			m.background.Go(func() { m.keepLinked(id) })
		}
	}
}

// reviewConns follows a change in which links there are, or in which of them take calls.
func (m *Model) reviewConns() {
	var conns []*conn // a new slice, since a loop may be ranging over the old
	for k := range m.linked {
		if m.listed[k.instance] {
			k.other = slices.Contains(m.others, k.instance)
		}
		if k.takesCalls() {
			conns = append(conns, k)
		}
	}
	// Every handle prefers the same instances, so that their calls meet in one batch.
	slices.SortFunc(conns, func(a, b *conn) int { return cmp.Compare(a.instance, b.instance) })
	m.conns = conns
	if m.lastResort != nil && m.lastResort.state == retired {
		m.lastResort = nil
	}
	shared := len(conns) > 1 || len(conns) == 1 && conns[0].schema.Scheduling.CallersHold
	shared = shared && !slices.ContainsFunc(conns, func(k *conn) bool { return !k.link.Has(wire.FeatureQueue) })
	for _, k := range conns {
		k.share(shared)
	}
	m.notify()
	m.advance()
}

// keepLinked replaces an instance's link whenever it ends, while the instance is listed.
func (m *Model) keepLinked(instance uint64) {
	for pace, first := retry.Start(), true; pace.Wait(m.alive) && m.stillListed(instance, first); first = false {
		k, err := m.openLink(instance)
		m.mu.Lock()
		if first {
			m.opening--
		}
		if err != nil {
			m.linkErr = fmt.Errorf("cannot link to model %q: %w", m.name, fault.From(err))
		}
		m.reviewConns()
		m.mu.Unlock()
		if err == nil {
			<-k.ended
			m.endpoint.Table.CloseRow(k.row)
		}
	}
}

// stillListed ends a keeper's job if the instance has left.
func (m *Model) stillListed(instance uint64, first bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !first && !m.listed[instance] {
		delete(m.keepers, instance)
	}
	return m.keepers[instance]
}

// openLink returns a conn that is in use, or has already ended.
func (m *Model) openLink(instance uint64) (*conn, error) {
	l, declared, err := m.party().Dial(m.alive, instance)
	if err != nil {
		return nil, err
	}
	k := &conn{model: m, link: l.Link, row: l.Row, instance: instance, id: l.ID, pid: l.PID, ended: make(chan struct{}), plans: newPlanCache(), slow: true}
	k.schema, err = schema.FromProto(declared)
	if err != nil {
		l.Discard()
		m.endpoint.Table.CloseRow(l.Row)
		return nil, err
	}
	k.alive, k.stop = context.WithCancel(m.alive)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.linked[k] = struct{}{}
	m.linkErr, m.lossErr = nil, nil
	k.other = slices.Contains(m.others, instance)
	if !k.other || m.schema == nil {
		m.schema = k.schema
	}
	l.OnEnding = k.rescue
	l.Start(k)
	m.reviewConns()
	return k, nil
}
