package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// checkRuntime holds each version of an ONNX or TorchScript model against the config, and leaves the model
// with the newest version's completed config. To open a TorchScript file, or a graph with operator
// libraries, could run the model's own code.
func (c *checker) checkRuntime(model *repository.Model, i *interpreter) {
	if len(model.Faults) > 0 {
		return
	}
	completes := c.options.AutoComplete && model.MayComplete()
	if err := repository.CheckTensors(model.Config); err != nil && !completes {
		addFault(model, err)
		return
	}
	if model.Runtime() == repository.ONNXRuntime && len(model.Config.GetModelOperations().GetOpLibraryFilename()) > 0 {
		model.Warnings = append(model.Warnings, "its graph is not checked, since that would run its operator libraries")
		if completes {
			c.doubts[model] = fmt.Sprintf("model %q completes its config from a graph that is not checked", model.Name)
		}
		return
	}
	var configs []*tritonpb.ModelConfig
	for _, version := range model.Versions {
		config, err := c.inspect(model, version, completes, i)
		if err != nil && len(model.Versions) > 1 {
			err = fmt.Errorf("version %d: %w", version, err)
		}
		if err != nil {
			addFault(model, err)
			return
		}
		configs = append(configs, config)
	}
	model.Config = configs[0]
}

// inspect returns the config that a version would be served with.
func (c *checker) inspect(model *repository.Model, version int64, completes bool, i *interpreter) (*tritonpb.ModelConfig, error) {
	work := job{
		Action: "serve", Config: repository.Object(repository.WithDefaults(model.Config)), File: model.File(version),
		Instance: model.Instances()[0], Runtime: model.Runtime(), Package: model.Package(), BackendConfig: c.options.BackendConfig,
	}
	if completes {
		work.Action = "auto_complete"
	}
	question, err := json.Marshal(work)
	if err != nil {
		return nil, err
	}
	var said answer
	if _, err := i.ask(question, &said, "inspect"); err != nil {
		return nil, err
	} else if said.Error != "" {
		return nil, errors.New(said.Error)
	}
	config, err := repository.Complete(model.Config, said.Config)
	if err != nil {
		return nil, err
	}
	return config, repository.CheckTensors(config)
}
