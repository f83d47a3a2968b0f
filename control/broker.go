package control

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/shm"
)

// The broker's protocol: one request and one answer on each connection.
const (
	opDeposit     = 'D' // with one descriptor; the answer holds its ticket
	opClaim       = 'C' // and a ticket; the answer has the descriptor
	opFramed      = 'F' // the answer has the descriptor of a framed connection
	answerOK      = 0
	answerBad     = 1 // and a message
	answerRefused = 2 // and a message, before any request, to a user who is not admitted

	ticketBytes    = 16
	ticketLifetime = 30 * time.Second
	maxDeposits    = 1024
	brokerTimeout  = 5 * time.Second
	maxExchanges   = 64 // at once; further connections wait to be accepted
)

// broker holds descriptors, which gRPC cannot carry, against one-use tickets,
// which it can.
type broker struct {
	framed *framedServer

	mu       sync.Mutex
	deposits map[string]deposit
}

type deposit struct {
	file   *os.File
	expiry *time.Timer
}

// serve answers requests until the listener is closed, then drops all deposits.
func (b *broker) serve(listener net.Listener) {
	var exchanges sync.WaitGroup
	slots := make(chan struct{}, maxExchanges)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		} else if err != nil { // out of descriptors, for now
			time.Sleep(50 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		exchanges.Go(func() {
			b.exchange(conn.(peerConn))
			<-slots
		})
	}
	exchanges.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	for ticket, d := range b.deposits {
		d.expiry.Stop()
		_ = d.file.Close()
		delete(b.deposits, ticket)
	}
}

func (b *broker) exchange(conn peerConn) {
	defer func() { _ = conn.Close() }()
	socket, err := conn.File()
	if err != nil {
		return
	}
	defer socket.Close()
	request := make([]byte, 1+ticketBytes)
	n, files, err := shm.Receive(socket, request, brokerTimeout)
	// An answer that cannot be sent has nobody left to hear of it.
	switch {
	case errors.Is(err, io.EOF):
		return
	case err != nil:
	case request[0] == opDeposit && len(files) == 1:
		var ticket []byte
		if ticket, err = b.deposit(files[0]); err == nil {
			if shm.Send(socket, append([]byte{answerOK}, ticket...)) != nil {
				b.drop(ticket)
			}
			return
		}
	case request[0] == opClaim && len(files) == 0:
		var file *os.File
		if file, err = b.claim(request[1:n]); err == nil {
			_ = shm.Send(socket, []byte{answerOK}, file)
			_ = file.Close()
			return
		}
	case request[0] == opFramed && len(files) == 0:
		var file *os.File
		file, err = b.framed.connect(conn.RemoteAddr())
		if err == nil {
			_ = shm.Send(socket, []byte{answerOK}, file)
			_ = file.Close()
			return
		}
	default:
		err = fmt.Errorf("unknown request %q with %d descriptors", request[0], len(files))
	}
	for _, file := range files {
		_ = file.Close()
	}
	_ = shm.Send(socket, append([]byte{answerBad}, err.Error()...))
}

// deposit takes over file, unless it fails.
func (b *broker) deposit(file *os.File) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.deposits) >= maxDeposits {
		return nil, fmt.Errorf("the limit of %d unclaimed descriptors is reached", maxDeposits)
	}
	ticket := make([]byte, ticketBytes)
	_, _ = rand.Read(ticket) // it cannot fail
	b.deposits[string(ticket)] = deposit{file, time.AfterFunc(ticketLifetime, func() { b.drop(ticket) })}
	return ticket, nil
}

func (b *broker) claim(ticket []byte) (*os.File, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d, ok := b.deposits[string(ticket)]
	if !ok {
		return nil, errors.New("the ticket is unknown, used or expired")
	}
	delete(b.deposits, string(ticket))
	d.expiry.Stop()
	return d.file, nil
}

// duplicate returns a copy of a deposit, which stays.
func (b *broker) duplicate(ticket []byte) (*os.File, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fd, err := unix.FcntlInt(b.deposits[string(ticket)].file.Fd(), unix.F_DUPFD_CLOEXEC, 0) // a nil file has no valid descriptor
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// drop closes a deposit if it is still unclaimed.
func (b *broker) drop(ticket []byte) {
	if file, err := b.claim(ticket); err == nil {
		_ = file.Close()
	}
}
