package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// inspectRuntime returns the completed config of a version of an ONNX or TorchScript model, or what
// would fail its load. None of the model's code runs, so a TorchScript file is not opened. Nor is a
// graph with operator libraries, for which the config is nil if only the graph could complete it.
func (i *interpreter) inspectRuntime(model *repository.Model, version int64, backendConfig []string) (*tritonpb.ModelConfig, error) {
	if len(model.Config.GetModelOperations().GetOpLibraryFilename()) > 0 {
		if model.MayComplete() {
			return nil, nil
		}
		return model.Config, repository.CheckTensors(model.Config)
	}
	if !model.MayComplete() && len(model.Config.GetInput()) > 0 {
		if err := repository.CheckTensors(model.Config); err != nil {
			return nil, err
		}
	}
	said, err := i.inspect(job{
		Config: repository.Object(repository.WithDefaults(model.Config)), Directory: model.Dir, File: model.File(version),
		Instance: model.Instances()[0], Runtime: model.Runtime(), Package: model.Package(), BackendConfig: backendConfig,
	})
	if err != nil {
		return nil, err
	} else if said.Error != "" {
		return nil, errors.New(said.Error)
	}
	completed, err := repository.Complete(model.Config, said.Config)
	if err != nil {
		return nil, err
	}
	return completed, repository.CheckTensors(completed)
}

func (i *interpreter) inspect(work job) (said answer, err error) {
	var cleanup cleanups
	defer cleanup.run()
	cmd, err := i.command(&cleanup, "inspect")
	if err != nil {
		return said, err
	}
	question, err := json.Marshal(work)
	if err != nil {
		return said, err
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(question), &stderr
	output, err := cmd.Output()
	if err != nil {
		return said, fmt.Errorf("%s: %w: %s", cmd.Path, err, bytes.TrimSpace(stderr.Bytes()))
	}
	output = bytes.TrimSpace(output)
	err = json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], &said) // a library may have printed too
	return said, err
}
