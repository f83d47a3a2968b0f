package backend

import (
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

// Together these stay well below wire.MaxPlans, which must also cover forget
// records that the stub has not read yet.
const (
	maxCachedPlans  = 256
	maxPendingPlans = 64
)

// plan is one that the stub has.
type plan struct {
	schema.Plan
	id       uint32
	lastUsed uint64 // the conn's serial then
}

// planCache holds a link's plans. Model.mu guards it.
type planCache struct {
	ready   map[schema.Plan]*plan
	latest  resolution
	pending map[schema.Plan]time.Time // being prepared since
}

// resolution is what the last call's names came to. The next call most often has
// the same, and comparing them costs a quarter of looking them up.
type resolution struct {
	plan    *plan // nil if there is none
	inputs  []int // positions in the model's list, in the request's order
	outputs []string
}

// apply numbers a request's inputs, and reports whether the request has the same names.
func (r *resolution) apply(request *request, specs []tensor.Spec) bool {
	if r.plan == nil || len(r.inputs) != len(request.inputs.Entries) || !slices.Equal(r.outputs, request.wanted) {
		return false
	}
	for i, index := range r.inputs {
		if request.inputs.Entries[i].Name != specs[index].Name {
			return false
		}
		request.inputs.Entries[i].Index = index
	}
	return true
}

func (r *resolution) remember(request *request, p *plan) {
	r.plan, r.inputs, r.outputs = p, r.inputs[:0], append(r.outputs[:0], request.wanted...)
	for i := range request.inputs.Entries {
		r.inputs = append(r.inputs, request.inputs.Entries[i].Index)
	}
}

func newPlanCache() planCache {
	return planCache{ready: map[schema.Plan]*plan{}, pending: map[schema.Plan]time.Time{}}
}

// planFor checks a request's names against this instance's model, and numbers its
// inputs. If the stub lacks the plan, it starts preparing it and returns nil, and
// overdue says whether that is taking long.
func (k *conn) planFor(request *request) (p *plan, overdue bool, err error) {
	if latest := &k.plans.latest; latest.apply(request, k.schema.Inputs.Specs) {
		return latest.plan, false, nil
	}
	return k.resolve(request)
}

func (k *conn) resolve(request *request) (p *plan, overdue bool, err error) {
	var key schema.Plan
	for i := range request.inputs.Entries {
		index, err := k.schema.Inputs.Pick(&key.Inputs, request.inputs.Entries[i].Name)
		if err != nil {
			return nil, false, err
		}
		request.inputs.Entries[i].Index = index
	}
	if err := k.schema.PickOutputs(&key, request.wanted); err != nil {
		return nil, false, err
	}
	p = k.plans.ready[key]
	if p == nil {
		overdue, err = k.startPreparing(key)
		return nil, overdue, err
	}
	k.plans.latest.remember(request, p)
	return p, false, nil
}

func (k *conn) startPreparing(key schema.Plan) (overdue bool, err error) {
	if err := k.schema.CheckInputs(&key); err != nil {
		return false, err
	}
	since, pending := k.plans.pending[key]
	if !pending {
		if len(k.plans.pending) == maxPendingPlans {
			return true, nil
		}
		since = time.Now()
		k.plans.pending[key] = since
		k.model.background.Go(func() { k.prepare(key) })
	}
	return k.model.listed == nil || time.Since(since) >= patience, nil
}

// prepare outlives the call that wanted the plan, so that no id goes astray, and
// waits for the daemon as long as the link lasts.
func (k *conn) prepare(key schema.Plan) {
	request := &controlpb.PreparePlanRequest{InstanceId: k.instance, LinkId: k.id, Plan: k.schema.PlanProto(&key)}
	for pace := retry.Start(); pace.Wait(k.alive); {
		answer, err := k.model.control.PreparePlan(k.alive, request, grpc.WaitForReady(true))
		if err == nil {
			k.addPlan(&plan{Plan: key, id: answer.GetPlanId()})
			return
		}
		// A daemon that has just restarted does not know the instance yet.
		if fault.Code(err) != codes.Unavailable && k.alive.Err() == nil {
			k.model.mu.Lock()
			k.retire()
			k.model.mu.Unlock()
			return
		}
	}
}

// addPlan caches a plan, in place of the least recently used if need be.
func (k *conn) addPlan(p *plan) {
	k.model.mu.Lock()
	defer k.model.mu.Unlock()
	if len(k.plans.ready) == maxCachedPlans {
		var oldest *plan
		for _, other := range k.plans.ready {
			if oldest == nil || other.lastUsed < oldest.lastUsed {
				oldest = other
			}
		}
		// The record follows every call that used the plan, so those still find it.
		delete(k.plans.ready, oldest.Plan)
		k.link.Notify(wire.Header{Kind: wire.KindForget, Arg: oldest.id})
	}
	delete(k.plans.pending, p.Plan)
	p.lastUsed = k.serial + 1
	k.plans.ready[p.Plan], k.plans.latest.plan = p, nil
	k.model.notify()
	k.model.advance()
}
