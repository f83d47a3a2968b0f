package repository

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Complete returns a copy of config with what a model's auto_complete_config may
// decide taken from its JSON answer.
func Complete(config *tritonpb.ModelConfig, answer []byte) (*tritonpb.ModelConfig, error) {
	proposed, completed := new(tritonpb.ModelConfig), proto.CloneOf(config)
	if err := protojson.Unmarshal(answer, proposed); err != nil {
		return nil, fmt.Errorf("the result of auto_complete_config: %w", err)
	}
	completed.MaxBatchSize, completed.Input, completed.Output = proposed.GetMaxBatchSize(), proposed.GetInput(), proposed.GetOutput()
	completed.ModelTransactionPolicy = proposed.GetModelTransactionPolicy()
	if completed.GetSchedulingChoice() == nil && proposed.GetDynamicBatching() != nil {
		completed.SchedulingChoice = proposed.GetSchedulingChoice()
	}
	return completed, nil
}

// WithDefaults returns a copy of a config as Triton would report it.
func WithDefaults(config *tritonpb.ModelConfig) *tritonpb.ModelConfig {
	config = proto.CloneOf(config)
	if config.GetPlatform() == Ensemble {
		config.ModelTransactionPolicy = cmp.Or(config.GetModelTransactionPolicy(), new(tritonpb.ModelTransactionPolicy))
		for _, step := range config.GetEnsembleScheduling().GetStep() {
			step.ModelNamespace = "" // the server's to fill in, and there are no namespaces
		}
		return config
	}
	if batching := config.GetDynamicBatching(); batching != nil && len(batching.GetPreferredBatchSize()) == 0 && config.GetMaxBatchSize() > 0 {
		batching.PreferredBatchSize = []int32{config.GetMaxBatchSize()}
	}
	if sequences := config.GetSequenceBatching(); sequences != nil {
		sequences.MaxSequenceIdleMicroseconds = cmp.Or(sequences.GetMaxSequenceIdleMicroseconds(), 1_000_000)
		if oldest := sequences.GetOldest(); oldest != nil && len(oldest.GetPreferredBatchSize()) == 0 && config.GetMaxBatchSize() > 0 {
			oldest.PreferredBatchSize = []int32{config.GetMaxBatchSize()}
		}
	}
	pinned := &tritonpb.ModelOptimizationPolicy_PinnedMemoryBuffer{Enable: true}
	if config.Optimization == nil {
		config.Optimization = new(tritonpb.ModelOptimizationPolicy)
	}
	o := config.Optimization
	o.InputPinnedMemory, o.OutputPinnedMemory = cmp.Or(o.InputPinnedMemory, pinned), cmp.Or(o.OutputPinnedMemory, pinned)
	return config
}

// Object returns a message in Triton's JSON form, for encoding/json. Unlike
// protojson's, its 64-bit integers are numbers.
func Object(message proto.Message) map[string]any { return object(message.ProtoReflect()) }

func object(message protoreflect.Message) map[string]any {
	result, fields := map[string]any{}, message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		name, value := string(field.Name()), message.Get(field)
		switch {
		case field.IsList():
			list := make([]any, value.List().Len())
			for j := range list {
				list[j] = single(field, value.List().Get(j))
			}
			result[name] = list
		case field.IsMap():
			entries := map[string]any{}
			for key, entry := range value.Map().Range {
				entries[key.String()] = single(field.MapValue(), entry)
			}
			result[name] = entries
		case message.Has(field) || !field.HasPresence():
			result[name] = single(field, value)
		}
	}
	return result
}

func single(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if field.Message() != nil {
		return object(value.Message())
	} else if field.Enum() == nil {
		return value.Interface()
	} else if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
		return known.Name()
	}
	return value.Enum()
}
