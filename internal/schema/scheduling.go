package schema

import (
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Scheduling is what a handle must know to queue a model's calls. The control channel's
// message of that name describes the fields.
type Scheduling struct {
	MaxBatchRows                           int64
	Batches, CallersHold, PreserveOrdering bool
	Levels, DefaultLevel                   uint64
	Policies                               map[uint64]Policy // by level; that of level 0 is for the rest
	Sequences, Iterative                   bool
}

// Policy limits the calls that wait at one priority level.
type Policy struct {
	MaxCalls       int
	Timeout        time.Duration
	CallerTimeouts bool
	Delay          bool
}

// LevelOf returns the level of a call whose parameter "priority" has a value, which may be nil.
func (s *Scheduling) LevelOf(priority any) uint64 {
	if level := natural(priority); level >= 1 && level <= s.Levels {
		return level
	}
	return s.DefaultLevel
}

// PolicyOf returns a level's policy.
func (s *Scheduling) PolicyOf(level uint64) Policy {
	if policy, own := s.Policies[level]; own {
		return policy
	}
	return s.Policies[0]
}

// TimeoutOf returns how long a call may wait, or 0 for any time. timeout is the call's parameter of that name, or nil.
func (p Policy) TimeoutOf(timeout any) time.Duration {
	own := time.Duration(min(natural(timeout), math.MaxInt64/2000)) * time.Microsecond
	if p.CallerTimeouts && own > 0 && (p.Timeout == 0 || own < p.Timeout) {
		return own
	}
	return p.Timeout
}

// Rows returns the rows of a call whose first tensor has a shape.
func (s *Scheduling) Rows(shape []int64) int64 {
	if s.MaxBatchRows == 0 || len(shape) == 0 {
		return 1
	}
	return min(max(shape[0], 1), s.MaxBatchRows)
}

// natural returns 0 for a parameter that is not a positive integer.
func natural(param any) uint64 {
	switch value := param.(type) {
	case uint64:
		return value
	case int64:
		return uint64(max(value, 0))
	}
	return 0
}

func schedulingFromProto(m *controlpb.Scheduling) Scheduling {
	s := Scheduling{
		MaxBatchRows: int64(min(m.GetMaxBatchRows(), math.MaxInt32)), Batches: m.GetBatches(),
		CallersHold: m.GetCallersHold(), PreserveOrdering: m.GetPreserveOrdering(),
		Levels: m.GetPriorityLevels(), DefaultLevel: m.GetDefaultPriorityLevel(),
		Sequences: m.GetSequences(), Iterative: m.GetIterative(),
	}
	if len(m.GetPolicies()) > 0 {
		s.Policies = map[uint64]Policy{}
	}
	for _, p := range m.GetPolicies() {
		s.Policies[p.GetLevel()] = Policy{
			MaxCalls: int(min(p.GetMaxCalls(), math.MaxInt32)), Timeout: time.Duration(min(p.GetTimeoutNs(), math.MaxInt64/2)),
			CallerTimeouts: p.GetCallerTimeouts(), Delay: p.GetDelay(),
		}
	}
	return s
}

// proto returns nil for a model that is scheduled in the plainest way.
func (s *Scheduling) proto() *controlpb.Scheduling {
	m := &controlpb.Scheduling{
		MaxBatchRows: uint64(s.MaxBatchRows), Batches: s.Batches, CallersHold: s.CallersHold, PreserveOrdering: s.PreserveOrdering,
		PriorityLevels: s.Levels, DefaultPriorityLevel: s.DefaultLevel, Sequences: s.Sequences, Iterative: s.Iterative,
	}
	for _, level := range slices.Sorted(maps.Keys(s.Policies)) {
		p := s.Policies[level]
		m.Policies = append(m.Policies, &controlpb.QueuePolicy{
			Level: level, MaxCalls: uint64(p.MaxCalls), TimeoutNs: uint64(p.Timeout), CallerTimeouts: p.CallerTimeouts, Delay: p.Delay,
		})
	}
	if proto.Size(m) == 0 {
		return nil
	}
	return m
}
