package repository

import (
	"slices"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

const readOnlyInputs = "TENSORDUCT_READ_ONLY_INPUTS"

// reviewFeatures sorts the settings that tensorduct lacks: one that would change
// results is a fault, and any other is ignored.
func (m *Model) reviewFeatures() {
	c, batching := m.Config, m.Config.GetDynamicBatching()
	anyGroup := func(has func(*tritonpb.ModelInstanceGroup) bool) bool {
		return slices.ContainsFunc(c.GetInstanceGroup(), has)
	}
	executable := c.GetBackend() == Executable
	runtimes := []string{"", "libtriton_" + c.GetBackend() + ".so"}
	if c.GetBackend() != Python && !executable {
		runtimes = append(runtimes, backendSource)
	}
	onnx := m.Runtime() == ONNXRuntime
	for _, feature := range []struct {
		name           string
		set, tolerable bool
	}{
		{"model_warmup of an ensemble", m.IsEnsemble() && len(c.GetModelWarmup()) > 0, true},
		{"batch_input", len(c.GetBatchInput()) > 0 && m.Runtime() == "", m.IsEnsemble()},
		{"batch_output", len(c.GetBatchOutput()) > 0 && m.Runtime() == "", m.IsEnsemble()},
		{"a decoupled ONNX or TorchScript model", m.Runtime() != "" && c.GetModelTransactionPolicy().GetDecoupled(), false},
		{"model_repository_agents", len(c.GetModelRepositoryAgents().GetAgents()) > 0, false},
		{"runtime", !slices.Contains(runtimes, c.GetRuntime()), m.IsEnsemble()},
		{"platform", c.GetPlatform() != "" && (c.GetBackend() == Python || executable), true},
		{"optimization", c.GetOptimization() != nil && !onnx, true},
		{"response_cache", c.GetResponseCache().GetEnable(), true},
		{"cc_model_filenames", len(c.GetCcModelFilenames()) > 0, true},
		{"metric_tags", len(c.GetMetricTags()) > 0, true},
		{"model_metrics", c.GetModelMetrics() != nil, true},
		{"model_operations", c.GetModelOperations() != nil && m.Runtime() == "", true},
		{"instance_group.rate_limiter", anyGroup(func(g *tritonpb.ModelInstanceGroup) bool { return g.GetRateLimiter() != nil }), true},
		{"instance_group.host_policy", anyGroup(func(g *tritonpb.ModelInstanceGroup) bool { return g.GetHostPolicy() != "" }), true},
		{"instance_group.profile", anyGroup(func(g *tritonpb.ModelInstanceGroup) bool { return len(g.GetProfile()) > 0 }), true},
		{"instance_group.secondary_devices", anyGroup(func(g *tritonpb.ModelInstanceGroup) bool { return len(g.GetSecondaryDevices()) > 0 }), true},
		{"a passive instance of an executable", executable && anyGroup((*tritonpb.ModelInstanceGroup).GetPassive), false},
		{"input and output of an executable", executable && len(c.GetInput())+len(c.GetOutput()) > 0, true},
		{"batching of an executable", executable && (batching != nil || c.GetMaxBatchSize() > 0), true},
		{"sequence_batching of an executable, which declares its sequences itself,", executable && c.GetSequenceBatching() != nil, true},
		{"model_warmup of an executable", executable && len(c.GetModelWarmup()) > 0, true},
	} {
		if feature.set && feature.tolerable {
			m.Ignored = append(m.Ignored, feature.name+" has no effect")
		} else if feature.set {
			m.fault("%s is not supported", feature.name)
		}
	}
	switch force, set := c.GetParameters()["FORCE_CPU_ONLY_INPUT_TENSORS"]; {
	case force.GetStringValue() == "no":
		m.Ignored = append(m.Ignored, "FORCE_CPU_ONLY_INPUT_TENSORS has no effect: inputs are always in CPU memory")
	case set && force.GetStringValue() != "yes":
		m.fault(`FORCE_CPU_ONLY_INPUT_TENSORS is %q, not "yes" or "no"`, force.GetStringValue())
	}
	if promise, set := c.GetParameters()[readOnlyInputs]; set && promise.GetStringValue() != "yes" && promise.GetStringValue() != "no" {
		m.fault(`%s is %q, not "yes" or "no"`, readOnlyInputs, promise.GetStringValue())
	}
}
