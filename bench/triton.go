package bench

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/daemon"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

//go:embed identity_model.py
var identityModel []byte

const identityConfig = `
input { name: "in" data_type: TYPE_UINT8 dims: -1 }
output { name: "out" data_type: TYPE_UINT8 dims: -1 }`

// openTriton has a daemon of its own, with a repository of one identity model.
func (s *session) openTriton(ctx context.Context, row Row, w *work) (runner, error) {
	root := filepath.Join(s.dir, s.newName())
	socket := root + ".socket"
	if err := errors.Join(
		os.MkdirAll(filepath.Join(root, "identity", "1"), 0o700),
		os.WriteFile(filepath.Join(root, "identity", "config.pbtxt"), []byte(identityConfig), 0o600),
		os.WriteFile(filepath.Join(root, "identity", "1", "model.py"), identityModel, 0o600),
	); err != nil {
		return runner{}, err
	}
	peer, err := s.startPeer([]string{"repository", socket, root, s.Python})
	if err != nil {
		return runner{}, err
	}
	w.identity = true
	r, err := s.callStub(ctx, row, w, peer, socket, "identity")
	if err != nil {
		return runner{}, err
	}
	pid, err := stubPID(ctx, socket)
	if r.pids = append(r.pids, pid); err != nil {
		r.close()
	}
	return r, err
}

func stubPID(ctx context.Context, socket string) (int, error) {
	client, err := control.NewClient(socket)
	if err != nil {
		return 0, err
	}
	defer client.Close() //nolint:errcheck // it fails only the second time
	status, err := client.Status(ctx, new(controlpb.StatusRequest))
	for _, model := range status.GetModels() {
		return int(model.GetInstances()[0].GetPid()), nil
	}
	return 0, errors.Join(err, errors.New("the model's process has gone"))
}

func serveRepository(ctx context.Context, socket, root, python string) error {
	models, err := repository.Scan([]string{root}, repository.Host{})
	if err != nil {
		return err
	}
	return daemon.Serve(ctx, models, supervisor.Options{Socket: socket, Python: python, Output: os.Stderr, ExitOnError: true}, daemon.Doors{})
}
