package meet

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Registration is an instance's place on one daemon's list. It is safe for concurrent use.
type Registration struct {
	// End leaves the list.
	End context.CancelFunc

	stream  controlpb.Control_RegisterClient
	sending sync.Mutex
}

// Register offers an instance to a daemon that is up. ctx has no effect once Register has returned.
func (p Party) Register(ctx context.Context, instance uint64, declared *controlpb.Model) (*Registration, error) {
	ticket, err := p.Control.Deposit(p.Endpoint.Table.File())
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	stream, err := p.Control.Register(life)
	if err != nil {
		end()
		return nil, err
	}
	r := &Registration{End: end, stream: stream}
	r.send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Registration{
		Registration: &controlpb.Registration{InstanceId: instance, Model: declared, CountersTicket: ticket},
	}})
	return r, nil
}

func (r *Registration) send(message *controlpb.StubMessage) {
	r.sending.Lock()
	defer r.sending.Unlock()
	_ = r.stream.Send(message) // Obey gets the reason for any failure
}

// Retire tells the daemon that the instance takes no new calls.
func (r *Registration) Retire() {
	r.send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Retirement{Retirement: new(controlpb.Retirement)}})
}

// ErrUnknownCommand answers a command that the instance does not know.
var ErrUnknownCommand = fault.New(codes.Unimplemented, "the stub does not know this command")

// Obey answers the daemon's commands, each with the id that it made, until the registration ends. It returns why.
func (r *Registration) Obey(obey func(*controlpb.StubCommand) (id uint64, err error)) error {
	defer r.End()
	for {
		command, err := r.stream.Recv()
		if err != nil {
			return err
		}
		result := &controlpb.CommandResult{CommandId: command.GetCommandId()}
		result.Id, err = obey(command)
		if err != nil {
			result.Code, result.Message = uint32(fault.Code(err)), strings.ToValidUTF8(err.Error(), "\uFFFD")
		}
		r.send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Result{Result: result}})
	}
}

// IsRefusal reports whether a daemon has turned an instance or a watcher away, so that trying again is of no use.
func IsRefusal(err error) bool {
	code := fault.Code(err)
	return code == codes.InvalidArgument || code == codes.AlreadyExists || code == codes.PermissionDenied
}
