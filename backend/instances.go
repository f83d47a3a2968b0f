package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

// openTimeout bounds one attempt to link to an instance, which may be stopped.
const openTimeout = 10 * time.Second

// watchInstances follows the daemon's list of instances until the handle is closed.
func (m *Model) watchInstances() {
	for pace := retry.Start(); pace.Wait(m.alive); {
		err := m.watch()
		m.mu.Lock()
		m.listed, m.watchErr = nil, fault.From(err)
		m.notify()
		m.mu.Unlock()
	}
}

func (m *Model) watch() error {
	if err := m.control.WaitReady(m.alive, ""); err != nil {
		return err
	}
	ticket, err := m.control.Deposit(m.endpoint.Table.File())
	if err != nil {
		return err
	}
	stream, err := m.control.Watch(m.alive, &controlpb.WatchRequest{Model: m.name, CountersTicket: ticket})
	for err == nil {
		var event *controlpb.WatchEvent
		event, err = stream.Recv()
		if err == nil {
			m.list(event.GetInstanceIds(), event.GetOtherInstanceIds(), event.GetRunningModels())
		}
	}
	return err
}

// list takes in the daemon's list. An instance that drops off it keeps its link:
// the daemon may only have restarted.
func (m *Model) list(instances, others []uint64, runningModels string) {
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
func (m *Model) openLink(instance uint64) (k *conn, err error) {
	table := m.endpoint.Table
	row, err := table.OpenRow()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			table.CloseRow(row)
		}
	}()
	ours, theirs, err := shm.SocketPair()
	if err != nil {
		return nil, err
	}
	ticket, err := m.control.Deposit(theirs)
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	l, err := m.endpoint.Offer(ours, row, m.features)
	if err != nil {
		return nil, err
	}
	k = &conn{model: m, link: l, row: row, instance: instance, ended: make(chan struct{}), plans: newPlanCache(), slow: true}
	if err := k.introduce(ticket); err != nil {
		l.Discard()
		return nil, err
	}
	if err := l.Accept(); err != nil {
		return nil, err
	}
	row.PeerPID.Store(uint64(k.pid))
	row.LinkID.Store(k.id)
	k.alive, k.stop = context.WithCancel(m.alive)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.linked[k], m.linkErr = struct{}{}, nil
	k.other = slices.Contains(m.others, instance)
	if !k.other || m.schema == nil {
		m.schema = k.schema
	}
	l.OnEnding = k.rescue
	l.Start(k)
	m.reviewConns()
	return k, nil
}

// introduce has the daemon hand the stub its end of the socket.
func (k *conn) introduce(ticket []byte) error {
	ctx, cancel := context.WithTimeout(k.model.alive, openTimeout)
	defer cancel()
	answer, err := k.model.control.OpenLink(ctx, &controlpb.OpenLinkRequest{InstanceId: k.instance, SocketTicket: ticket})
	if err != nil {
		return err
	}
	k.id, k.pid = answer.GetLinkId(), answer.GetStubPid()
	k.schema, err = schema.FromProto(answer.GetModel())
	return err
}
