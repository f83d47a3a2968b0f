package main

import (
	"regexp"

	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

var remoteScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*://`)

// repositoryFlags say which models there are and how they load. serve and check share them, and so agree.
type repositoryFlags struct {
	stores                       []string
	noAutoComplete, strictConfig bool
}

func (f *repositoryFlags) add(cmd *cobra.Command, options *supervisor.Options) {
	cmd.Annotations = map[string]string{takesAbbreviations: ""}
	flags := cmd.Flags()
	flags.StringArrayVar(&options.Repositories, "model-repository", nil, "a `DIR` of models; repeatable")
	flags.StringArrayVar(&f.stores, "model-store", nil, "the same as --model-repository `DIR`")
	flags.StringVar(&options.Python, "python", supervisor.DefaultPython(), "the interpreter (`EXE`) of models with no EXECUTION_ENV_PATH; TENSORDUCT_PYTHON sets the default")
	addSwitch(cmd, &f.noAutoComplete, "disable-auto-complete-config", false, "take each config as it is written")
	addSwitch(cmd, &f.strictConfig, "strict-model-config", false, "the same as --disable-auto-complete-config")
	addSwitch(cmd, &options.Host.GPUAsCPU, "gpu-as-cpu", false, "run instance groups of KIND_GPU on the CPU")
	flags.StringVar(&options.Host.BackendDirectory, "backend-directory", repository.DefaultBackendDirectory,
		"the `DIR` of backends that are written in Python, each a NAME/model.py")
	flags.StringArrayVar(&options.BackendConfig, "backend-config", nil,
		"a `SETTING` such as onnxruntime,default-max-batch-size=8; repeatable, and those that tune Triton's internals have no effect")
}

func (f *repositoryFlags) apply(cmd *cobra.Command, options *supervisor.Options) error {
	options.Repositories = append(options.Repositories, f.stores...)
	options.AutoComplete = !f.noAutoComplete && !f.strictConfig
	for _, path := range options.Repositories {
		if scheme := remoteScheme.FindString(path); scheme != "" {
			return usageError(cmd, "the model repository %q is not a folder on this machine, and %s is not supported; copy or mount the repository, and give its path", path, scheme)
		}
	}
	if len(options.Repositories) > 0 && !options.Host.GPUAsCPU {
		options.Host.GPUs = repository.CountGPUs(cmd.Context())
	}
	return nil
}
