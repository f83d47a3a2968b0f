package main

import (
	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/solo"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

func newRunCommand() *cobra.Command {
	var f serveFlags
	var instances int
	cmd := &cobra.Command{
		Use:   "run FILE.py[:FUNCTION] | FOLDER | -- PROGRAM [ARGUMENT...]",
		Short: "Run the daemon, and one model",
		Long: `Run the daemon with one model, and keep the model running. The model is a function that
tensorduct.model has declared, a model's folder, or a program that serves a model.
Clients reach the model as with "tensorduct serve": over HTTP, gRPC and shared memory.`,
		Example: "  tensorduct run scale.py:scale --instances 2 --execute-timeout 10s",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 {
				return usageError(cmd, "name the model to run, such as FILE.py:FUNCTION")
			} else if cmd.Flags().Changed("instances") && instances < 1 {
				return usageError(cmd, "--instances must be above 0")
			}
			f.Output, err = f.log.start(cmd)
			if err != nil {
				return err
			}
			access, err := f.prepareDaemon(cmd)
			if err != nil {
				return err
			}
			model, err := solo.Find(cmd.Context(), args[0], args[1:], &f.Options)
			if err != nil {
				return err
			}
			if err := model.SetInstances(instances); err != nil {
				return err
			}
			// Only an ensemble needs more of its repository, which clients could otherwise load too.
			f.Explicit = model.IsEnsemble()
			if !f.Explicit {
				f.Repositories = nil
			}
			f.ExitOnError, f.StrictReadiness = true, true
			supervisor.HireJanitors()
			return f.serve(cmd, []*repository.Model{model}, access)
		},
	}
	cmd.Flags().IntVar(&instances, "instances", 0, "the `NUMBER` of processes that serve the model (default 1, or what a folder's config says)")
	cmd.Flags().StringVar(&f.Python, "python", supervisor.DefaultPython(), "the interpreter (`EXE`) of a Python model; TENSORDUCT_PYTHON sets the default")
	f.addDaemonFlags(cmd)
	return cmd
}
