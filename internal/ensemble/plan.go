package ensemble

import "slices"

// plan is the part of a graph that one call's requested outputs need.
type plan struct {
	uses      []int32 // of each node, in its own scope; pinned if an inner scope has any
	scopes    map[*step]*scopePlan
	answering int // how many of the scopes have outputs
}

const pinned = 1 << 30

// scopePlan is what runs once for the call, or once for each response of a decoupled step.
type scopePlan struct {
	// Each step of a strand needs the one before it, so a goroutine for each strand
	// keeps no step waiting, and a plain chain needs no hand-off.
	strands [][]*step
	outputs []edge
}

func (g *Graph) plan(wants func(output string) bool) *plan {
	p := &plan{uses: make([]int32, g.nodes), scopes: map[*step]*scopePlan{nil: {}}}
	for _, e := range g.outputs {
		if wants(e.name) {
			p.uses[e.index]++
			scope := p.scope(e.scope())
			if len(scope.outputs) == 0 {
				p.answering++
			}
			scope.outputs = append(scope.outputs, e)
		}
	}
	var needed []*step
	for _, s := range slices.Backward(g.steps) {
		if !slices.ContainsFunc(s.outputs, func(e edge) bool { return p.uses[e.index] > 0 }) {
			continue
		}
		needed = append(needed, s)
		for _, e := range s.inputs {
			if p.uses[e.index]++; e.scope() != s.scope {
				p.uses[e.index] |= pinned
			}
		}
	}
	for _, s := range slices.Backward(needed) {
		if s.model.Decoupled {
			p.scope(s)
		}
		scope := p.scope(s.scope)
		i := slices.IndexFunc(scope.strands, func(strand []*step) bool {
			return slices.ContainsFunc(s.inputs, func(e edge) bool { return e.producer == strand[len(strand)-1] })
		})
		if i < 0 {
			i, scope.strands = len(scope.strands), append(scope.strands, nil)
		}
		scope.strands[i] = append(scope.strands[i], s)
	}
	return p
}

func (p *plan) scope(s *step) *scopePlan {
	if p.scopes[s] == nil {
		p.scopes[s] = new(scopePlan)
	}
	return p.scopes[s]
}
