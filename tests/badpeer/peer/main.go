// The peer is the real side of a link to the mock. peer.py and core/tests/badpeer.c play the same roles.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

func main() {
	roles := map[string]func(context.Context) error{"daemon": daemon, "stub": serve, "relay": relay, "backend": obey}
	log.Fatal(roles[os.Args[1]](context.Background()))
}

func daemon(ctx context.Context) error {
	server, err := control.Listen("")
	if err != nil {
		return err
	}
	return server.Serve(ctx)
}

func vector(name string) tensor.Spec {
	return tensor.Spec{Name: name, DataType: tensor.Uint8, Shape: tensor.Shape{-1}}
}

// serve describes each call in the parameter "seen". Its outputs are a copy of x, and as
// much memory that it does not fill.
func serve(ctx context.Context) error {
	model := stub.Model{Name: "real", Outputs: []tensor.Spec{vector("copy"), vector("blank")}, Inputs: []tensor.Spec{
		vector("x"),
		{Name: "words", DataType: tensor.Bytes, AnyShape: true},
		{Name: "bits", DataType: tensor.Bool, AnyShape: true},
		{Name: "floats", DataType: tensor.FP32, AnyShape: true},
		{Name: "spare", DataType: tensor.Uint8, AnyShape: true, Optional: true},
	}}
	return stub.Serve(ctx, model, func(call stub.Call) error {
		seen, err := describe(call.Inputs(), call.Params())
		if err != nil {
			return err
		}
		seen += fmt.Sprintf(" id=%x", call.ID())
		if deadline, ok := call.Context().Deadline(); ok {
			seen += fmt.Sprint(" deadline=", deadline.Unix())
		}
		x, err := call.Input("x")
		if err != nil {
			return err
		} else if _, err := stub.Alloc[byte](call, "blank", x.Shape...); err != nil {
			return err
		} else if err := call.SetOutput("copy", x.Clone()); err != nil {
			return err
		}
		return call.SetParam("seen", seen)
	})
}

// relay lends its input on to the mock.
func relay(ctx context.Context) error {
	mock, err := backend.Open(ctx, "mock")
	if err != nil {
		return err
	}
	model := stub.Model{Name: "relay", Inputs: []tensor.Spec{vector("x")}, Outputs: []tensor.Spec{vector("x")}}
	return stub.Serve(ctx, model, func(call stub.Call) error {
		x, err := call.Keep("x")
		if err != nil {
			return err
		}
		defer x.Release()
		request := mock.NewRequest()
		if err := request.Share(ctx, "x", x); err != nil {
			return err
		}
		response, err := request.Call(ctx)
		if err != nil {
			return err
		}
		response.Release()
		return call.SetOutput("x", tensor.FromSlice("", []byte{0}, 1))
	})
}

// obey makes one call for each connection to its socket, and writes back what came of it.
func obey(ctx context.Context) error {
	listener, err := net.Listen("unix", os.Getenv("TENSORDUCT_SOCKET")+".orders")
	if err != nil {
		return err
	}
	model, err := backend.Open(ctx, os.Args[2])
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			if seen, err := call(ctx, model, conn); err != nil {
				fmt.Fprint(conn, "error ", err)
			} else {
				fmt.Fprint(conn, "ok ", seen)
			}
			_ = conn.Close()
		}()
	}
}

func call(ctx context.Context, model *backend.Model, order net.Conn) (string, error) {
	var size, padding, millis int
	var value byte
	if _, err := fmt.Fscanln(order, &size, &value, &padding, &millis); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(millis)*time.Millisecond)
	defer cancel()
	request := model.NewRequest()
	defer request.Release()
	x, err := backend.Alloc[byte](ctx, request, "x", int64(size))
	if err != nil {
		return "", err
	}
	for i := range x {
		x[i] = value
	}
	if err := request.SetParam("padding", string(make([]byte, padding))); err != nil {
		return "", err
	}
	if os.Args[2] == "mock" {
		request.Want("x", "words", "bits", "floats")
	}
	response, err := request.Call(ctx)
	if err != nil {
		return "", err
	}
	defer response.Release()
	return describe(response.Outputs(), response.Params())
}
